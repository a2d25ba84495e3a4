"""Numbers that stand for "no value": -999 and its kin, and the zeros of crashed runs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.stored import blocks, mapped, row_summary
from icflib.errors import some

if TYPE_CHECKING:
    from icflib.data.scaling import Scaling

_NINES = [float("9" * whole + "." + "9" * part) for whole in range(3, 11) for part in range(5)]
_NEGATIVE = [-99, -99.9, -99.99, -999.25, -32767, -32768, -2147483647, -2147483648]
_HUGE = [1e10, 1e20, 1e30, 1e31, 1e32, 1e35, 1e36, 9.96921e36, 9.9e37, 9.91e37, 1e37, 1e38, 3.402823e38, 1e99]
_HUGE += [9.99e99, 1e100, 1e300, 1e308, 1.797693e308]
MARKERS = np.sort([*_NEGATIVE, *(sign * size for size in _NINES + _HUGE for sign in (1, -1))])
FEW = 0.1  # of the runs
SAMPLE = 4000  # runs in which a cliff is looked for


def simulated_range(like: Dataset | Scaling | None, name: str) -> np.ndarray:
    """The least and greatest simulated value of a quantity; empty where that is not known."""
    if isinstance(like, Dataset):
        values: Any = (like.inputs | like.outputs).get(name)
        return _ends(row_summary(values)[:2]) if _numeric(values) else np.zeros(0)
    field = like and (like.inputs | like.fields).get(name)
    if not like or not field or name in like.splits:
        return np.zeros(0)
    return np.array(field.ends)


def _numeric(values: Any) -> bool:
    return values is not None and values.dtype.kind == "f"


def _ends(values: np.ndarray) -> np.ndarray:
    values = values[np.isfinite(values)]
    return np.array([values.min(), values.max()] if values.size else [], float)


def blank(values: Any, markers: Sequence[float] | np.ndarray) -> Any:
    """A copy with NaN in place of these numbers."""
    if not len(markers):
        return values
    with np.errstate(over="ignore"):
        exact = np.asarray(markers).astype(values.dtype)
    return mapped(values, lambda block: np.where(np.isin(block, exact), np.nan, block))


def markers_in(values: Any, simulated: np.ndarray) -> list[float]:
    """The customary markers among `values` that lie far from the other values, and from the `simulated` ones.

    Far means of the other sign, or further out than their whole range. As round powers of ten are also
    common as data, those must be a thousand times larger than anything else.
    """
    ends = np.unique(row_summary(values)[:2]).astype(float)
    above = np.searchsorted(MARKERS, ends).clip(1, len(MARKERS) - 1)
    nearest = np.abs(MARKERS[[above - 1, above]] / 2 - ends / 2).min(0)
    rounded = (nearest <= 1e-7 * np.abs(ends)) & ((np.abs(ends) > 1e10) | (ends.clip(-1e10, 1e10) % 10 != 0))
    suspects = ends[np.isfinite(ends) & ((nearest == 0) | rounded)]  # by single precision, but not to 10,000
    if not len(suspects):
        return []
    rest = _ends(np.hstack([simulated, *(_ends(block) for _, block in blocks(blank(values, suspects)))]))
    if not len(rest):
        return [float(x) for x in suspects if -1e10 < x < 0]
    (low, high), size = rest, np.abs(rest).max()
    margin = max(high - low, size / 2)
    far = (suspects < low - margin) | (suspects > high + margin)
    far &= (np.abs(suspects) < 1e10) | (np.abs(suspects) > 1e3 * size)
    far |= (suspects > 0) & (suspects < min(1e10, low / 1e3))  # 999 among yields of 1e13
    return suspects[far | (suspects < 0) & (low >= 0)].tolist()


def _chance_of_pattern(rows: np.ndarray, inputs: Sequence[np.ndarray]) -> float:
    """How often as many random runs would lie as much to one side, or as close together, as these `rows`."""
    from scipy import spatial, stats

    columns = [column for x in inputs for column in np.reshape(x, (len(x), -1)).T[:: 1 + x[0].size // 8]]
    if not columns or rows.sum() < 3:
        return 1.0
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
    ranks = (ranks - ranks.mean(0)) / np.maximum(ranks.std(0), 1e-9)
    shift = ranks[rows].mean(0) * np.sqrt(rows.sum() / (1 - rows.mean()))
    side = min(2 * stats.norm.sf(np.abs(shift).max()) * len(shift), stats.chi2.sf(shift @ shift, len(shift)))
    ranks, rows = ranks[:: 1 + len(rows) // SAMPLE], rows[:: 1 + len(rows) // SAMPLE]
    alike = rows[spatial.KDTree(ranks).query(ranks[rows], k=[2])[1]].sum()
    pairs = stats.binom.sf(alike // 2 - 1, rows.sum() // 2, rows.mean())  # neighbours are often mutual
    return float(min(side, pairs))


def crashed_rows(values: Any, inputs: Sequence[np.ndarray], simulated: np.ndarray | None) -> np.ndarray:
    """The rows that hold only 0, or one code such as -1, where the quantity does not come near zero.

    Simulations' zeros are a cliff, and so data, if they are many or lie together among the `inputs`.
    For shots, `simulated` is the simulations' range, and zeros are data if those have any.
    """
    low, high = row_summary(values)[:2].astype(float)
    size = np.fmax(np.abs(low), np.abs(high))
    codes = (low == high) & (low == low.round()) & (low > -1e6) & (low < 0)
    stuck, none = (size == 0) | codes & ~(low[~codes] < 0).any(), np.zeros(len(low), bool)
    if not stuck.any() or len(np.unique(low[stuck])) > 2:
        return none
    live = ~stuck & ~np.isnan(size)
    others = np.hstack([(low if values.ndim == 1 else size)[live], [] if simulated is None else simulated])
    if not _stays_off_zero(others, ranged=simulated is not None):
        return none
    count, runs = stuck.sum(), (stuck | live).sum()
    if simulated is not None:
        return stuck if 2 * count <= runs or count == runs else none
    chance = _chance_of_pattern(stuck, inputs)
    few, scattered = count <= max(1, FEW * runs), count >= 20 and 3 * count < runs and chance > 0.02
    return stuck if few and chance > 2e-3 or scattered else none


def _stays_off_zero(values: np.ndarray, ranged: bool) -> bool:
    """Whether values of one sign stop well short of zero, or approach it only as a logarithm does."""
    from icflib.data.field import spans_decades

    if len(values) < 2 or not ((values > 0).all() or (values < 0).all()):
        return False
    values = np.abs(values)
    least = values.min()
    if least == values.max() or least <= 3 and (values == values.round()).all():  # a flag, or a count
        return False
    if ranged:
        return bool(least > 0.05 * values.max() or np.median(values) < 0.25 * values.max())
    return bool(2 * least > np.quantile(values, 0.1) or spans_decades(values))


def _blank_constant_rows(block: np.ndarray, codes: np.ndarray) -> np.ndarray:
    low, high = row_summary(block)[:2]
    return np.where((low == high) & np.isin(low, codes), np.nan, block.T).T


def cleaned(
    values: Mapping[str, Any],
    inputs: Collection[str],
    simulated: Mapping[str, np.ndarray] | None,
    label: Callable[[int], str],
    crashes: bool = True,
) -> tuple[dict[str, Any], list[str]]:
    """The quantities that hold placeholders or `crashes`, with NaN in their place, and a note of each.

    For shots, `simulated` has each quantity's range in the simulations. `label` names a row.
    """
    found: dict[str, Any] = {}
    notes = []

    def report(name: str, number: float, meaning: str, rows: np.ndarray) -> None:
        places = some([label(int(row)) for row in np.flatnonzero(rows)])
        notes.append(f"Took {number:g} in {name!r} for {meaning}, and so as missing: {places}.")

    ranges = {name: (simulated or {}).get(name, np.zeros(0)) for name in values}
    for name, own in values.items():
        for marker in markers_in(own, ranges[name]) if _numeric(own) else ():
            rows = np.hstack([(block == marker).reshape(len(block), -1).any(1) for _, block in blocks(own)])
            if simulated is not None or name not in inputs or not rows.all():  # else a fixed setting
                found[name] = blank(found.get(name, own), [marker])
                report(name, marker, "a placeholder", rows)
    outputs = {name: found.get(name, own) for name, own in values.items() if crashes and name not in inputs}
    points = [own for name, own in values.items() if name in inputs]
    crashed = {
        name: crashed_rows(own, points, None if simulated is None else ranges[name])
        for name, own in outputs.items()
    }
    for name, own in outputs.items() if (failed := np.any(list(crashed.values()), 0)).any() else ():
        low, high = row_summary(own)[:2]
        zero = (low == 0) & (high == 0)  # a crash also explains the zeros of a quantity that may be zero
        if (rows := crashed[name] | zero & (zero <= failed).all()).any():
            found[name] = mapped(own, partial(_blank_constant_rows, codes=np.unique(low[rows])))
            report(name, low[rows][0], "a failed run", rows)
    if notes:
        warnings.warn(
            " ".join([*notes, "If such values are data, list the name under `genuine`."]), stacklevel=3
        )
    return found, notes


def without_placeholders(data: Dataset, like: Dataset | Scaling | None = None) -> Dataset:
    """`data` with NaN for each placeholder and each crashed run's zero, with a note and a warning of them.

    For shots, `like` is the simulations or a model's `scaling`. A simulation with a placeholder as an input
    is dropped, and such a shot is an error. Data that has none is returned as it is.
    """
    values = {name: own for name, own in (data.inputs | data.outputs).items() if name not in data.genuine}
    simulated = None if like is None else {name: simulated_range(like, name) for name in values}
    found, notes = cleaned(values, data.inputs, simulated, data.label) if len(data) else ({}, [])
    if not found:
        return data
    keep = np.ones(len(data), bool)
    for name in found.keys() & data.inputs.keys():
        keep &= ~np.isnan(found[name]).reshape(len(data), -1).any(1)
        if like is not None or not keep.any():
            data.refuse(~keep, f"input {name!r} is a placeholder. Fill it in, or remove the row")
    notes += [f"Dropped the {np.sum(~keep)} simulations that so lack an input."] * (not keep.all())
    outputs = {name: found.get(name, own) for name, own in data.outputs.items()}
    data = replace(data, outputs=outputs, notes=[*data.notes, *notes])
    return data if keep.all() else data[keep]
