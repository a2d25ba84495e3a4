"""The inputs that a campaign, an analysis or a design may choose, as a map from the unit cube."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import Dataset, is_number
from icflib.data.encodings import Encoding, OneHot, SignalBasis
from icflib.data.field import Field
from icflib.data.points import checked_points
from icflib.errors import InputError
from icflib.model.ranges import SAME as SAME
from icflib.model.ranges import Categories, Domain, Range, Signals

if TYPE_CHECKING:
    from icflib.data.scaling import Scaling
    from icflib.model.base import Model

MAX_INPUTS = 64
MAX_DRAWS = 2**20  # before a constraint is declared too tight

Constraint = Callable[[dict[str, Any]], Any]


def names(given: str | Sequence[str]) -> list[str]:
    """A list of names, from one or several."""
    return [given] if isinstance(given, str) else list(given)


class Space:
    """`bounds` gives each input's (low, high), or a category's labels, such as `["Be", "CH"]`.

    Inputs named in `log` are spread evenly in the logarithm, and those in `whole` are whole numbers.
    `constraint` takes one point, as a mapping, and says whether it is allowed.

    Points come in three forms: by name, as users see them; as a matrix `x` of floats, with a column for each
    number or category (its place among the labels) and L for a signal; and as points `unit` of the cube.
    """

    def __init__(
        self,
        bounds: Mapping[str, Any],
        log: Sequence[str] = (),
        constraint: Constraint | None = None,
        whole: Sequence[str] = (),
    ) -> None:
        if not isinstance(bounds, Mapping) or not 1 <= len(bounds) <= MAX_INPUTS:
            raise InputError(f"Give bounds for 1 to {MAX_INPUTS} inputs by name, such as {{'T': (1, 100)}}.")
        for option, given, hint in [("log", log, " Outputs go in `log_outputs`."), ("whole", whole, "")]:
            if unknown := [name for name in names(given) if name not in bounds]:
                raise InputError(f"`{option}` names {unknown[0]!r}, but the inputs are {list(bounds)}.{hint}")
        self._set(
            {n: _domain(n, b, n in names(log), n in names(whole)) for n, b in bounds.items()}, constraint
        )

    @classmethod
    def from_ranges(cls, ranges: Mapping[str, Domain], constraint: Constraint | None = None) -> Space:
        """From the classes of `icflib.model.ranges`, which may also fix an input."""
        space = cls.__new__(cls)
        space._set(ranges, constraint)
        return space

    @classmethod
    def of(
        cls, model: Model, bounds: Mapping[str, Any] | None = None, constraint: Constraint | None = None
    ) -> Space:
        """What was simulated, unless `bounds` narrows an input or fixes it.

        A number takes (low, high) or a value, a category some labels or one, and a signal one signal.
        """
        scaling = model.scaling
        ranges = {name: _simulated(scaling, name) for name in scaling.input_names}
        for name, given in (bounds or {}).items():
            if name not in ranges:
                raise InputError(f"The bounds name {name!r}, but the model's inputs are {list(ranges)}.")
            ranges[name] = _narrowed(scaling, name, ranges[name], given)
        return cls.from_ranges(ranges, constraint)

    def _set(self, ranges: Mapping[str, Domain], constraint: Constraint | None) -> None:
        if constraint is not None and not callable(constraint):
            raise InputError("A constraint is a function of one point, such as lambda p: p['a'] < p['b'].")
        self.ranges, self.constraint = dict(ranges), constraint
        self.coordinates, self.columns = (  # each input's part of `unit`, and of `x`
            dict(zip(ranges, (slice(*ends) for ends in pairwise(accumulate(lengths, initial=0)))))
            for lengths in ([own.size for own in ranges.values()], [own.width for own in ranges.values()])
        )
        self.numbers = {name: own for name, own in ranges.items() if isinstance(own, Range)}
        self.encodings: dict[str, Encoding] = {
            name: own.encoding for name, own in ranges.items() if not isinstance(own, Range)
        }
        self.free = [name for name, own in ranges.items() if own.size]
        self.log = [name for name, own in self.numbers.items() if own.log]
        self.whole = [name for name, own in self.numbers.items() if own.whole]
        self.bounds: dict[str, list[Any]] = {
            name: own.allowed if isinstance(own, Categories) else [own.low, own.high]
            for name, own in ranges.items()
            if not isinstance(own, Signals)
        }

    def __len__(self) -> int:
        """The number of the cube's coordinates."""
        return sum(own.size for own in self.ranges.values())

    def need_freedom(self) -> int:
        """The number of coordinates, which must not be zero."""
        if not self.free:
            raise InputError("The bounds fix every input; give at least one a range.")
        return len(self)

    def scaling(self, data: Dataset, log: Mapping[str, bool] | None = None) -> Scaling:
        """A scaling whose inputs span this space, with every label. Its outputs are fitted to `data`."""
        from icflib.data.scaling import Scaling  # late, as it loads torch

        fields = {name: Field.fit(name, np.array(own[:2]), own.log) for name, own in self.numbers.items()}
        return Scaling.fit(
            data, log, {name: self.encodings.get(name) or fields[name] for name in self.ranges}
        )

    def matrix(self, points: Any) -> np.ndarray:
        """`x`, from a mapping, DataFrame or Dataset. Numbers may lie beyond their bounds."""
        checked = checked_points(points, list(self.ranges), self.encodings)
        places = {n: own.index(checked[n]) for n, own in self.encodings.items() if isinstance(own, OneHot)}
        return np.column_stack(list((checked | places).values())).astype(float)

    def named(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs of `x` by name."""
        return {name: own.values(x[:, self.columns[name]]) for name, own in self.ranges.items()}

    def points(self, x: np.ndarray) -> list[dict[str, Any]]:
        """Each row by name, as plain numbers and text. A signal is an array."""
        columns = [values if values.ndim > 1 else values.tolist() for values in self.named(x).values()]
        return [dict(zip(self.ranges, row)) for row in zip(*columns)]

    def point(self, row: np.ndarray) -> dict[str, Any]:
        return self.points(row[None])[0]

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([own.to_unit(x[:, self.columns[name]]) for name, own in self.ranges.items()])

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        unit = np.broadcast_to(unit, (len(unit), len(self)))
        parts = [own.from_unit(unit[:, self.coordinates[name]]) for name, own in self.ranges.items()]
        return np.hstack([np.zeros((len(unit), 0)), *parts])

    def at(self, unit: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs by name at these points of the cube, ready for a model's `predict`."""
        return self.named(self.from_unit(unit))

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Which entries of `x` lie beyond their bounds by more than rounding."""
        return np.hstack([own.outside(x[:, self.columns[name]]) for name, own in self.ranges.items()])

    def allows(self, x: np.ndarray) -> np.ndarray:
        """Which rows are inside the bounds and meet the constraint."""
        allowed = np.asarray(~self.outside(x).any(axis=1))
        if self.constraint is not None:
            allowed[allowed] = [_meets(self.constraint, point) for point in self.points(x[allowed])]
        return allowed

    def allows_unit(self, unit: np.ndarray) -> np.ndarray:
        """Which points of the cube meet the constraint."""
        return np.ones(len(unit), bool) if self.constraint is None else self.allows(self.from_unit(unit))

    def sobol(self, count: int, seed: Any) -> np.ndarray:
        """`x` at the first `count` allowed points of a scrambled Sobol sequence; fewer if few are allowed."""
        from scipy.stats import qmc

        engine = qmc.Sobol(len(self), rng=np.random.default_rng(seed))
        return self.from_unit(self.allowed_draws(count, engine.random, min(count, 100)))

    def random(self, count: int, seed: Any) -> np.ndarray:
        """`x` at `count` independent allowed points; fewer if the constraint is tight."""
        return self.from_unit(self.draw(count, np.random.default_rng(seed), min(count, 100)))

    def draw(self, count: int, rng: np.random.Generator, least: int | None = None) -> np.ndarray:
        """`count` independent allowed points of the cube, or no fewer than `least`."""
        return self.allowed_draws(
            count, lambda n: rng.random((n, len(self))), count if least is None else least
        )

    def allowed_draws(self, count: int, draw: Callable[[int], np.ndarray], least: int) -> np.ndarray:
        """Of the points of the cube that `draw(n)` gives, the first `count` allowed; at least `least`."""
        kept, found, drawn = [np.zeros((0, len(self)))], 0, 0
        while found < count and (drawn < MAX_DRAWS or self.constraint is None):
            unit = draw(1024)
            kept.append(unit[self.allows_unit(unit)])
            found, drawn = found + len(kept[-1]), drawn + len(unit)
            if found + 10 < least * drawn / MAX_DRAWS / 2:  # hopeless
                break
        if found < least:
            raise InputError(
                f"The constraint allows {found} of {drawn:,} points within the bounds. "
                "Narrow the bounds, or choose inputs in which the allowed region is larger."
            )
        return np.concatenate(kept)[:count]


def ascending(chains: Sequence[Sequence[str]], inputs: Sequence[str]) -> Constraint | None:
    """The constraint that the inputs in each chain rise from one to the next: `[["a", "b"]]` is a < b."""
    if unknown := [name for chain in chains for name in chain if name not in inputs]:
        raise InputError(f"The order names {unknown[0]!r}, but the inputs are {list(inputs)}.")
    pairs = [pair for chain in chains for pair in pairwise(chain)]
    return (lambda point: all(point[a] < point[b] for a, b in pairs)) if pairs else None


def _meets(constraint: Constraint, point: dict[str, Any]) -> bool:
    verdict = constraint(point)
    if not isinstance(verdict, bool | np.bool_):
        raise InputError(f"The constraint must return True or False, but gave {verdict!r} at {point}.")
    return bool(verdict)


def _domain(name: str, given: Any, log: bool, whole: bool) -> Domain:
    """One input of a space that the user declares."""
    if not isinstance(name, str):
        raise InputError(f"The input name {name!r} is not text; put it in quotes.")
    if isinstance(given, range):
        if given.step != 1:
            raise InputError(f"The bounds of {name!r} are {given}; whole numbers go in steps of 1.")
        given, whole = (given.start, given.stop - 1), True
    entries = list(given) if np.iterable(given) and not isinstance(given, str) else []
    text = bool(entries) and all(isinstance(entry, str) for entry in entries)
    # YAML hands over 1e-3 as text, but never 6061 unless it was put in quotes.
    if not text or all(map(is_number, entries)) and not all(map(str.isdigit, entries)):
        return Range.checked(name, given, log, whole, may_fix=False)
    labels = [str(entry).strip() for entry in entries]
    if len(set(labels) - {""}) != len(labels) or len(labels) < 2:
        raise InputError(f"The categories of {name!r} must be two or more different labels; got {given}.")
    if log or whole:
        raise InputError(f"{name!r} is a category, so take it out of `{'log' if log else 'whole'}`.")
    OneHot.fit(name, np.array(labels))  # refuses too many
    return Categories(OneHot(name, labels), labels)


def _simulated(scaling: Scaling, name: str) -> Domain:
    own = scaling.encodings.get(name)
    if isinstance(own, OneHot):
        return Categories(own, own.labels)
    if isinstance(own, SignalBasis):
        return Signals(own, np.column_stack([scaling.simulated[column] for column in own.columns]))
    field = scaling.inputs[name]
    return Range(*field.ends, field.log)


def _narrowed(scaling: Scaling, name: str, simulated: Domain, given: Any) -> Domain:
    """A range beyond the simulations is an error, and a fixed value beyond them a warning."""
    if isinstance(simulated, Categories):
        places = np.unique(simulated.encoding.index(given))
        if not len(places):
            raise InputError(f"The bounds of {name!r} are empty; give some of {simulated.allowed}.")
        return Categories(simulated.encoding, [simulated.encoding.labels[place] for place in places])
    alone = scaling.without([other for other in scaling.input_names if other != name])
    own: Domain
    if isinstance(simulated, Signals):
        if len(signal := alone.checked({name: given})[name]) != 1:
            raise InputError(f"The bounds can fix {name!r} at one signal; got {len(signal)}.")
        own, fault = (
            Signals(simulated.encoding, simulated.simulated, signal[0]),
            "is unlike every simulated one",
        )
        beyond = name in alone.outside({name: signal})
    else:
        declared = _domain(name, given, simulated.log, False) if isinstance(given, range) else None
        own = declared if isinstance(declared, Range) else Range.checked(name, given, simulated.log)
        fault = f"is {given}, but was simulated from {simulated.low:.4g} to {simulated.high:.4g}"
        beyond = name in alone.outside({name: own[:2]})
    if beyond and own.size:
        raise InputError(f"{name!r} {fault}. Narrow its bounds, or check their unit.")
    if beyond:
        warnings.warn(f"{name!r} {fault}. The model is extrapolating.", stacklevel=4)
    return own
