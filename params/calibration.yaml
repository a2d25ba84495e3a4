# Calibration against the paper's method, on fresh series of synthetic shots. See docs/results.md.
notebooks: [1, 2, 9]
size: quick
calibration_series:
  parameter: 20
  physics: 20
  campaign: 20
  release: 10
  detector: 10
  timing: 10
  batches: 10
  no gap: 10
  campaign, 3 shots: 10
  campaign, beyond the shots: 10
calibration_levels: 10
calibration_posteriors: 100
