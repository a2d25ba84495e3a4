# Every experiment of Olson et al., on synthetic data and the quick network. See docs/claims.md.
# The paper has 10 repeats, all 120 splits, and a larger grid: `-p claims_grid quick` or `full`.
notebooks: [1, 2, 8]
size: quick
claims_grid: {losses: L2, rates: [1.0e-4, 1.0e-3], epochs: [5, 10, 20, 30, 50, 75, 100]}
claims_repeats: 5
claims_test_shots: 300
claims_splits: 15
