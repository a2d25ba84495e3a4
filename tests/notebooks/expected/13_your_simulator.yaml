runs: 80
