"""`adapt`: from any model of the simulator and a few shots to a model of the experiment."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.placeholders import without_placeholders
from icflib.data.scaling import Scaling
from icflib.errors import InputError, some
from icflib.model.base import Model
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.calibrate.calibrated import CalibrationOptions
from icflib.transfer.calibrate.outliers import calibrate_robustly
from icflib.transfer.calibrate.validation import cross_validate
from icflib.transfer.finetune.finetuning import selected_models, validation_spread
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.selection import RULES
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.protocols import Split
from icflib.transfer.unit_check import check_input_units, check_output_units
from icflib.transfer.unmeasured import Beliefs, Unmeasured

METHODS = ("auto", *RULES)
MAX_SHOTS, MAX_UNKNOWNS, MAX_PARAMETERS = 500, 8200, 64  # of `auto`
Method = Callable[[Model, Dataset], Model]


def adapt(
    surrogate: Model,
    shots: Dataset,
    method: str | Method = "auto",
    *,
    unmeasured: Beliefs | None = None,
    discrepancy: bool = True,
    trusted: Sequence[str] = (),
    same_units: Sequence[str] = (),
    seed: int = 0,
    validate: bool = True,
    grid: str | Mapping[str, Any] | Grid = "auto",
    executor: Executor | None = None,
    checkpoints: str | Path | None = None,
) -> Any:
    """Correct `surrogate`, which may be any `Model`, with `shots`. docs/calibration.md has the details.

    `auto` infers shifts of the inputs, a discrepancy of the outputs, and the inputs that the shots lack,
    whose priors `unmeasured` may give. Without `discrepancy` it infers only the last. It sets aside a
    measurement that the others rule out, unless its shot is `trusted`. If `validate`, it also refits without
    each shot to report its error; that changes no prediction.

    `graph` is the method of Olson et al., for a transformer: it fine-tunes with the setting of `grid` that
    has the least smoothed validation error. `minimum` does not smooth. A function `method(model, shots)` is
    your own. These hold an unmeasured input at its nominal value.

    `same_units` vouches for quantities that are far from the simulations' values.
    """
    if not isinstance(surrogate, Model):
        raise InputError(
            f"`adapt` starts from a model, such as `emulate(sims)`, not from {type(surrogate).__name__}."
        )
    if not isinstance(shots, Dataset):
        raise InputError(
            f"The shots must be a Dataset, from `read` or `Dataset`, not {type(shots).__name__}."
        )
    if method in RULES and not isinstance(surrogate, Surrogate):
        raise InputError(f"The method {method!r} fine-tunes a transformer, so start from `pretrain(sims)`.")
    scaling, labels = surrogate.scaling, [shots.label(row) for row in range(len(shots))]
    trusted = _among(trusted, labels, "trusted", "shots")
    same_units = _among(same_units, [*shots.inputs, *shots.outputs], "same_units", "quantities")
    shots = _cleaned(replace(shots, same_units=[*shots.same_units, *same_units]), scaling, method)
    absent = check(scaling, shots, method, unmeasured)
    notes = check_input_units(scaling, shots) + check_output_units(surrogate, absent.fill(shots))
    if unused := [name for name in shots.outputs if name not in scaling.outputs]:
        notes.append(f"The simulations have no {some(unused)}, so those measurements are not used.")
    model: Any
    if callable(method):
        model = method(surrogate, absent.fill(shots))
        if not isinstance(model, Model):
            raise InputError(f"A method returns a Model, but this one returned {type(model).__name__}.")
    elif method == "auto":
        model = calibrate_robustly(surrogate, shots, CalibrationOptions(absent, discrepancy, trusted, seed))
        model.notes = notes = notes + model.notes
        if validate:
            cross_validate(model, executor)
    else:
        assert isinstance(surrogate, Surrogate)
        shots, everything = absent.fill(shots), [Split.of(range(len(shots)), ())]
        found = sweep(surrogate, shots, everything, grid, executor=executor, checkpoints=checkpoints)
        (tuned,) = selected_models(surrogate, shots, found, method)
        model = replace(tuned, spread=validation_spread(tuned, shots), unmeasured=absent)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return model


def check(
    scaling: Scaling, shots: Dataset, method: str | Method = "auto", unmeasured: Beliefs | None = None
) -> Unmeasured:
    """Refuse, before any work, shots that `method` cannot take. Returns the inputs that they lack."""
    if not callable(method) and method not in METHODS:
        raise InputError(f"Unknown method {method!r}; use one of {METHODS}, or a function.")
    if not shots.outputs.keys() & set(scaling.outputs):
        raise InputError(
            f"The shots have none of the outputs {scaling.outputs}; they have {list(shots.outputs)}."
        )
    if all(np.isnan(shots.outputs[name]).all() for name in shots.outputs.keys() & set(scaling.outputs)):
        raise InputError("The shots hold no measured value to adapt to.")
    absent = Unmeasured.of(scaling, shots, unmeasured)
    scaling.input_matrix(absent.fill(shots))
    check_input_units(scaling, shots)
    if method != "auto":
        return absent
    directions = len(scaling.inputs) + sum(bool(own.shape) for own in scaling.fields.values())
    if len(shots) > MAX_SHOTS or len(shots) * directions > MAX_UNKNOWNS:
        raise InputError(
            f"{len(shots):,} shots and {directions} inputs, signals and images are too many to calibrate: "
            f'the limits are {MAX_SHOTS} shots, and {MAX_UNKNOWNS:,} for the product. Use method="graph".'
        )
    if (
        count := sum(len(shots) if own["per_shot"] else 1 for own in absent.priors.values())
    ) > MAX_PARAMETERS:
        raise InputError(
            f"The shots lack {count} values, counting each shot's own, and the limit is {MAX_PARAMETERS}. "
            "Record more inputs, or share them among the shots."
        )
    return absent


def _among(given: str | Sequence[str], known: list[str], option: str, what: str) -> list[str]:
    names = [str(name) for name in ([given] if isinstance(given, str | int) else given)]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"`{option}` names {unknown[0]!r}, but the {what} are {some(known)}.")
    return names


def _cleaned(shots: Dataset, scaling: Scaling, method: str | Method) -> Dataset:
    """In the simulations' units, and without placeholders.

    `auto` judges a few zeros of a scalar as it does any surprise, since one may be a real failure to ignite.
    """
    zeros = {
        k: y == 0
        for k, y in shots.outputs.items()
        if y.ndim == 1 and 3 * (y == 0).sum() <= len(y) and method == "auto"
    }
    hidden = {name: np.where(rows, np.nan, shots.outputs[name]) for name, rows in zeros.items()}
    clean = without_placeholders(replace(shots, outputs=shots.outputs | hidden), scaling)
    shown = {name: np.where(rows, 0, clean.outputs[name]) for name, rows in zeros.items()}
    return scaling.conformed(replace(clean, outputs=clean.outputs | shown))
