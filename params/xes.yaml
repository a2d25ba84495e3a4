# X-ray emission at the paper's numbers of runs. See docs/sampling.md for how long it takes.
notebooks: [7]
xes_budget: 912
xes_epochs: 360
xes_final_epochs: 200
xes_steps: 6000
xes_reference: 7000
xes_validation: 3000
xes_test: 4000
xes_more_random: [912]
xes_seeds: 3
xes_paper_seeds: 1
