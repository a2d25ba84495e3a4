# A real radiation-hydrodynamics code: 3,354 implosions from MULTI-IFE, each driven by a 100-point pulse.
# The 36 shots are synthetic: the same code with another flux limiter, plus noise.
# docs/design.md says where the table is published.
notebooks: [1, 14]
simulations: ${ICFLIB_REFERENCE_DATA}/tasks/multi-ife/sims.npz
experiments: ${ICFLIB_REFERENCE_DATA}/tasks/multi-ife/shots.npz
inputs: [pulse]
outputs: [rhoR, ifar, v, alpha]
design_output: rhoR
design_below: {ifar: 30}
design_scatter: {pulse: 0.5%}
