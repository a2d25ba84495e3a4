"""Taking results into a ledger: whatever arrives is kept, and a finished run changes only on request."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset, numbers
from icflib.errors import InputError, some
from icflib.model.space import Space
from icflib.sampling.ledger import (
    DONE,
    FAILED,
    MISSHAPEN,
    OUTSIDE,
    WITHDRAWN,
    Ledger,
    Outputs,
    Points,
    Shapes,
    fits,
    spans,
)
from icflib.sampling.matching import Matcher

MAX_RUNS = 5000  # a Gaussian process costs the cube of this
NO_BARS = "A campaign keeps no error bars: its emulator learns the simulator's scatter from the runs."


@dataclass
class Told:
    """One run as it is reported. It has a point, an id or both."""

    place: str  # for messages
    x: np.ndarray | None
    id: int | None = None
    outputs: Outputs = field(default_factory=dict)
    reason: str = ""  # why it failed


def id_name(names: Any) -> str:
    """The column that holds ids, among quantities of these names."""
    return "run id" if "id" in names else "id"


def told_points(space: Space, points: Any, ids: Any = None) -> list[Told]:
    """From points by name, which may carry their ids or have a column of them; or from `ids` alone."""
    x = None if points is None else space.matrix(points)
    if ids is None and isinstance(points, Points):
        ids = points.ids
    elif ids is None and hasattr(points, "keys") and id_name(space.bounds) in points:
        ids = points[id_name(space.bounds)]
    if ids is None and x is None:
        raise InputError("Give the points by name, or their `ids`.")
    given = np.full(0 if x is None else len(x), np.nan) if ids is None else np.ravel(numbers("id", ids))
    if (given[~np.isnan(given)] % 1 != 0).any() or (
        np.isnan(given).any() if x is None else len(x) != len(given)
    ):
        raise InputError(f"The ids must be whole numbers, one for each point; got {some(given.tolist(), 5)}.")
    if len(given) > MAX_RUNS:
        raise InputError(f"A campaign takes up to {MAX_RUNS} runs, not {len(given)}. Use `icflib.emulate`.")
    return [
        Told(f"Row {row + 1}", None if x is None else x[row], None if np.isnan(number) else int(number))
        for row, number in enumerate(given)
    ]


def told_runs(space: Space, points: Any, ids: Any, outputs: Any, failed: str | Sequence[str]) -> list[Told]:
    """Outputs have a row for each run, unless there is one point, given as plain numbers."""
    runs = told_points(space, points, ids)
    given = (
        [ids] if points is None else [] if isinstance(points, Dataset) else [points[n] for n in space.bounds]
    )
    single = bool(given) and not any(map(np.ndim, given))
    reasons = [failed] * len(runs) if isinstance(failed, str) else list(failed)
    if outputs is not None and not hasattr(outputs, "items"):
        raise InputError("Give the outputs by name, such as {'spectrum': spectra}.")
    if len(reasons) != len(runs) or not all(isinstance(reason, str) for reason in reasons):
        raise InputError(f"`failed` is one reason, or {len(runs)} with '' for each run that succeeded.")
    columns = {}
    for name, values in ({} if outputs is None else outputs).items():
        if single:
            values = [values]
        elif not isinstance(values, list | tuple):  # whose rows may differ in shape
            values = np.asanyarray(values)
        if getattr(values, "ndim", 1) == 0 or len(values) != len(runs):
            raise InputError(f"{name!r} needs a row for each of {len(runs)} points, and no more.")
        columns[str(name)] = [np.array(numbers(name, row), float) for row in values]
    if both := [name for name in columns if name in space.bounds]:
        raise InputError(f"{both[0]!r} is both an input and an output; rename one.")
    if not columns and not all(reasons):
        raise InputError("Give the `outputs`, or the reason why the runs `failed`.")
    return [
        replace(run, outputs={name: rows[k] for name, rows in columns.items()}, reason=reason)
        for k, (run, reason) in enumerate(zip(runs, reasons))
    ]


def inputs_of(data: Dataset) -> Dataset:
    return Dataset(data.inputs, units={name: data.units[name] for name in data.inputs if name in data.units})


def in_campaign_units(ledger: Ledger, data: Dataset) -> Dataset:
    """Convert whatever both declare a unit for."""
    from icflib.data.units import convert

    def converted(name: str, values: Any) -> Any:
        old, new = data.units.get(name), ledger.units.get(name)
        return convert(np.asarray(values), None, old, new, repr(name))[0] if old and new else values

    inputs, outputs = ({n: converted(n, v) for n, v in part.items()} for part in (data.inputs, data.outputs))
    axes: dict[str, Sequence[Any]] = {
        name: [converted(f"{name} axes", axis) for axis in own] for name, own in data.axes.items()
    }
    units = {name: ledger.units.get(name) or unit for name, unit in data.units.items()}
    return replace(data, inputs=inputs, outputs=outputs, axes=axes, units=units)


def _declare_units(ledger: Ledger, units: Mapping[str, str], vouched: Collection[str]) -> None:
    """Learn units from results. Earlier results that had none may be in another, unless `vouched` for."""
    earlier = ledger.shapes()
    for name, unit in units.items():
        if unit and not ledger.units.get(name):
            if name in earlier and name not in vouched:
                raise InputError(
                    f"{name!r} is in {unit}, but earlier runs gave it with no unit. Say what theirs is, with "
                    f"`Campaign(path, units={{{name!r}: ...}})`; if it is the same, `icflib tell` takes "
                    "--same-units."
                )
            ledger.units[name] = unit


def _declare_axes(ledger: Ledger, axes: Mapping[str, Any]) -> None:
    """Keep the axes of results of the usual shapes. The same lengths on other axes cannot be mixed in."""
    shapes = ledger.shapes()
    for name, new in axes.items():
        old, shape = ledger.axes.get(name, []), shapes.get(name, ())
        if spans(new, shape) and not spans(old, shape):
            ledger.axes[name] = list(new)
        elif spans(new, shape):
            for a, b in zip(old, new):
                if abs(a - b).max() > max(0.05 * np.ptp(a) / len(a), 1e-6 * abs(a).max()):
                    raise InputError(
                        f"{name!r} is on an axis from {b[0]:g} to {b[-1]:g}, whose points are not those of "
                        f"earlier runs, from {a[0]:g} to {a[-1]:g}. Give its unit, or resample it."
                    )


def why_unusable(ledger: Ledger, outputs: Outputs) -> str:
    """Empty if these outputs could be learned."""
    for name, values in outputs.items():
        if name in ledger.bounds:
            return f"{name!r} is both an input and an output; rename one"
        if values.ndim > 3 or not values.size:
            return f"{name!r} has the shape {values.shape}; one run gives a number, a signal or an image"
        if bad := int((~np.isfinite(values)).sum()):
            return f"{name!r} is NaN or infinite in {bad} of {values.size} values"
    return "" if outputs else "there are no outputs"


def _differences(old: Outputs, new: Outputs) -> list[str]:
    """The outputs that both have, and that differ by more than rounding."""
    return [
        name
        for name, values in new.items()
        if name in old and not (values.shape == old[name].shape and np.allclose(old[name], values, 1e-5, 0))
    ]


class Recorder:
    """Records runs in a ledger.

    A finished run that gets other values is an error, unless they `replace` its own or are a `repeat`, which
    is kept beside it. So is a new point outside the bounds, unless `keep_outside`.
    """

    def __init__(
        self, ledger: Ledger, replace: bool = False, repeat: bool = False, keep_outside: bool = False
    ) -> None:
        if replace and repeat:
            raise InputError("A result either replaces another or repeats it; choose one.")
        self.ledger, self.replace, self.repeat, self.keep_outside = ledger, replace, repeat, keep_outside
        self.space, self._before = ledger.space(), ledger.copy()
        self.matcher, self.seen = Matcher(ledger, self.space), set[int]()
        self._remarks: dict[str, list[int]] = defaultdict(list)

    @cached_property
    def shapes(self) -> Shapes:
        """The usual shapes before these runs."""
        return self._before.shapes()

    def rows(self, run: Told) -> list[int]:
        """The runs that this may be, the likeliest first."""
        if run.id is not None:
            return self.matcher.by_id(run.id, run.x, run.place)
        assert run.x is not None
        rows = self.matcher.near(run.x)
        again = [row for row in rows if row in self.seen and (self.ledger.inputs[row] == run.x).all()]
        return [row for row in rows if row not in self.seen] + again

    def is_finished(self, run: Told) -> bool:
        return any(self.ledger.status[row] in (DONE, WITHDRAWN) for row in self.rows(run)[:1])

    def take(
        self,
        runs: list[Told],
        units: Mapping[str, str],
        axes: Mapping[str, Any],
        vouched: Collection[str] = (),
    ) -> list[str]:
        """Record runs that are in the campaign's units, and return what the user should know about them."""
        ledger, x = self.ledger, np.array([run.x for run in runs if run.x is not None])
        if len(x) and self.space.outside(x).any(axis=1).all():
            self.keep_outside = False  # far likelier another unit than narrower bounds
        _declare_units(ledger, units, vouched)
        for run in runs:
            self.record(run)
        _declare_axes(ledger, axes)
        told = ledger.ids if ledger.shapes() != self.shapes else [ledger.ids[row] for row in self.seen]
        return _sentences(self._remarks) + unused(ledger, told)

    def record(self, run: Told) -> None:
        ledger, rows = self.ledger, self.rows(run)
        run = replace(run, reason=run.reason or why_unusable(ledger, run.outputs))
        rows = rows[:1] if self.replace else rows
        finished = [row for row in rows if ledger.status[row] in (DONE, WITHDRAWN)]
        same = [r for r in finished if not run.reason and not _differences(ledger.results[r], run.outputs)]
        if rows and rows[0] in finished:
            row = self._revisit((same or rows)[0], run, bool(same))
        else:
            row = self._fill(rows[0] if rows else self._new(run), run)
        self.seen.add(row)

    def _new(self, run: Told) -> int:
        assert run.x is not None
        for column in np.flatnonzero(self.space.outside(run.x[None]) & (not self.keep_outside))[:1]:
            name, ends = list(self.space.bounds.items())[column]
            value = self.space.point(run.x)[name]
            raise InputError(
                f"{run.place}: {name!r} is {value if isinstance(value, str) else f'{value:g}'}, outside "
                f"{'the whole numbers ' * (name in self.space.whole)}{ends}. "
                "Check its unit, or widen the bounds."
            )
        return int(self.ledger.add(run.x[None])[0])

    def _fill(self, row: int, run: Told) -> int:
        """The told inputs are those that were really run, rounded or not."""
        if run.x is not None:
            self.ledger.inputs[row] = run.x
        self.ledger.mark(row, FAILED if run.reason else DONE, run.reason, run.outputs)
        return row

    def _revisit(self, row: int, run: Told, same: bool) -> int:
        ledger, old, withdrawn = self.ledger, self.ledger.results[row], self.ledger.status[row] == WITHDRAWN
        if run.reason:
            if self.replace:
                ledger.mark(row, WITHDRAWN, run.reason)
                self._remark(row, "Withdrawn; their values stay in the file, but are not used")
            elif not withdrawn:
                self._remark(row, "Told as failed, but finished before, so left as they were")
        elif same and withdrawn and not self.replace:
            self._remark(row, "Left withdrawn, as they were told the same values again (`replace` restores)")
        elif same:
            ledger.mark(row, DONE, outputs=run.outputs | old)
        elif self.replace or withdrawn:
            self._fill(row, replace(run, outputs=old | run.outputs))
        elif not fits(old, self.shapes) and fits(run.outputs, self.shapes):
            self._fill(row, run)
        elif self.repeat:
            return self._fill(int(ledger.add(ledger.inputs[[row]])[0]), run)
        else:
            name = _differences(old, run.outputs)[0]
            was, now = (
                f"{y:g}" if y.ndim == 0 else f"{y.shape} values" for y in (old[name], run.outputs[name])
            )
            raise InputError(
                f"{run.place}: run {ledger.ids[row]} at this point has finished with another {name!r} "
                f"({was}; now {now}). Set `replace` to correct it, or `repeat` to keep both, as for a noisy "
                "simulator."
            )
        return row

    def _remark(self, row: int, text: str) -> None:
        self._remarks[text].append(self.ledger.ids[row])


def unused(ledger: Ledger, ids: Collection[int]) -> list[str]:
    """Sentences on those of these runs whose results are kept, but not learned."""
    shapes, remarks, among = ledger.shapes(), defaultdict(list), set(ids)
    for number, status, state, outputs in zip(ledger.ids, ledger.status, ledger.states(), ledger.results):
        if status != DONE or number not in among:
            continue
        if state == MISSHAPEN:
            remarks[f"Kept but not used, since most runs' outputs have the shapes {shapes}"].append(number)
        elif state == OUTSIDE:
            remarks["Kept but not used, since they lie outside the bounds"].append(number)
        elif extra := sorted(outputs.keys() - shapes.keys()):
            remarks[f"{extra} are kept but not learned, since most runs lack them"].append(number)
    return _sentences(remarks)


def _sentences(remarks: Mapping[str, list[int]]) -> list[str]:
    return [f"{text}: run{'s' * (len(ids) > 1)} {some(ids)}." for text, ids in remarks.items()]
