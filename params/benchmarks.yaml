# Speed, on an idle machine. See docs/speed.md, which also has the settings for larger cases and other tools.
notebooks: [11]
bench_grid: quick
bench_sizes: [quick, paper]
bench_simulations: 5000
bench_steps: 400
bench_points: 100000
bench_shapes: [no image, 4 × 64 × 64 image, "10,000-point signal", 40 inputs]
bench_stored_runs: 20000
bench_scales: [0.05, 1]
bench_last_feature: fine-tune
bench_busy: true
bench_study: true
