# These depend on the pretrained networks. The notebook itself holds the sweep to the plain loop, to 8 digits.
settings: 648
splits: 10
scalars: {least: [0.23, 0.07], median: [0.76, 0.1], diverged: 0}
images: {least: [0.086, 0.02], median: [0.285, 0.05], diverged: 0}
