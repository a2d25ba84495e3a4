# Rounding changes which points are chosen, so another processor acts much like another seed.
default_mse: [5.0e-6, 4.0e-6]  # Sobol points give 1.7e-5, and random ones 8e-5
paper_mse: [1.8e-4, 1.1e-4]
coverage: [0.91, 0.08]
estimate_over_mse: [2.65, 2.0]
rows: {8: {points: sobol, runs: 80, estimate: [7.5e-5, 4.0e-5]}}  # rounding does not move these points
hard_corner: {paper: [0.55, 0.3], default: [0.41, 0.1]}  # an even spread gives 0.17
