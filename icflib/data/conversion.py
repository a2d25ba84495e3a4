"""Put a dataset in the units, and on the axes, of another dataset or of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from icflib.data.dataset import Dataset, is_category
from icflib.data.readers.arrays import resample
from icflib.data.readers.source import Column
from icflib.data.units import convert
from icflib.errors import InputError


class Declared(Protocol):
    """A `Dataset` or a `Scaling`."""

    units: dict[str, str]
    axes: dict[str, Any]


def conformed(
    data: Dataset, like: Declared, place: str, steady: Mapping[str, np.ndarray] | None = None
) -> Dataset:
    """Convert and resample whatever both declare differently. What only one declares is taken to agree.

    An output is not measured beyond its own axis. An input must cover the new axis, except where `steady`
    holds the value that it always has.
    """
    values, errors = data.inputs | data.outputs, dict(data.errors)
    units, axes, notes = dict(data.units), dict(data.axes), []
    for name, own in values.items():
        bars, where = errors.get(name), f"{place}: {name!r}"
        if (unit := like.units.get(name)) and not is_category(own):
            if (old := units.get(name)) and old != unit:
                own, bars = _converted(np.asarray(own), bars, old, unit, where)
                notes.append(f"{name!r} was converted from {old} to {unit}.")
            units[name] = unit
        if name in axes and name in like.axes:
            given, wanted = _axes_in(like, data, name, where), list(like.axes[name])
            if not all(map(_same, given, wanted)):
                own = resample(np.asarray(own), given, wanted)
                bars = None if bars is None else resample(bars, given, wanted)
                own = np.where(np.isnan(own), steady[name], own) if steady and name in steady else own
                _check_cover(own, name in data.inputs, given, wanted, where)
                notes.append(f"{name!r} was resampled to another axis.")
            axes[name] = wanted
            units |= {key: like.units[key]} if (key := f"{name} axes") in like.units else {}
        values[name] = own
        errors |= {} if bars is None else {name: bars}
    if not notes and units == data.units:
        return data
    inputs, outputs = ({name: values[name] for name in part} for part in (data.inputs, data.outputs))
    notes = [*data.notes, *notes]
    return replace(data, inputs=inputs, outputs=outputs, errors=errors, units=units, axes=axes, notes=notes)


def _converted(values: np.ndarray, bars: Any, old: str, new: str, where: str) -> tuple[np.ndarray, Any]:
    column = convert(Column(values, old, bars), new, where)
    return column.values, column.bars


def _axes_in(like: Declared, data: Dataset, name: str, where: str) -> list[np.ndarray]:
    """The axes of `data`, in the units of those of `like`."""
    axes = list(data.axes[name])
    if len(axes) != len(like.axes[name]):
        raise InputError(f"{where} has {len(axes)} axes, where {len(like.axes[name])} are needed.")
    old, new = (own.units.get(f"{name} axes", "") for own in (data, like))
    return [_converted(axis, None, old, new, f"{where}, its axis")[0] for axis in axes]


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two axes agree, but for rounding to single precision."""
    return a.shape == b.shape and np.allclose(a, b, rtol=2e-7, atol=1e-9 * np.ptp(b))


def _check_cover(
    values: np.ndarray, is_input: bool, given: list[np.ndarray], wanted: list[np.ndarray], where: str
) -> None:
    """Refuse an input with holes, and axes so unlike in extent that they cannot be in one unit."""
    for old, new in zip(given, wanted):
        overlap = min(old.max(), new.max()) - max(old.min(), new.min())
        if overlap < 0.005 * max(np.ptp(old), np.ptp(new)) or is_input and np.isnan(values).any():
            raise InputError(
                f"{where} is given from {old.min():g} to {old.max():g} on its axis, but is needed from "
                f"{new.min():g} to {new.max():g}. Extend it, or give its unit as `units['NAME axes']`."
            )
