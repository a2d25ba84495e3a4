# These follow the committed summaries.
gaps: {parameter: [0.00345, 0.0001], detector (blind): [1.67, 0.05]}
outside: {the paper's method: {ratio: [0.6862, 0.001]}}
