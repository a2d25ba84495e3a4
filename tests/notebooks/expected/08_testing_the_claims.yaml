repeats: 3
r2: {baseline: {neutron_yield: [0.9999, 0.0004], image: [0.9978, 0.002]}}
mse:
  scalars:
    synthetic, 9 shots: {no adaptation: [0.284, 0.01], baseline: [0.086, 0.035], graph: [0.045, 0.035]}
    synthetic, 50 shots: {baseline: [0.0068, 0.004], graph: [0.009, 0.007]}
    campaigns, 9 shots: {constant offset: [0.593, 0.02], graph: [0.25, 0.12]}
  images:
    leave one out: {baseline: [0.23, 0.1], graph: [0.13, 0.07]}
    synthetic, 9 shots: {baseline: [0.083, 0.035], graph: [0.025, 0.018]}
