# A pulse and a target for the synthetic pulse-driven implosion, with its goal spelled out. See docs/design.md.
notebooks: [14]
design_simulations: 1000
design_shots: 10
design_output: neutron_yield
design_threshold: 5.0e+17
design_below: {aspect_ratio: 34}
design_probability: 0.9
design_energy: 2100  # TW × ns, which is kJ
design_peak: 480
design_scatter:
  pulse: {gain: 1%, delay: 0.03, ripple: 2%, length: 1.0}
  ablator_mass: 0.02
  asymmetry_p2: 0.05
