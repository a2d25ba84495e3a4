"""Does a middle level of fidelity help? Cheap runs, then a few costlier runs, then shots. All are synthetic.

The middle level has the mix that the cheap runs lack. The shots have shifted inputs and noise as well.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from icflib.evaluation.trials import Trial, ratio
from icflib.model.base import Model
from icflib.model.metrics import coverage, mse
from icflib.physics import gaps, implosion
from icflib.runtime import in_order
from icflib.transfer.adaptation import adapt

MIDDLE_RUNS, MIDDLE_SEEDS = 60, 2_000_000
LEVEL_PATHS = ("cheap runs, then shots", "cheap runs, then middle runs", "all three")


def _trial(base: Model, seed: int) -> list[tuple[float, float]]:
    trial, scalars = Trial("campaign", 9, seed), base.scaling.groups()["scalars"]
    varied = {name: ends for name, ends in implosion.BOUNDS.items() if name not in gaps.FIXED}
    _, runs = gaps.experiments("physics", MIDDLE_RUNS, seed + MIDDLE_SEEDS, varied)
    middle = adapt(base, runs, validate=False)
    models = [adapt(base, trial.train, validate=False), middle, adapt(middle, trial.train, validate=False)]
    truth, measured = trial.truth[trial.shots :], trial.measured[trial.shots :]
    predictions = [model.predict(truth, scalars) for model in models]
    return [
        (np.mean([*mse(p, truth).values()]), np.mean([*coverage(p, measured).values()])) for p in predictions
    ]


def three_levels(base: Model, seeds: Sequence[int], executor: Executor | None = None) -> dict[str, Any]:
    """Each path's scalar `error` and `held` share, and the `ratio` of errors with and without the middle."""
    errors, shares = np.transpose([row for _, row in in_order(partial(_trial, base), seeds, executor)])
    paths = {name: {"error": e.mean(), "held": s.mean()} for name, e, s in zip(LEVEL_PATHS, errors, shares)}
    return {"paths": paths, "ratio": ratio(errors[2], errors[0])}
