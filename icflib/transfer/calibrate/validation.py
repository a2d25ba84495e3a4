"""Calibration's check on itself: refit without some shots, and predict them."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from icflib.data.dataset import Dataset
from icflib.runtime import cores, in_order, progress
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.calibrate.calibrated import CalibratedModel
from icflib.transfer.calibrate.calibration import calibrate
from icflib.transfer.comparison import compare
from icflib.transfer.protocols import Split, folds
from icflib.transfer.unmeasured import Unmeasured

OUTLIER = 4.0  # standard deviations; for a signal or image, their root mean square over its points


def calibrated_models(
    surrogate: Surrogate,
    shots: Dataset,
    splits: Sequence[Split],
    unmeasured: Unmeasured,
    seed: int = 0,
    executor: Executor | None = None,
) -> list[CalibratedModel]:
    """One model for each split, which has seen only that split's training shots."""
    fit, models = partial(_parts, surrogate, unmeasured, seed), []
    with progress(len(splits), "Calibration") as meter, cores(surrogate.device, len(splits)) as pool:
        for _, parts in in_order(fit, (shots[list(split.train)] for split in splits), executor or pool):
            models.append(CalibratedModel(surrogate, parts))
            meter.update()
    return models


def _parts(surrogate: Surrogate, unmeasured: Unmeasured, seed: int, shots: Dataset) -> dict[str, Any]:
    """A fit without its surrogate, of which a worker would otherwise send back a copy."""
    return calibrate(surrogate, shots, unmeasured, seed).parts


def cross_validate(
    model: CalibratedModel, shots: Dataset, seed: int = 0, executor: Executor | None = None
) -> list[CalibratedModel]:
    """Fill in `model.validation` and `model.outliers`, and return each fold's model. One shot has none."""
    shots, splits = model.unmeasured.fill(shots), folds(range(len(shots)))
    models = calibrated_models(model.surrogate, shots, splits, model.unmeasured, seed, executor)
    if splits:
        model.validation = compare(model.surrogate, shots, splits, {"auto": models}).table()
        model.outliers = outliers(shots, splits, models)
    return models


def outliers(
    shots: Dataset, splits: Sequence[Split], models: Sequence[CalibratedModel]
) -> list[dict[str, Any]]:
    """The measurements that lie far from what was predicted without them, the furthest first."""
    found = []
    for split, model in zip(splits, models):
        test = shots[list(split.test)]
        prediction, bars = model.predict(test), model.scaling.scale_errors(test)
        for name, actual in model.scaling.scale_outputs(test).items():
            spread = prediction.spread[name]
            variance = spread.model**2 + bars[name].where(~bars[name].isnan(), spread.noise) ** 2
            squares = ((actual - prediction.centre[name]).square() / variance).reshape(len(test), -1)
            for row, distance in zip(split.test, squares.nanmean(1).sqrt().tolist()):
                if distance > OUTLIER:
                    found.append({"shot": shots.label(row), "output": name, "standard deviations": distance})
    return sorted(found, key=lambda entry: -entry["standard deviations"])
