# Real data: X-ray scattering from carbon at the LCLS (Kraus et al. 2018), beside its published fit.
# The continuum lowering and the free-bound term are those of JaXRTS's example. docs/inference.md says
# where the data is published.
notebooks: [10]
analysis_model: xrts
analysis_xrts: {probe: 5909, angle: 160, element: C, free_bound: true}
analysis_bounds: {temperature: [1, 100], ionisation: [0.5, 4], density: [1, 4], continuum_lowering: 24}
analysis_measurement: ${ICFLIB_REFERENCE_DATA}/xrts-carbon-measured/data.csv
analysis_instrument: ${ICFLIB_REFERENCE_DATA}/xrts-carbon-measured/PSF.csv
analysis_nuisance: {amplitude: true, background: true, shift: true, jitter: true}
analysis_published: {temperature: 21.7, ionisation: 1.71, density: 2, continuum_lowering: 24}
analysis_variants:
  the lowering free: {continuum_lowering: [0, 120]}
