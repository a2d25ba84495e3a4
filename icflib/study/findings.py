"""What a report says first about the data and the surrogate: what looks wrong, and how wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.scaling import FAR, Scaling
from icflib.errors import some
from icflib.model.base import Model
from icflib.model.metrics import measured_mean
from icflib.study.display import number

POOR_R2 = 0.9
LARGE_SHARE = 0.5  # of the gap, for the surrogate's own error
TIE = 1.1  # mean squared errors within this factor, or 5% in their roots, are a tie


def doubts(scaling: Scaling, shots: Dataset) -> list[str]:
    """A sentence for each way in which the shots' recorded inputs leave the simulations."""
    if not shots.inputs:
        return []
    found, lacking = [], [name for name in scaling.input_names if name not in shots.inputs]
    for name, rows in scaling.without(lacking).outside(shots).items():
        labels = [shots.label(row) for row in np.flatnonzero(rows).tolist()]
        which = f"{len(labels)} of the {len(shots)} shots ({some(labels)})"
        if name == FAR:
            found.append(f"No simulation is near {which}, though each input is within its range.")
        elif name in scaling.encodings:
            found.append(f"{name} is unlike the simulated ones in {which}.")
        else:
            low, high = scaling.inputs[name].ends
            simulated = f"{low:.4g} to {high:.4g} {scaling.units.get(name, '')}".strip()
            found.append(f"{name} is outside the simulated {simulated} in {which}.")
    return found


def omissions(scaling: Scaling, sims: Dataset, shots: Dataset | None) -> list[str]:
    """A sentence for each quantity that never varies, or that shots lack."""
    fields = {
        name: scaling.inputs.get(name) or scaling.fields.get(name) for name in sims.inputs | sims.outputs
    }
    constant = [name for name, field in fields.items() if field and field.constant]
    found = [f"The same in every simulation: {some(constant)}."] if constant else []
    if not shots:
        return found
    if lacking := [name for name in sims.inputs if name not in shots.inputs]:
        found.append(f"Not recorded on the shots, so calibration infers it: {some(lacking)}.")
    measured = scaling.scale_outputs(shots)
    for name in scaling.outputs:
        if (count := int(measured[name].isfinite().reshape(len(shots), -1).any(1).sum())) < len(shots):
            found.append(f"{name} was measured on {count} of the {len(shots)} shots.")
    return found


def error_sizes(
    model: Model, r2: Mapping[str, float], own: Mapping[str, float], shots: Dataset | None
) -> dict:
    """For each output, root mean squares after any logarithm: the surrogate's error, the gap and the bars.

    `r2` and `own` are the surrogate's R² and mean squared error, after any logarithm, on held-out runs.
    """
    scaling = model.scaling
    sizes = {
        name: {"r2": r2.get(name, np.nan), "own": own[name] ** 0.5} for name in scaling.fields if name in own
    }
    if shots:
        actual, bars = scaling.scale_outputs(shots), scaling.scale_errors(shots)
        guess = model.predict(shots).centre
        for name in sizes:
            for key, values in {"gap": actual[name] - guess[name], "bars": bars[name]}.items():
                sizes[name][key] = scaling.fields[name].span * measured_mean(values.numpy() ** 2) ** 0.5
    return sizes


def error_table(scaling: Scaling, sizes: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, str]]:
    """`error_sizes` as text in the user's units, by column."""
    headings = {"own": "surrogate's own error", "gap": "gap to the shots", "bars": "shots' error bars"}
    columns = {"held-out R²": {name: _r2(own["r2"]) for name, own in sizes.items()}}
    for key, heading in headings.items():
        if cells := {
            name: _in_units(own[key], scaling, name)
            for name, own in sizes.items()
            if np.isfinite(own.get(key, np.nan))
        }:
            columns[heading] = cells
    return columns


def _r2(value: float) -> str:
    return "–" if np.isnan(value) else "over 0.99999" if value > 0.99999 else f"{value:.5f}"


def _in_units(size: float, scaling: Scaling, name: str) -> str:
    """An error in a logarithm is relative, and an image is learned over its mean, which has its unit."""
    if scaling.fields[name].log:
        return f"{100 * np.expm1(size):.2g}%" if size < 0.6 else f"a factor of {np.exp(size):.3g}"
    if name in scaling.splits:
        return f"{100 * size:.3g}% of its mean"
    image = next((key for key, split in scaling.splits.items() if split.mean == name), name)
    return f"{number(size)} {scaling.units.get(image, '')}".strip()


def weaknesses(sizes: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Sentences on the outputs for which the surrogate itself is the trouble."""
    poor = [name for name, own in sizes.items() if own["r2"] < POOR_R2]
    large = [name for name, own in sizes.items() if own["own"] > LARGE_SHARE * own.get("gap", np.inf)]
    large = [name for name in large if name not in poor and sizes[name]["own"] > 1e-12]
    found = []
    if poor:
        found.append(
            f"The surrogate explains under {POOR_R2:.0%} of the simulations' variance in {some(poor)}. "
            "It needs more simulations, or an input is missing, or the simulator is noisy."
        )
    if large:
        found.append(
            f"The surrogate's own error is over half of the gap in {some(large)}, "
            "so the shots will partly correct the surrogate, and not the physics."
        )
    return found


def left_out_errors(scaling: Scaling, scores: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, str]]:
    """A `Comparison`'s table as root mean square errors in the user's units, by method and then by field."""
    return {
        method: {
            name: _in_units((own[name] * field.variance) ** 0.5 * field.span, scaling, name)
            for name, field in scaling.fields.items()
            if np.isfinite(own.get(name, np.nan))
        }
        for method, own in scores.items()
    }


def outcome(error: float, rival: float) -> str:
    """The verb for one mean squared error against another."""
    return "beats" if TIE * error < rival else "loses to" if error > TIE * rival else "ties with"


def against_controls(scaling: Scaling, scores: Mapping[str, Mapping[str, float]], kind: str) -> str:
    """Whether `auto` beats the other methods of a `Comparison`'s table. Empty if nothing was measured."""
    means = {method: own[f"all {kind}, mean"] for method, own in scores.items()}
    ours, rival = means.pop("auto"), min(means, key=lambda method: means[method])
    if np.isnan(ours):
        return ""
    found = f"For the {kind}, adapting {outcome(ours, means[rival])} the best control ({rival})."
    errors = left_out_errors(scaling, scores)
    if len(names := [name for name in scaling.groups()[kind] if name in errors["auto"]]) == 1:
        sizes = f"{errors['auto'][names[0]]} (RMS), against {errors[rival][names[0]]}"
        return f"{found} It misses the left-out {names[0]} by {sizes}."
    wins = sum(scores["auto"][name] < scores[rival][name] for name in names)
    share = f" Its squared error is {ours / means[rival]:.2g} times as large." if means[rival] else ""
    return f"{found}{share} It is the nearer on {wins} of the {len(names)} outputs."


def grid_edges(grid: Any, chosen: Sequence[Any]) -> str:
    """A sentence on how many of the `chosen` settings have the least or greatest rate or epochs of `grid`."""
    counts = []
    for axis, values in {"rate": grid.rates, "epochs": grid.epochs}.items():
        for end, value in {"least": values[0], "greatest": values[-1]}.items() if len(values) > 1 else ():
            if count := sum(getattr(setting, axis) == value for setting in chosen):
                counts.append(f"{count} at the {end} {axis} ({value:g})")
    if not counts:
        return "No choice is on the grid's edge in rate or epochs."
    return (
        f"Of {len(chosen)} choices, some are on the grid's edge: {', '.join(counts)}. "
        "A better setting may lie beyond it."
    )
