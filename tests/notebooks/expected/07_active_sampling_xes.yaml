# Rounding changes which points are chosen, so another processor acts much like another seed.
default_mse: [0.012, 0.0035]  # random points give 0.019
paper_mse: [0.042, 0.018]
gain_over_random: [1.75, 0.5]
coverage: [0.92, 0.075]
estimate_over_mse: [2.0, 1.05]
faint_error: {linear: [1.2, 0.5], logarithmic: [0.21, 0.09]}
