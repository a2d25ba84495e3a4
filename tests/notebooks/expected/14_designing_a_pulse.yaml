synthetic: true
designs:
  obvious: {odds that aspect_ratio holds: [0.5, 0.03]}
  robust: {odds that aspect_ratio holds: [0.91, 0.03], aspect_ratio: [32, 1]}
happened:  # in the true simulator
  obvious: {odds that aspect_ratio holds: [0.5, 0.25]}
  robust: {odds that aspect_ratio holds: [0.92, 0.08]}
brier: {simulations alone: [0.435, 0.04], calibrated: [0.2, 0.1]}
