# These follow the committed summary, so they test how it is summed up.
ratios:
  9 shots:
    the paper's method: {ratio: [0.6862, 0.001], low: [0.638, 0.01], wins: 9}
    SMT's kriging: {ratio: [0.525, 0.001], tasks: 6}
  3 shots: {residual GP: {ratio: [0.7925, 0.001]}}
held: {9 shots: {crash-shock: [0.87, 0.01]}}
