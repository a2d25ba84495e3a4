# These depend on which layers are selected. The notebook itself holds the formula to one worked by hand.
synthetic: true
mean_cka: {graph: [0.67, 0.17], minimum: [0.67, 0.17]}
