# The main job on synthetic data, in minutes on two cores. The notebooks do the same with no parameters.
notebooks: [0, 1, 2, 3, 4, 5, 9]
builtin_simulations: 20000
builtin_shots: 10
builtin_gap: campaign
size: quick
sweep_grid: quick
