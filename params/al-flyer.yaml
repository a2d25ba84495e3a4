# Real data: three flyer-plate shots on Al-5083, and 1,000 hydrocode runs over 11 parameters (Walters et al.,
# doi:10.1063/1.5051442), set up as in SEPIA's example. docs/results.md says where they are published.
notebooks: [1, 2, 9]
simulations: ${ICFLIB_REFERENCE_DATA}/al-flyer/Al.trial5.design.txt
simulations_arrays:
  - ${ICFLIB_REFERENCE_DATA}/al-flyer/features_cdf104S.csv
  - ${ICFLIB_REFERENCE_DATA}/al-flyer/features_cdf105S.csv
  - ${ICFLIB_REFERENCE_DATA}/al-flyer/features_cdf106S.csv
experiments: ${ICFLIB_REFERENCE_DATA}/al-flyer/features_cdf_obs104S.csv
experiments_arrays:
  - ${ICFLIB_REFERENCE_DATA}/al-flyer/features_cdf_obs105S.csv
  - ${ICFLIB_REFERENCE_DATA}/al-flyer/features_cdf_obs106S.csv
inputs: [a, b, c, x_n, x_m, vel1, vel2, vel3, G1, delta2, delta3]
outputs: [104 V4, 104 V6, 104 V8, 104 V10, 105 V4, 105 V6, 105 V8, 105 V10, 106 V4, 106 V6, 106 V8, 106 V10]
simulations_options:
  units: {"* V*": cm/us}
  rename: {104 V4: features_cdf104S/V4, 104 V6: features_cdf104S/V6,
           104 V8: features_cdf104S/V8, 104 V10: features_cdf104S/V10,
           105 V4: features_cdf105S/V4, 105 V6: features_cdf105S/V6,
           105 V8: features_cdf105S/V8, 105 V10: features_cdf105S/V10,
           106 V4: features_cdf106S/V4, 106 V6: features_cdf106S/V6,
           106 V8: features_cdf106S/V8, 106 V10: features_cdf106S/V10}
experiments_options:
  units: {"* V*": m/s}
  errors: {"* V*": 0.1 sqrt}  # a variance of 0.01 times the value in m/s
  rename: {104 V4: features_cdf_obs104S/V4, 104 V6: features_cdf_obs104S/V6,
           104 V8: features_cdf_obs104S/V8, 104 V10: features_cdf_obs104S/V10,
           105 V4: features_cdf_obs105S/V4, 105 V6: features_cdf_obs105S/V6,
           105 V8: features_cdf_obs105S/V8, 105 V10: features_cdf_obs105S/V10,
           106 V4: features_cdf_obs106S/X4, 106 V6: features_cdf_obs106S/X6,
           106 V8: features_cdf_obs106S/X8, 106 V10: features_cdf_obs106S/X10}
discrepancy: false
