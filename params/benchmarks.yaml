# Speed at full size. Run it on an idle machine with 14 GB of free disk. See docs/speed.md.
notebooks: [11]
bench_grid: full
bench_sizes: [quick, small, paper]
bench_simulations: 20000
bench_steps: 2400
bench_points: 100000
bench_shapes: [no image, 4 × 64 × 64 image, "10,000-point signal", 40 inputs]
bench_stored_runs: 900000
bench_scales: [1, 10]
bench_last_feature: fine-tune
bench_busy: true
bench_study: true
bench_peers: true
bench_pool: ${ICFLIB_REFERENCE_DATA}/xrts-beryllium/pool.h5
