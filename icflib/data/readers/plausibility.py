"""Notice shots whose values are so far from the simulations' that their units must differ."""

from collections.abc import Collection

import numpy as np

from icflib.data.dataset import Dataset, is_category
from icflib.data.readers.source import Column
from icflib.data.stored import blocks
from icflib.data.units import convert
from icflib.errors import InputError, some

FROM_TYPICAL = 300  # a value in other units is this many times off the typical simulated one,
PAST_RANGE = 10  # and this many times past the largest or smallest
ALL_FROM_TYPICAL = 50  # or this many times off, if every shot is and all lie on one side
NEIGHBOURS = 20
SAMPLE = 5000  # simulations and shots looked at


def could_be(column: Column, sims: Dataset, name: str) -> bool:
    """Whether a column's median lies among the simulations' values of an input, or does but for a prefix."""
    values = convert(column.values, None, column.unit, sims.units.get(name) or column.unit, name)[0]
    if values.ndim != 1 or sims.inputs[name].ndim != 1 or np.isnan(values).all():
        return False
    if len(values) > 2 and values[0] in (0, 1) and (np.diff(values) == 1).all():  # it counts the rows
        return False
    medians = np.nanmedian(values) * np.array([1e-3, 1, 1e3])
    return bool(((sims.inputs[name].min() <= medians) & (medians <= sims.inputs[name].max())).any())


def _size(values: np.ndarray) -> np.ndarray:
    """Each row's mean magnitude; NaN for zero or not measured."""
    flat = (np.ma.masked_invalid(np.abs(block.reshape(len(block), -1))) for _, block in blocks(values))
    size = np.concatenate([block.mean(1, dtype=float).filled(0) for block in flat])
    return np.where(size > 0, size, np.nan)


def _nearest(shots: Dataset, sims: Dataset) -> np.ndarray:
    """Each shot's nearest simulations, with every input measured by its rank among them."""
    from scipy.spatial import KDTree

    order = {name: np.sort(sims.inputs[name]) for name, own in shots.inputs.items() if own.ndim == 1}
    if not order:
        return np.arange(len(sims))[None]
    ours, theirs = (
        np.column_stack([np.searchsorted(order[name], data.inputs[name]) for name in order])
        for data in (shots, sims)
    )
    return KDTree(theirs).query(ours, k=np.arange(min(NEIGHBOURS, len(sims))) + 1)[1]


def _factors(values: np.ndarray, simulated: np.ndarray, rows: np.ndarray, limit: float) -> np.ndarray:
    """Each shot's size over that of its `rows` of simulations; 1 unless it is far off, NaN if unknown."""
    size, reference = _size(values), np.ma.masked_invalid(_size(simulated)[rows])
    factor = size / np.ma.median(reference, axis=1).filled(np.nan)
    high = (factor > limit) & (size > reference.max(1).filled(np.nan) * PAST_RANGE)
    low = (factor < 1 / limit) & (size < reference.min(1).filled(np.nan) / PAST_RANGE)
    if simulated.ndim == 1 and (simulated <= 0).any() and (simulated >= 0).any():
        low[:] = False  # a quantity that reaches zero may honestly be tiny
    return np.where(high | low | np.isnan(factor), factor, 1.0)


def check_scale(shots: Dataset, sims: Dataset, vouched: Collection[str], place: str) -> list[str]:
    """Stop if most shots seem to give a quantity in other units, unless it is among the `vouched`.

    Return a note instead if only a few do, or if both files declare the unit.
    An input is compared with all simulations, and an output with the shot's nearest ones.
    """
    shots, sims = (data[:: -(-len(data) // SAMPLE)] for data in (shots, sims))
    everywhere, nearby, notes = np.arange(len(sims))[None], _nearest(shots, sims), []
    simulated = sims.inputs | sims.outputs
    for name, values in (shots.inputs | shots.outputs).items():
        if is_category(values):
            continue
        rows = everywhere if name in shots.inputs else nearby
        factors = _factors(values, simulated[name], rows, ALL_FROM_TYPICAL)
        known = ~np.isnan(factors)
        if not ((factors[known] > 1).all() or (factors[known] < 1).all()):
            factors = _factors(values, simulated[name], rows, FROM_TYPICAL)
        if name in vouched or not len(odd := np.flatnonzero(known & (factors != 1))):
            continue
        fault = f"{name!r} is about {np.median(factors[odd]):.0e} times the simulations' value"
        if 2 * len(odd) > known.sum() and name not in shots.same_units:
            raise InputError(
                f"{place}: {fault}, so it seems to be in other units. Give the unit of {name!r} under "
                f"`units` for both files or, if the values are right, list it under `same_units`."
            )
        notes.append(f"{fault} in {some([shots.label(int(row)) for row in odd])}. Check its units there.")
    return notes
