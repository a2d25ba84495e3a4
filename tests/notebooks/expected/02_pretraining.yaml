steps: 2400
least_r2: {α = 1: [0.9998, 0.0002], α = 0.02: [0.975, 0.025]}
r2: {α = 1: {image: [0.999, 0.0005]}}
masked_r2: [0.78, 0.04]
# Root mean squares after any logarithm. The gap and the bars barely depend on the network.
errors:
  ion_temperature: {own: [0.004, 0.002], gap: [0.215, 0.004], bars: [0.0448, 0.0001]}
  neutron_yield: {own: [0.004, 0.002], gap: [0.673, 0.008], bars: [0.03, 0.0005]}
  image: {own: [0.03, 0.008], gap: [0.809, 0.008], bars: [0.136, 0.001]}
