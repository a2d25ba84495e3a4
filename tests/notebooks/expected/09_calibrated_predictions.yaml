shifts:  # really 0.2, 0.3 and -0.2, which mix blurs
  asymmetry_p1: {shift: [0.2, 0.03]}
  asymmetry_p2: {shift: [0.35, 0.06]}
  asymmetry_p4: {shift: [-0.26, 0.06]}
outliers: []
mse:  # the best control has 0.28, 0.14 and 0.16
  auto: {"all scalars, mean": [0.19, 0.06], "all scalars, median": [0.025, 0.02], "all images, median": [0.018, 0.01]}
intervals:  # coverage at the levels of 50% and 90%
  scalars: {CRPS: [0.21, 0.04], coverage: {1: [0.49, 0.12], 3: [0.87, 0.07]}}
  images: {CRPS: [0.098, 0.015], coverage: {1: [0.66, 0.08], 3: [0.955, 0.03]}}
