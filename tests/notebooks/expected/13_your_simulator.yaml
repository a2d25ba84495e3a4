runs: 80
failed: [2.5, 1.5]
error: {yield: [0.002, 0.002], burn history: [0.002, 0.002]}
coverage: {burn history: [0.9, 0.1]}
aimed_preheat: [12, 1.5]  # runs that are not aimed have a median of 20 kJ, and a spread of 20
aimed_spread: [4, 4]
