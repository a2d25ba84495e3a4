"""Shared by the simulators: checks of inputs, and the loop over the runs of a spectrum."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from icflib.data.dataset import numbers
from icflib.errors import InputError

MAX_VALUES = 200_000_000  # spectra times energies in one call: 1.6 GB


def within(name: str, values: ArrayLike, low: float, high: float, unit: str = "") -> np.ndarray:
    """Return `values` as floats, all of which must lie from `low` to `high`."""
    array = numbers(name, values)
    bad = np.flatnonzero(~((array >= low) & (array <= high)))
    if bad.size:
        place = f" at index {bad[0]}" if array.ndim else ""
        allowed = f"{low:g} to {high:g} {unit}".strip()
        raise InputError(f"{name!r} is {array.flat[bad[0]]:g}{place}; give a value from {allowed}.")
    return array


def setting(name: str, value: ArrayLike, low: float, high: float, unit: str) -> float:
    """Return a setting that must be one number from `low` to `high`."""
    array = within(name, value, low, high, unit)
    if array.ndim:
        raise InputError(f"{name!r} has shape {array.shape}; give one number, in {unit}.")
    return float(array)


def energy_grid(energy: ArrayLike, low: float, high: float) -> np.ndarray:
    """Return a read-only copy of the photon energies, which may be uneven and in any order."""
    grid = within("energy", energy, low, high, "eV").copy()
    if grid.ndim != 1 or not grid.size:
        raise InputError(f"'energy' has shape {grid.shape}; give a list of photon energies in eV.")
    grid.flags.writeable = False
    return grid


def input_names(inputs: Mapping[str, ArrayLike]) -> list[str]:
    """The keys of a mapping or DataFrame; none, for anything else."""
    return list(inputs.keys()) if hasattr(inputs, "keys") else []


def checked_runs(
    inputs: Mapping[str, ArrayLike],
    limits: Mapping[str, tuple[float, float]],
    units: Mapping[str, str],
    most: int,
) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
    """Return every input as an (N,) array, and the runs' shape: (N,), or () for plain numbers."""
    if wrong := sorted({*input_names(inputs)} ^ {*limits}, key=str):
        faults = "; ".join(f"{name!r} is {'missing' if name in limits else 'unknown'}" for name in wrong)
        raise InputError(f"Input {faults}. Give a mapping with exactly the names {list(limits)}.")
    arrays = {name: within(name, inputs[name], *limits[name], units[name]) for name in limits}
    shapes = {name: array.shape for name, array in arrays.items() if array.ndim}
    shape = max(shapes.values(), default=())
    if len(shape) > 1 or len(set(shapes.values())) > 1:
        raise InputError(f"Give each input as one number or as N numbers, with the same N; got {shapes}.")
    if shape and shape[0] > most:
        raise InputError(f"{shape[0]:,} runs are too many for one call; split them into calls of {most:,}.")
    return {name: np.broadcast_to(array, shape).reshape(-1) for name, array in arrays.items()}, shape


def each_run(
    one_run: Callable[[Mapping[str, float]], np.ndarray],
    inputs: Mapping[str, ArrayLike],
    limits: Mapping[str, tuple[float, float]],
    units: Mapping[str, str],
    outputs: Sequence[str],
    length: int,
) -> dict[str, np.ndarray]:
    """Check all inputs, then fill the outputs a run at a time, so that memory holds little else."""
    columns, shape = checked_runs(inputs, limits, units, MAX_VALUES // (len(outputs) * length))
    result = np.empty((len(outputs), math.prod(shape), length))
    for i, row in enumerate(zip(*columns.values())):
        result[:, i] = one_run(dict(zip(columns, map(float, row))))
    return dict(zip(outputs, result.reshape(len(outputs), *shape, length)))
