# The controls barely depend on the network. What fine-tuning selects does, so its tolerances are wider.
splits: 10
mse:
  no adaptation: {"all scalars, mean": [0.723, 0.02], "all images, mean": [0.639, 0.02]}
  constant offset: {"all scalars, mean": [0.641, 0.02], "all images, mean": [0.358, 0.015]}
  shots alone: {"all scalars, mean": [0.497, 0.002], "all images, mean": [0.338, 0.002]}
  graph: {"all scalars, mean": [0.28, 0.16], "all images, mean": [0.11, 0.06]}
