# These follow the committed summaries.
ratios: {"parameter, scalars": [0.00097, 0.0001], "campaign, images": [0.41, 0.01]}
hall: {auto: [0.0067, 0.0002], shots alone: [0.0089, 0.0001]}
verdicts: {beats the baseline: {holds: 9, not shown: 1, fails: 0}}
