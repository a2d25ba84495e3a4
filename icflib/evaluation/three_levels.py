"""Does a middle level of fidelity help? Cheap runs, then a few costlier runs, then shots. All are synthetic.

The middle level has the mix that the cheap runs lack. The shots have shifted inputs and noise as well.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from icflib.emulator.fitting import emulate
from icflib.evaluation.trials import Trial, only_scalars, ratio
from icflib.model.base import Model
from icflib.model.metrics import coverage, mse
from icflib.physics import gaps, implosion
from icflib.runtime import in_order
from icflib.transfer.adaptation import adapt

CHEAP_RUNS, MIDDLE_RUNS = 2000, 120
LEVEL_PATHS = ("cheap runs, then shots", "cheap runs, then middle runs", "all three")


def _trial(cheap: Model, middle: Model, seed: int) -> list[tuple[float, float]]:
    trial = Trial("campaign", 9, seed)
    shots, truth, measured = map(only_scalars, (trial.train, trial.truth[9:], trial.measured[9:]))
    models = [adapt(cheap, shots, validate=False), middle, adapt(middle, shots, validate=False)]
    scores = [(mse(p, truth), coverage(p, measured)) for p in (model.predict(truth) for model in models)]
    return [(float(np.mean([*e.values()])), float(np.mean([*held.values()]))) for e, held in scores]


def compare_levels(seeds: Sequence[int], executor: Executor | None = None) -> dict[str, Any]:
    """Each path's scalar `error` and `held` share, and the `ratio` of errors with and without the middle."""
    varied = {name: ends for name, ends in implosion.BOUNDS.items() if name not in gaps.FIXED}
    cheap = emulate(only_scalars(implosion.simulations(CHEAP_RUNS)), device="cpu")
    middle = adapt(
        cheap, only_scalars(gaps.experiments("physics", MIDDLE_RUNS, 0, varied)[1]), validate=False
    )
    errors, shares = np.transpose(
        [row for _, row in in_order(partial(_trial, cheap, middle), seeds, executor)]
    )
    paths = {name: {"error": e.mean(), "held": s.mean()} for name, e, s in zip(LEVEL_PATHS, errors, shares)}
    return {"paths": paths, "ratio": ratio(errors[2], errors[0])}
