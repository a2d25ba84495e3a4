import numpy as np

import icflib
from icflib.parts import Unmeasured, from_pooled, pooled_sweep, protocols, sweep

GRID = {"alphas": 1, "layers": [2, 3], "losses": "L2", "rates": [1e-3, 1e-2], "epochs": [2, 4]}


def test_the_test_errors_of_every_fold_give_the_model_of_all_the_shots(surrogate, ragged_shots):
    shots, rows = ragged_shots, range(len(ragged_shots))
    pooled = pooled_sweep(
        surrogate, shots, sweep(surrogate, shots, protocols.folds(rows), GRID, score_tests=True)
    )
    direct = sweep(surrogate, shots, [(rows, ())], GRID)
    for kind, errors in direct.validation.items():
        np.testing.assert_allclose(pooled.validation[kind], errors, rtol=1e-3)
    ours, usual = (
        from_pooled(surrogate, shots, pooled, Unmeasured()),
        icflib.adapt(surrogate, shots, "graph", grid=GRID),
    )
    assert ours.settings == usual.settings
    np.testing.assert_allclose(ours.predict(shots).interval("level"), usual.predict(shots).interval("level"))
    assert pooled_sweep(surrogate, shots, direct) is None
