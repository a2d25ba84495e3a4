synthetic: true
total_indices:
  neutron_bang_time: {scale: [0.71, 0.05], drive_temperature: [0.23, 0.04]}
  neutron_yield: {scale: [0.66, 0.14], asymmetry_p1: [0.16, 0.08]}
  hot_spot_velocity: {asymmetry_p1: [0.93, 0.07]}
shot:  # recorded at 291.9 eV and a P1 of 0.389
  converged: true
  drive_temperature: {median: [292, 1.5], width / prior's: [0.21, 0.09]}
  asymmetry_p1: {median: [0.38, 0.06], width / prior's: [0.135, 0.06]}
signal:  # the truth is 60.2 eV, an ionisation of 2.671, 4.6 g/cm³, a shift of -0.70 eV and a noise of 68
  converged: true
  chi_squared: [1, 0.1]
  temperature: {median: [57.5, 3]}
  ionisation: {median: [2.67, 0.03], width / prior's: [0.042, 0.009]}
  density: {median: [4.85, 0.3]}
  spectrum shift: {median: [-0.685, 0.03], width / prior's: [0.0175, 0.003]}
  spectrum noise: {median: [67, 3], width / prior's: [0.027, 0.004]}
  misses: {RMS: [65.6, 3]}
