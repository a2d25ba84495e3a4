# The controls barely depend on the network. What fine-tuning selects does, so its tolerances are wider.
splits: 10
rank_correlation: {images: [0.88, 0.1]}
mse:
  no adaptation: {"all scalars, mean": [0.726, 0.008], "all images, mean": [0.639, 0.008]}
  constant offset: {"all scalars, mean": [0.645, 0.008], "all images, mean": [0.359, 0.006]}
  shots alone: {"all scalars, mean": [0.497, 0.001], "all images, mean": [0.338, 0.001]}
  residual GP: {"all scalars, mean": [0.287, 0.02], "all images, mean": [0.261, 0.015]}
  Kustowski: {"all scalars, mean": [0.49, 0.12], "all images, mean": [0.15, 0.05]}
  graph: {"all scalars, mean": [0.29, 0.12], "all images, mean": [0.105, 0.03]}
