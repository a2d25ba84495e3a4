"""Calibration's check on itself: refit without some shots, and predict them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

from icflib.data.dataset import Dataset
from icflib.model.base import Model
from icflib.runtime import cores, in_order, progress
from icflib.transfer.calibrate.calibrated import CalibratedModel, CalibrationOptions
from icflib.transfer.calibrate.calibration import calibrate
from icflib.transfer.calibrate.explanation import Explanation
from icflib.transfer.calibrate.outliers import believed
from icflib.transfer.comparison import compare
from icflib.transfer.protocols import Split, folds


def refitted(
    model: CalibratedModel, splits: Sequence[Split], executor: Executor | None = None
) -> list[CalibratedModel]:
    """A fresh fit for each split, which has seen only that split's training shots, less any set aside."""
    fit, shots, models = partial(_fit, model.base, model.options), believed(model), []
    parts = [shots[list(split.train)] for split in splits]
    with progress(len(splits), "Calibration") as meter, cores(model.device, len(splits)) as pool:
        for part, found in in_order(fit, parts, executor or pool):
            models.append(CalibratedModel(_upon(model.base, found), part, model.options))
            meter.update()
    return models


def _fit(base: Model, options: CalibrationOptions, shots: Dataset) -> list[Explanation]:
    """A fit without its base, of which a worker would otherwise send back a copy."""
    return _upon(None, calibrate(base, shots, options)[0].explanations)


def _upon(base: Any, explanations: list[Explanation]) -> list[Explanation]:
    return [replace(own, simulation=replace(own.simulation, base=base)) for own in explanations]


def cross_validate(model: CalibratedModel, executor: Executor | None = None) -> list[CalibratedModel]:
    """Fill in `model.validation`, and return each fold's model. A single shot has none."""
    splits = folds(range(len(model.shots)))
    models = refitted(model, splits, executor)
    if splits:
        shots = model.unmeasured.fill(believed(model))
        model.validation = compare(model.base, shots, splits, {"auto": models}).table()
    return models
