# Calibration against the paper's method, on fresh synthetic campaigns. See docs/results.md.
notebooks: [1, 2, 9]
size: quick
calibration_campaigns:
  parameter: 20
  physics: 20
  campaign: 20
  campaign, 1 shot: 20
  campaign, 3 shots: 20
  release: 20
  no gap: 20
  campaign, beyond the shots: 20
  campaign, 50 shots: 5
  campaign, full grid: 3
