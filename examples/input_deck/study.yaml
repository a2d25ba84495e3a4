# The same campaign as a report: icflib run examples/input_deck/study.yaml
notebooks: [13]
simulator: simulate
simulator_file: wrapper.py
simulator_depends_on: [deck.template, slab.py]
simulator_constraint: allowed
simulator_bounds: {temperature: [0.5, 3], density: [0.1, 10], thickness: [5, 50]}
simulator_units: {temperature: keV, density: g/cm**3, thickness: um}
simulator_log: [density]
simulator_log_outputs: [spectrum]
simulator_runs: 80
simulator_time_limit: 60
