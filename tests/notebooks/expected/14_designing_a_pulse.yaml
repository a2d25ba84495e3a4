synthetic: true
designs:
  obvious: {odds that aspect_ratio holds: [0.5, 0.03]}
  robust: {odds that aspect_ratio holds: [0.91, 0.03], aspect_ratio: [32, 1], odds of success: [0.72, 0.2]}
happened:  # in the true simulator
  obvious: {odds that aspect_ratio holds: [0.5, 0.25]}
  robust: {odds that aspect_ratio holds: [0.92, 0.08], odds of success: [0.8, 0.2]}
brier: {simulations alone: [0.435, 0.04], calibrated: [0.15, 0.05]}
