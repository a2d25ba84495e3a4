"""The record of a campaign's runs. docs/sampling.md describes how it is stored."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.encodings import OneHot
from icflib.model.ranges import Categories
from icflib.model.space import Constraint, Space

PENDING, DONE, FAILED, WITHDRAWN = "pending", "done", "failed", "withdrawn"
MISSHAPEN, OUTSIDE = "misshapen", "outside"  # never stored: they depend on the other runs and the bounds

Outputs = dict[str, np.ndarray]  # of one run
Shapes = dict[str, tuple[int, ...]]


def shapes_of(outputs: Outputs) -> Shapes:
    return {name: values.shape for name, values in outputs.items()}


def fits(outputs: Outputs, shapes: Shapes) -> bool:
    return shapes.items() <= shapes_of(outputs).items()


class Points(dict[str, np.ndarray]):
    """Inputs by name, with the `ids` by which `tell` finds their runs."""

    def __init__(self, inputs: Mapping[str, np.ndarray], ids: Iterable[int]) -> None:
        super().__init__(inputs)
        self.ids = np.array(list(ids), int)


@dataclass
class Ledger:
    """The whole of a campaign. These fields are the stored format: add to them, but never change one."""

    bounds: dict[str, list[Any]]
    log: list[str]
    log_outputs: list[str]
    seed: int
    constrained: bool
    inputs: np.ndarray  # (runs, inputs), in physical units; a category is its place in `labels`
    status: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why a run failed or was withdrawn
    results: list[Outputs] = field(default_factory=list)  # whatever each run gave; never changed in place
    ids: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # times that a process died with this run under way
    units: dict[str, str] = field(default_factory=dict)
    axes: dict[str, Any] = field(default_factory=dict)
    whole: list[str] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)  # all that each category has ever had
    last_id: int = 0
    asked: int = 0  # points handed out since the bounds were set
    simulator: dict[str, Any] = field(default_factory=dict)  # its fingerprint

    def space(self, constraint: Constraint | None = None) -> Space:
        ranges = Space(self.bounds, self.log, whole=self.whole).ranges
        ranges |= {n: Categories(OneHot(n, labels), self.bounds[n]) for n, labels in self.labels.items()}
        return Space.from_ranges(ranges, constraint)

    def set_bounds(self, space: Space) -> None:
        self.bounds, self.asked = {name: space.bounds[name] for name in self.bounds or space.bounds}, 0
        for name in space.encodings:
            self.labels[name] = list(dict.fromkeys([*self.labels.get(name, []), *space.bounds[name]]))

    def shapes(self) -> Shapes:
        """The outputs that most finished runs gave. A tie goes to the larger, as a run may end early."""
        finished = (shapes_of(y) for y, status in zip(self.results, self.status) if status == DONE)
        counts, first = Counter[frozenset](), dict[frozenset, Shapes]()
        for shapes in finished:
            counts[key := frozenset(shapes.items())] += 1
            first.setdefault(key, shapes)
        best = max(counts, key=lambda key: (counts[key], sum(math.prod(s) for _, s in key)), default=None)
        return {} if best is None else first[best]

    def states(self) -> np.ndarray:
        """Each run's status, or MISSHAPEN or OUTSIDE for one that cannot be used as things stand."""
        shapes, outside = self.shapes(), self.space().outside(self.inputs).any(axis=1)
        states = [
            OUTSIDE if beyond else MISSHAPEN if status == DONE and not fits(outputs, shapes) else status
            for status, outputs, beyond in zip(self.status, self.results, outside)
        ]
        return np.array(states, dtype=object)

    def rows(self, *states: str) -> np.ndarray:
        return np.flatnonzero([state in states for state in self.states()])

    def points(self, rows: np.ndarray) -> Points:
        return Points(self.space().named(self.inputs[rows]), (self.ids[row] for row in rows))

    def data(self) -> Dataset:
        """The runs that can be learned from, named by their ids."""
        rows, shapes = self.rows(DONE), self.shapes()
        outputs = {
            name: np.array([self.results[row][name] for row in rows], float).reshape(len(rows), *shape)
            for name, shape in shapes.items()
        }
        axes = {name: axes for name, axes in self.axes.items() if spans(axes, shapes.get(name, ()))}
        names = [f"run {self.ids[row]}" for row in rows]
        return Dataset(dict(self.points(rows)), outputs, names=names, units=dict(self.units), axes=axes)

    def failures(self) -> dict[int, str]:
        """By row, why each run that has ended cannot be used."""
        usual = self.shapes()
        return {
            row: self.reasons[row]
            or f"its outputs have the shapes {shapes_of(self.results[row])}, but most runs' have {usual}"
            for row in self.rows(FAILED, MISSHAPEN, WITHDRAWN).tolist()
        }

    def add(self, x: np.ndarray) -> np.ndarray:
        """Append pending runs, and return their rows."""
        first, self.inputs = len(self.ids), np.concatenate([self.inputs, x])
        self.ids += range(self.last_id + 1, self.last_id + 1 + len(x))
        self.status += [PENDING] * len(x)
        self.reasons += [""] * len(x)
        self.results += [{}] * len(x)
        self.starts += [0] * len(x)
        self.last_id += len(x)
        return np.arange(first, len(self.ids))

    def mark(self, row: int, status: str, reason: str = "", outputs: Outputs | None = None) -> None:
        """Set a run's status. It keeps its values unless there are new ones."""
        self.status[row], self.reasons[row], self.starts[row] = status, reason, 0
        self.results[row] = outputs or self.results[row]

    def remove(self, rows: Iterable[int]) -> None:
        for row in sorted(gone := set(rows), reverse=True):
            del self.status[row], self.reasons[row], self.results[row], self.ids[row], self.starts[row]
        self.inputs = np.delete(self.inputs, list(gone), axis=0)

    def copy(self) -> Ledger:
        """A copy to change, which shares the results' arrays."""
        return replace(self, **{name: copy.copy(value) for name, value in vars(self).items()})

    def state(self) -> dict[str, Any]:
        """A tree for `files`. Results of the usual shapes are stacked, with NaN for a run that has none."""
        tree, shapes = dict(vars(self)), self.shapes()
        outputs = {name: np.full((len(self.ids), *shape), np.nan) for name, shape in shapes.items()}
        others = {}
        for row, result in enumerate(tree.pop("results")):
            if shapes_of(result) == shapes:
                for name, values in result.items():
                    outputs[name][row] = values
            elif result:
                others[str(self.ids[row])] = result
        return {**tree, "outputs": outputs, "other_outputs": others}

    @classmethod
    def from_state(cls, tree: Mapping[str, Any]) -> Ledger:
        """Version 1 files have no ids, so their runs are numbered in order."""
        count = len(tree["status"])
        tree = {"ids": list(range(1, count + 1)), "starts": [0] * count, "last_id": count, **tree}
        outputs, others, results = tree.pop("outputs"), tree.pop("other_outputs", {}), []
        for row, number in enumerate(tree["ids"]):
            usual = {name: values[row, ...] for name, values in outputs.items()}
            given = any(not np.isnan(values).all() for values in usual.values())
            results.append(usual if given else others.get(str(number), {}))
        return cls(**tree, results=results)


def spans(axes: list[np.ndarray], shape: tuple[int, ...]) -> bool:
    """Whether these are the axes of an output of this shape."""
    return tuple(map(len, axes)) == shape[-2:]
