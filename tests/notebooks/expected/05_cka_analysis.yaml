synthetic: true
mean_cka: {graph: [0.78, 0.2], minimum: [0.78, 0.2]}
