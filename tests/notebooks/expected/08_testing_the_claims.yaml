# Three repeats give few steady verdicts, so the errors behind them are held instead.
repeats: 3
r2: {baseline: {neutron_yield: [0.9999, 0.0004], image: [0.9978, 0.002]}}
mse:
  scalars:
    synthetic, 9 shots: {no adaptation: [0.284, 0.01], baseline: [0.04, 0.03], graph: [0.06, 0.04]}
    synthetic, 50 shots: {baseline: [0.009, 0.006], graph: [0.017, 0.013]}
    large gap, 9 shots: {constant offset: [0.593, 0.02], graph: [0.27, 0.12]}
  images:
    leave one out: {baseline: [0.17, 0.08], graph: [0.13, 0.07]}
    synthetic, 9 shots: {baseline: [0.06, 0.03], graph: [0.025, 0.018]}
claims:  # a ratio that was upside down would be over 1
  5: {experiment: "synthetic, 9 shots", "on": images, ratio: [0.5, 0.45]}
  27: {claim: bias does most of the work, "on": images, ratio: [0.8, 0.1], verdict: holds}
