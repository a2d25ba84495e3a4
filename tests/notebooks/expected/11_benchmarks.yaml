# No time is asserted: it would depend on the machine's load.
device: cpu
sweep: {settings: 96}
pretrain: {α = 1: {plain error: [0.69, 0.1]}}
