settings: 648
splits: 10
scalars: {least: [0.22, 0.12], median: [0.7, 0.16], diverged: 0}
images: {least: [0.08, 0.04], median: [0.26, 0.08], diverged: 0}
