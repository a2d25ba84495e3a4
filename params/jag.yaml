# The public JAG set: 10,000 simulations and no experiments (github.com/LLNL/macc, doi:10.6075/J0RV0M27).
# Put data/icf-jag-10k.tar.gz from there beside this file. Tested on a small archive of the same layout only.
notebooks: [1, 2]
surrogate_method: pretrain
simulations: icf-jag-10k.tar.gz
inputs: [input 1, input 2, input 3, input 4, input 5]
outputs: [scalar 1, scalar 2, scalar 3, scalar 4, scalar 5, scalar 6, scalar 7, scalar 8, scalar 9,
          scalar 10, scalar 11, scalar 12, scalar 13, scalar 14, scalar 15, image]
simulations_options:
  rename:
    input 1: {dataset: jag10K_params, column: 0}
    input 2: {dataset: jag10K_params, column: 1}
    input 3: {dataset: jag10K_params, column: 2}
    input 4: {dataset: jag10K_params, column: 3}
    input 5: {dataset: jag10K_params, column: 4}
    scalar 1: {dataset: jag10K_0_scalars, column: 0}
    scalar 2: {dataset: jag10K_0_scalars, column: 1}
    scalar 3: {dataset: jag10K_0_scalars, column: 2}
    scalar 4: {dataset: jag10K_0_scalars, column: 3}
    scalar 5: {dataset: jag10K_0_scalars, column: 4}
    scalar 6: {dataset: jag10K_0_scalars, column: 5}
    scalar 7: {dataset: jag10K_0_scalars, column: 6}
    scalar 8: {dataset: jag10K_0_scalars, column: 7}
    scalar 9: {dataset: jag10K_0_scalars, column: 8}
    scalar 10: {dataset: jag10K_0_scalars, column: 9}
    scalar 11: {dataset: jag10K_0_scalars, column: 10}
    scalar 12: {dataset: jag10K_0_scalars, column: 11}
    scalar 13: {dataset: jag10K_0_scalars, column: 12}
    scalar 14: {dataset: jag10K_0_scalars, column: 13}
    scalar 15: {dataset: jag10K_0_scalars, column: 14}
    image: {dataset: jag10K_images, shape: [64, 64, 4], channels: last}
