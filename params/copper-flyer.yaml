# Real data: the strength of copper from one measured velocity trace (Thomas et al. 2016) and 1,000
# hydrocode runs. docs/inference.md says where they are published.
notebooks: [1, 10]
simulations: ${ICFLIB_REFERENCE_DATA}/copper-flyer/Cu-Cu_Thomas.design.ptw.1000.txt
simulations_arrays: ${ICFLIB_REFERENCE_DATA}/copper-flyer/sims.npz
inputs: [theta0, p, s0, sinf, y0, yinf, y1, y2, beta, kappa, gamma, vel]
outputs: [velocity]
simulations_options:
  rename: {velocity: velocity_m_s}
  axes: {velocity: t_us}
  units: {velocity: m/s, vel: cm/µs}
log: {gamma: true, y0: false, yinf: false, sinf: false}  # only gamma was sampled in its logarithm
analysis_model: simulations
analysis_order: [[yinf, y0, s0, y1], [yinf, sinf, s0]]
analysis_measurement: ${ICFLIB_REFERENCE_DATA}/copper-flyer/ofhc-cu-symmetric-impact.txt
analysis_nuisance: {shift: [-0.03, 0.03], jitter: true}
analysis_labels: ["time [µs]", "velocity [m/s]"]
analysis_steps: 20000
