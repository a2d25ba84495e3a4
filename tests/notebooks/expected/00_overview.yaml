# These follow the committed summaries.
gaps: {parameter: [0.0036, 0.0001], detector (blind): [2.2, 0.05]}
outside: {the paper's method: {ratio: [0.6906, 0.001]}}
