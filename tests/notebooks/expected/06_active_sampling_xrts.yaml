# Rounding changes which points are chosen, so another processor acts much like another seed.
default_mse: [7.0e-6, 6.0e-6]  # Sobol points give 1.7e-5, and random ones 8e-5
paper_mse: [1.8e-4, 1.1e-4]
coverage: [0.91, 0.08]
estimate_over_mse: [2.4, 2.0]
hard_corner: {paper: [0.55, 0.3], default: [0.4, 0.18]}  # an even spread gives 0.17
