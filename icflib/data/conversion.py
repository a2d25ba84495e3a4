"""Put a dataset in the units, and on the axes, of another dataset or of a model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from icflib.data import resampling
from icflib.data.dataset import Dataset, is_category
from icflib.data.units import axis_units, convert
from icflib.errors import InputError


class Declared(Protocol):
    """A `Dataset` or a `Scaling`."""

    units: dict[str, str]
    axes: dict[str, Any]


def conformed(
    data: Dataset,
    like: Declared,
    place: str,
    steady: Mapping[str, np.ndarray] | None = None,
    *,
    strict: bool = False,
) -> Dataset:
    """Convert and resample whatever both declare differently. What only one declares is taken to agree.

    With `strict`, a unit that only `data` declares is refused. `steady` holds, for a signal among the inputs,
    the value that every simulation has at each point, and NaN where they differ.
    """
    values, errors = data.inputs | data.outputs, dict(data.errors)
    units, axes, notes = dict(data.units), dict(data.axes), []
    for name, own in values.items():
        bars, where = errors.get(name), f"{place}: {name!r}"
        old, new = units.get(name, ""), like.units.get(name, "")
        if (new or strict) and old != new and not is_category(own):
            own, bars = convert(own, bars, old, new, where)
            notes += [f"Converted {name!r} from {old} to {new or 'plain numbers'}."] * bool(old)
            units[name] = new
        if name in axes and name in like.axes:
            old, new = (side.units.get(f"{name} axes", "") for side in (data, like))
            given = axes_in(axes[name], old if new or strict else "", new, where)
            axes[name] = list(like.axes[name])
            if len(given) != len(axes[name]) or not resampling.same_axes(given, axes[name]):
                known = (steady or {}).get(name, np.nan) if name in data.inputs else None
                own, bars, said = moved(name, own, bars, given, axes[name], where, known)
                notes += said
            units |= {f"{name} axes": new} if new else {}
        values[name] = own
        errors |= {} if bars is None else {name: bars}
    if not notes and units == data.units:
        return data
    inputs, outputs = ({name: values[name] for name in part} for part in (data.inputs, data.outputs))
    notes = [*data.notes, *notes]
    return replace(data, inputs=inputs, outputs=outputs, errors=errors, units=units, axes=axes, notes=notes)


def axes_in(axes: Sequence[np.ndarray], unit: str, target: str, where: str) -> list[np.ndarray]:
    """Coordinates in the `target` unit."""
    units = zip(axis_units(unit, len(axes)), axis_units(target, len(axes)))
    return [convert(axis, None, *pair, f"{where}, its axis,")[0] for axis, pair in zip(axes, units)]


def moved(
    name: str, values: Any, bars: Any, old: resampling.Axes, new: resampling.Axes, where: str, steady: Any
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Values and error bars on the `new` axes, and notes. `steady` is None for an output."""
    if len(old) != len(new):
        raise InputError(f"{where} has {len(old)} axes, where {len(new)} are needed.")
    notes = [f"Resampled {name!r} onto the simulations' axes."]
    if steady is None:
        return *resampling.resampled_output(values, bars, old, new, where), notes
    pulses = resampling.resampled_input(values, old[0], new[0], where, steady)
    if resampling.share_beyond(values, old[0], new[0]) > 0.02:
        notes.append(f"Part of {name!r} lies beyond the simulations' axis, and no model can see that part.")
        warnings.warn(notes[-1], stacklevel=2)
    return pulses, None, notes
