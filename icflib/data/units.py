"""Convert declared units, and notice undeclared ones."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.readers.source import Column, some
from icflib.data.stored import blocks
from icflib.errors import InputError

PERCENT = ("%", "percent")
FROM_TYPICAL = 300  # a value in other units is this many times off the typical simulated one,
PAST_RANGE = 10  # and this many times past the largest or smallest
NEIGHBOURS = 20
SAMPLE = 5000  # simulations and shots looked at


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry(preprocessors=[lambda unit: re.sub(r"(?<=[a-zA-Z])(-?\d)\b", r"^\1", unit)])


def convert(column: Column, unit: str, place: str) -> Column:
    """Express a column in `unit`, if both units are known. Temperatures convert to and from energies."""
    values, bars = column.values, column.bars
    if np.any(column.percent) and column.unit not in PERCENT:
        divisor = np.where(column.percent, 1 if unit in PERCENT and not column.unit else 100, 1)
        values, bars = values / divisor, None if bars is None else bars / divisor
    if {column.unit, unit} & {"", "-"} or column.unit == unit:
        return Column(values, unit or column.unit, bars)

    def to(magnitude: Any) -> Any:
        return _registry().Quantity(magnitude, column.unit).to(unit, "boltzmann").magnitude

    try:
        return Column(to(values.astype(float)), unit, None if bars is None else bars * (to(1.0) - to(0.0)))
    except Exception as error:  # pint's parser raises many kinds
        raise InputError(
            f"{place}: cannot convert {column.unit!r} to {unit!r} ({error}). Correct it under `units`."
        ) from None


def could_be(column: Column, sims: Dataset, name: str) -> bool:
    """Whether a column's median lies among the simulations' values of an input, or does but for a prefix."""
    values = convert(column, sims.units.get(name, ""), name).values
    if values.ndim != 1 or np.isnan(values).all():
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

    order = {name: np.sort(sims.inputs[name]) for name in shots.inputs}
    ours, theirs = (
        np.column_stack([np.searchsorted(order[name], data.inputs[name]) for name in order])
        for data in (shots, sims)
    )
    return KDTree(theirs).query(ours, k=np.arange(min(NEIGHBOURS, len(sims))) + 1)[1]


def _factors(values: np.ndarray, simulated: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each shot's size over that of its `rows` of simulations; 1 unless it is far off, NaN if unknown."""
    size, reference = _size(values), np.ma.masked_invalid(_size(simulated)[rows])
    factor = size / np.ma.median(reference, axis=1).filled(np.nan)
    high = (factor > FROM_TYPICAL) & (size > reference.max(1).filled(np.nan) * PAST_RANGE)
    low = (factor < 1 / FROM_TYPICAL) & (size < reference.min(1).filled(np.nan) / PAST_RANGE)
    if simulated.ndim == 1 and (simulated <= 0).any() and (simulated >= 0).any():
        low[:] = False  # a quantity that reaches zero may honestly be tiny
    return np.where(high | low | np.isnan(factor), factor, 1.0)


def check_scale(shots: Dataset, sims: Dataset, exempt: Collection[str], place: str) -> list[str]:
    """Stop if most shots seem to give a quantity in other units. Return a note if only a few do.

    An input is compared with all simulations, and an output with the shot's nearest ones.
    """
    shots, sims = (data[:: -(-len(data) // SAMPLE)] for data in (shots, sims))
    everywhere, nearby, notes = np.arange(len(sims))[None], _nearest(shots, sims), []
    simulated = sims.inputs | sims.outputs
    for name, values in (shots.inputs | shots.outputs).items():
        factors = _factors(values, simulated[name], everywhere if name in shots.inputs else nearby)
        known = ~np.isnan(factors)
        if name in exempt or not len(odd := np.flatnonzero(known & (factors != 1))):
            continue
        fault = f"{name!r} is about {np.median(factors[odd]):.0e} times the simulations' value"
        if 2 * len(odd) > known.sum():
            raise InputError(
                f"{place}: {fault}, so it seems to be in other units. Give the unit of {name!r} under "
                f"`units` for both files or, if the values are right, list it under `same_units`."
            )
        notes.append(f"{fault} in {some([shots.label(int(row)) for row in odd])}. Check its units there.")
    return notes
