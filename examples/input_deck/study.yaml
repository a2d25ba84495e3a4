# The same campaign as a report: icflib run examples/input_deck/study.yaml
notebooks: [6]
xrts_file: wrapper.py
xrts_depends_on: [deck.template, slab.py]
xrts_simulator: simulate
xrts_constraint: allowed
xrts_bounds: {temperature: [0.5, 3], density: [0.1, 10], thickness: [5, 50]}
xrts_log: [density]
xrts_log_outputs: [spectrum]
xrts_runs: 80
xrts_time_limit: 60
