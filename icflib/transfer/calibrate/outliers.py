"""Keep a mistyped number out of the fit, without hiding a shot that may be a discovery.

Suspects come from the leave-one-out errors of a first fit. A second fit leaves them out, and those that it
finds all but impossible are set aside: they are reported, and the intervals near them widen.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.model.base import Model
from icflib.transfer.calibrate.calibrated import CalibratedModel, CalibrationOptions
from icflib.transfer.calibrate.calibration import calibrate
from icflib.transfer.calibrate.fit import Doubt, Fit

FALSE_ALARM = 0.002  # the chance that any value of a sound series is set aside, if the model is right
SUSPECT = 0.6  # of the distance at which that happens: a value that seems this far off is looked at
TOGETHER = 3  # this many outputs of one shot are no slip of the pen
Value = tuple[int, str]  # a shot's row, and a field


def calibrate_robustly(base: Model, shots: Dataset, options: CalibrationOptions) -> CalibratedModel:
    strays = _strays(base, shots, options)
    lost = [(row, name) for row in strays for name in base.outputs if _is_measured(shots, row, name)]
    impossible = list(dict.fromkeys(lost + _impossible(base, shots, options)))
    model, surprises = calibrate(base, without(base, shots, impossible), options)
    limits = _limits(model, len(impossible))
    suspects = [
        (row, name)
        for name, own in surprises.items()
        for row in own.argsort(descending=True)[: len(shots) // 3].tolist()
        if own[row] > SUSPECT * limits[name] and shots.label(row) not in options.trusted
    ]
    judge = calibrate(base, without(base, shots, impossible + suspects), options)[0] if suspects else model
    distances = {value: _distance(judge, shots, *value) for value in impossible + suspects}
    wild = [value for value in suspects if distances[value] > limits[value[1]]]
    counts = Counter(row for row, _ in wild)
    slips = [
        (row, name) for row, name in wild if counts[row] < TOGETHER or judge.predict(shots[row], []).outside
    ]
    if slips:
        model = (
            judge
            if slips == suspects
            else calibrate(base, without(base, shots, impossible + slips), options)[0]
        )
    model.shots = shots
    for row, name in sorted(impossible + wild, key=lambda value: -distances[value]):
        aside = (row, name) in impossible + slips
        entry = {"shot": shots.label(row), "output": name, "standard deviations": distances[row, name]}
        model.outliers.append(entry | {"set aside": aside})
        residual = _residual(model, shots, row, name)[0]
        for own in model.explanations if aside else ():
            own.fit.fields[name].doubts.append(_doubt(own.fit, row, residual))
    model.notes += _notes(model.outliers, {shots.label(row): name for row, name in strays.items()})
    return model


def without(base: Model, shots: Dataset, values: list[Value]) -> Dataset:
    """The shots with these values not measured. An image's shape and mean go together."""
    outputs = dict(shots.outputs)
    for row, name in values:
        name = _output(base, name)
        outputs[name] = np.array(outputs[name])
        outputs[name][row] = np.nan
    return replace(shots, outputs=outputs)


def believed(model: CalibratedModel) -> Dataset:
    """The model's shots, less what it set aside."""
    rows = {model.shots.label(row): row for row in range(len(model.shots))}
    aside = [(rows[own["shot"]], own["output"]) for own in model.outliers if own["set aside"]]
    return without(model, model.shots, aside)


def _output(model: Model, field: str) -> str:
    return next((name for name, split in model.scaling.splits.items() if split.mean == field), field)


def _is_measured(shots: Dataset, row: int, name: str) -> bool:
    return name in shots.outputs and not np.isnan(shots.outputs[name][row]).all()


def _strays(base: Model, shots: Dataset, options: CalibrationOptions) -> dict[int, str]:
    """The few shots that have an input a whole simulated range away from the others', and that input."""
    u, found = base.scaled_inputs(options.unmeasured.fill(shots)).cpu(), dict[int, str]()
    far = ((u - 0.5).abs() > 1.5) & ((u - u.median(0).values).abs() > 1)
    for name in [name for name in shots.inputs if name in base.scaling.inputs]:
        rows = far[:, base.scaling.columns(name).start].nonzero()[:, 0].tolist()
        found |= {row: name for row in rows if shots.label(row) not in options.trusted}
    return found if 3 * len(found) <= len(shots) else {}


def _impossible(base: Model, shots: Dataset, options: CalibrationOptions) -> list[Value]:
    """The few values of a logged scalar that are not positive. Many such are the scaling's to refuse."""
    found = []
    for name, values in shots.outputs.items():
        if name in base.outputs and values.ndim == 1 and base.scaling.fields[name].log:
            rows = [
                row for row in np.flatnonzero(values <= 0).tolist() if shots.label(row) not in options.trusted
            ]
            found += [(row, name) for row in rows if 3 * len(rows) <= len(values)]
    return found


def _limits(model: CalibratedModel, missing: int) -> dict[str, float]:
    """The distance, in scales of each field's t, beyond which a value is set aside."""
    values = missing + sum(own.dof - 2 for own in model.fit.fields.values())
    return {k: -stdtrit(max(own.dof - 1, 3), FALSE_ALARM / values / 2) for k, own in model.fit.fields.items()}


def _residual(model: CalibratedModel, shots: Dataset, row: int, name: str) -> tuple[Tensor, Tensor]:
    """A value's scaled departure from the prediction, and the spread that it should have."""
    output, shot, field = _output(model, name), shots[row], model.scaling.fields[name]
    prediction = model.predict(shot, [output])
    centre, spread = prediction.centre[name][0], prediction.spread[name]
    if field.log and not field.shape and shot.outputs[output].min() <= 0:  # to first order
        return (shot.outputs[output].min() / field.unscale(centre) - 1) / field.span, spread.std(True)[0]
    shot = replace(
        shot,
        outputs={output: shot.outputs[output]},
        errors={k: v for k, v in shot.errors.items() if k == output},
        axes={},
    )
    bars = model.scaling.scale_errors(shot)[name][0].nan_to_num()
    residual = model.scaling.scale_outputs(shot)[name][0] - centre
    return residual, torch.hypot(spread.model[0], torch.maximum(spread.noise[0], bars.double()))


def _distance(model: CalibratedModel, shots: Dataset, row: int, name: str) -> float:
    """In standard deviations; for a signal or image, their root mean square."""
    residual, std = _residual(model, shots, row, name)
    return float((residual / std).square().nanmean().sqrt())


def _doubt(fit: Fit, row: int, residual: Tensor) -> Doubt:
    """It reaches about a third of the way to the nearest other shot."""
    places = fit.functions.shots.description
    distances = (places - places[row]).norm(dim=1)
    reach = float(distances[distances > 1e-6].min()) / 3 if (distances > 1e-6).any() else 0.3
    return Doubt(places[row], reach, residual.flatten().nan_to_num().clamp(-2, 2))


def _notes(outliers: list[dict], strays: dict[str, str]) -> list[str]:
    notes = []
    for shot in dict.fromkeys(own["shot"] for own in outliers):
        own = [entry for entry in outliers if entry["shot"] == shot]
        what = ", ".join(
            f"{e['output']!r} by {e['standard deviations']:.0f} standard deviations" for e in own
        )
        fate = (
            "It is left out of the fit, and intervals near it are wider. "
            f"If it is right, list {shot!r} under `trusted`."
            if own[0]["set aside"]
            else "So many outputs are no slip, so it is kept: check its inputs, or suspect new physics."
        )
        fault = f"differs from what the other shots predict: {what}"
        if shot in strays:
            fault = f"has a value of {strays[shot]!r} far beyond the simulations and the other shots"
        notes.append(f"Shot {shot} {fault}. {fate}")
    return notes
