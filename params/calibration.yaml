# Calibration against the paper's method, on fresh series of synthetic shots. See docs/results.md.
notebooks: [1, 2, 9]
size: quick
pretrain_alphas: [1]
calibration_series:
  parameter: 6
  physics: 20
  campaign: 20
  release: 6
  detector: 6
  timing: 6
  batches: 6
  no gap: 6
  campaign, 3 shots: 10
calibration_levels: 6
calibration_posteriors: 100
