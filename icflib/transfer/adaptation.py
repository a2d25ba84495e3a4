"""`adapt`: from a surrogate and a few shots to a model of the experiment."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.calibrate.calibrated import CalibratedModel
from icflib.transfer.calibrate.calibration import calibrate
from icflib.transfer.calibrate.validation import cross_validate
from icflib.transfer.finetune.adapted import AdaptedModel
from icflib.transfer.finetune.finetuning import selected_models, validation_spread
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.selection import RULES
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.protocols import Split
from icflib.transfer.unmeasured import Beliefs, Unmeasured

METHODS = ("auto", *RULES)


def adapt(
    surrogate: Surrogate,
    shots: Dataset,
    method: str = "auto",
    *,
    unmeasured: Beliefs | None = None,
    seed: int = 0,
    validate: bool = True,
    grid: str | Mapping[str, Any] | Grid = "auto",
    executor: Executor | None = None,
    checkpoints: str | Path | None = None,
) -> CalibratedModel | AdaptedModel:
    """Correct `surrogate` with `shots`.

    `auto` infers shifts of the inputs and a discrepancy of the outputs. Unless `validate` is false, it also
    refits without each shot, to report its error and any outliers; that changes no prediction.
    `graph` is the method of Olson et al.: it fine-tunes with the setting of `grid` that has the least
    smoothed validation error. `minimum` does not smooth.

    The model does not ask for inputs that the shots lack. `unmeasured` may give each a nominal value or
    (value, standard deviation): `auto` takes that as its prior, and the others hold the input at the value.
    """
    if not isinstance(surrogate, Surrogate):
        raise InputError(
            f"`adapt` starts from the result of `pretrain`, not from {type(surrogate).__name__}."
        )
    if not isinstance(shots, Dataset):
        raise InputError(
            f"The shots must be a Dataset, from `read` or `Dataset`, not {type(shots).__name__}."
        )
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}; use one of {METHODS}.")
    if all(z.isnan().all() for z in surrogate.scaling.scale_outputs(shots).values()):
        raise InputError("The shots hold no measured value to adapt to.")
    absent = Unmeasured.of(surrogate.scaling, shots, unmeasured)
    shots = absent.fill(shots)
    if method == "auto":
        model = calibrate(surrogate, shots, absent, seed)
        if validate:
            cross_validate(model, shots, seed, executor)
        return model
    everything = [Split.of(range(len(shots)), ())]
    found = sweep(surrogate, shots, everything, grid, executor=executor, checkpoints=checkpoints)
    (tuned,) = selected_models(surrogate, shots, found, method)
    return replace(tuned, spread=validation_spread(tuned, shots), unmeasured=absent)
