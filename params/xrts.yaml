# X-ray Thomson scattering at the paper's numbers of runs. See docs/sampling.md for how long it takes.
notebooks: [6]
xrts_budget: 774
xrts_epochs: 240
xrts_steps: 6000
xrts_reference: 7000
xrts_validation: 3000
xrts_test: 4000
xrts_more_random: [774]
xrts_seeds: 3
xrts_paper_seeds: 1
