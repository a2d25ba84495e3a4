# Nine outside tasks: icflib beside the controls, the paper's method and SMT's kriging (`make peers`).
# docs/results.md says where their data is published.
notebooks: [12]
tasks_folder: ${ICFLIB_REFERENCE_DATA}/tasks
tasks_rivals: [paper, smt]
