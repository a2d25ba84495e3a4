"""Move signals and images to another grid: average what is finer, and leave gaps unmeasured."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icflib.errors import InputError

GAP = 2.5  # a step this many times the second widest of its ten neighbours
Axes = Sequence[np.ndarray]
Resampled = tuple[np.ndarray, np.ndarray | None]  # values, error bars


def same_axes(old: Axes, new: Axes) -> bool:
    """Whether two grids agree, but for rounding to single precision."""
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=2e-7, atol=1e-9 * np.ptp(b)) for a, b in zip(old, new)
    )


def _gaps(x: np.ndarray) -> np.ndarray:
    """Which steps of a sorted axis are far wider than those around them."""
    gaps, steps = np.zeros(len(x) - 1, bool), np.diff(x)
    if len(real := steps[steps > 0]) > 3:
        around = np.delete(sliding_window_view(np.pad(real, 5), 11), 5, axis=1)
        gaps[steps > 0] = real > GAP * np.sort(around)[:, -2]
    return gaps


def _interpolated(y: np.ndarray, x: np.ndarray, at: np.ndarray, bridge: bool) -> np.ndarray:
    """Straight lines through `y` of shape (len(x), rows). A point that `x` has needs no neighbour."""
    right = np.searchsorted(x, at).clip(1, len(x) - 1)
    share = ((at - x[right - 1]) / np.maximum(x[right] - x[right - 1], 1e-300))[:, None]
    low, high = y[right - 1], y[right]
    found = np.where(share < 1e-6, low, np.where(share > 1 - 1e-6, high, low + share * (high - low)))
    if not bridge:
        found[_gaps(x)[right - 1] & (np.abs(share[:, 0] - 0.5) < 0.5 - 1e-6)] = np.nan
    found[(at < x[0]) | (at > x[-1])] = np.nan
    return found


def _along(y: np.ndarray, bars: np.ndarray | None, x: np.ndarray, at: np.ndarray, bridge: bool) -> Resampled:
    """Resample `y` of shape (len(x), rows) from the sorted `x` to the sorted and distinct `at`.

    Each new point stands for the cell that reaches halfway to its neighbours. Where a cell holds three or
    more values around that point, the result is their least-squares line there: for even spacing, their mean.
    """
    found, errors = (None if own is None else _interpolated(own, x, at, bridge) for own in (y, bars))
    assert found is not None
    edges = np.convolve(np.pad(at, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
    slack = 1e-6 * np.diff(edges)
    starts, stops = np.searchsorted(x, edges[:-1] - slack), np.searchsorted(x, edges[1:] + slack, "right")
    for point in np.flatnonzero(stops - starts > 2):
        cell = slice(starts[point], stops[point])
        on_edge = np.abs(x[cell, None] - edges[point : point + 2]).min(1, keepdims=True) <= slack[point]
        offset, seen = x[cell, None] - at[point], ~np.isnan(y[cell])
        weights = seen * np.where(on_edge, 0.5, 1)  # a value on an edge is shared by two cells
        count, first, second = ((weights * offset**power).sum(0) for power in range(3))
        usable = (seen & (offset <= 0)).any(0) & (seen & (offset >= 0)).any(0) & (count * second > first**2)
        weights = weights * (second - first * offset) / np.where(usable, count * second - first**2, 1)
        line = np.where(seen, weights * y[cell], 0).sum(0)
        line = line.clip(np.fmin.reduce(y[cell]), np.fmax.reduce(y[cell]))  # what is positive stays so
        found[point] = np.where(usable, line, found[point])
        if bars is not None and errors is not None:
            variance = np.where(seen, weights * bars[cell], 0) ** 2
            errors[point] = np.where(usable, np.sqrt(variance.sum(0)), errors[point])
    return found, None if errors is None else np.where(np.isnan(found), np.nan, errors)


def resample(values: np.ndarray, bars: np.ndarray | None, old: Axes, new: Axes, bridge: bool) -> Resampled:
    """Resample the last axes. Points beyond the old grid are NaN, as are those in a gap unless `bridge`."""
    for axis, (source, target) in enumerate(zip(old, new), start=-len(old)):
        order = np.argsort(source, kind="stable").repeat(2 if len(source) == 1 else 1)
        x, inside = source[order].astype(float), np.clip(target, source.min(), source.max())
        rounding = min(1e-6 * np.abs(x).max(), 1e-3 * np.ptp(x))  # an axis may be in single precision
        at, back = np.unique(
            np.where(np.abs(target - inside) <= rounding, inside, target), return_inverse=True
        )
        rest = np.delete(values.shape, axis)

        y, errors = (a if a is None else np.moveaxis(a, axis, 0)[order] for a in (values, bars))
        assert y is not None
        y, errors = _along(
            y.reshape(len(x), -1), errors if errors is None else errors.reshape(len(x), -1), x, at, bridge
        )
        values = np.moveaxis(y[back].reshape(-1, *rest), 0, axis)
        bars = errors if errors is None else np.moveaxis(errors[back].reshape(-1, *rest), 0, axis)
    return values, bars


def _refuse_cover(where: str, old: np.ndarray, new: np.ndarray, fix: str) -> InputError:
    return InputError(
        f"{where} is given from {old.min():g} to {old.max():g} on its axis, but is needed from "
        f"{new.min():g} to {new.max():g}. {fix} the unit of each axis under `units`, as 'NAME axes'."
    )


def resampled_output(
    values: np.ndarray, bars: np.ndarray | None, old: Axes, new: Axes, where: str
) -> Resampled:
    """An output on the `new` axes. Axes so unlike in extent that they cannot be in one unit are refused."""
    for source, target in zip(old, new):
        overlap = min(source.max(), target.max()) - max(source.min(), target.min())
        if overlap < 0.005 * max(np.ptp(source), np.ptp(target)):
            raise _refuse_cover(where, source, target, "Give")
    return resample(np.asarray(values), bars, old, new, bridge=False)


def resampled_input(
    values: np.ndarray, old: np.ndarray, new: np.ndarray, where: str, steady: np.ndarray | None = None
) -> np.ndarray:
    """Pulses (N, L) on the `new` axis, with straight lines between their points.

    An input must be known everywhere. Past its own axis it is zero if it has fallen to zero there, or the
    `steady` value that every simulation has at that time. It keeps its last value for less than one step.
    """
    resampled_output(values[:1], None, [old], [new], where)
    found = _sharpened(resample(values, None, [old], [new], bridge=True)[0], values, old, new)
    step = np.ptp(old) / max(len(old) - 1, 1)
    for end, past in ((old.argmin(), old.min() - new), (old.argmax(), new - old.max())):
        last = values[:, end, None]
        spent = np.abs(last) <= 0.02 * np.abs(values).max(1, keepdims=True)
        beyond = np.where(
            past <= 1.001 * step, last, np.where(spent, 0, np.nan if steady is None else steady)
        )
        found = np.where((past > 0) & np.isnan(found), beyond, found)
    if np.isnan(found[~np.isnan(values).any(1)]).any():
        raise _refuse_cover(where, old, new, "Extend it, or give")
    return found


def _sharpened(found: np.ndarray, values: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Undo the rounding of peaks by averaging, as the simulations' pulses are values at points.

    An average exceeds the value at its centre by half the curvature times the variance of its cell's points.
    """
    if len(new) < 3 or len(np.unique(new)) < len(new):
        return found
    order, x = np.argsort(new), np.sort(new)
    spread = resample((old[None] - x[0]) ** 2, None, [old], [new], bridge=True)[0][0] - (new - x[0]) ** 2
    averaged = np.diff(np.searchsorted(np.sort(old), (x[1:] + x[:-1]) / 2)) > 2
    half_curvature = np.diff(np.diff(found[:, order]) / np.diff(x)) / (x[2:] - x[:-2])
    found[:, order[1:-1]] -= np.nan_to_num(half_curvature * spread[order[1:-1]]) * averaged
    return found.clip(np.fmin.reduce(values, 1)[:, None], np.fmax.reduce(values, 1)[:, None])


def share_beyond(values: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """The largest share of any pulse's area that lies off the `new` axis, and is lost by resampling."""
    order = np.argsort(old)
    x, y = old[order], np.nan_to_num(np.abs(values[:, order]))
    whole, kept = np.trapezoid(y, x), np.trapezoid(y, x.clip(new.min(), new.max()))
    return float(np.max(1 - kept[whole > 0] / whole[whole > 0], initial=0))
