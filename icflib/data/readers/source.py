"""What every kind of file has in common: labelled columns that are found by name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.readers import bars
from icflib.data.units import convert
from icflib.errors import InputError, some

NAME_COLUMNS = ("shot", "shot name", "shot id", "shot number", "name", "names", "id", "run", "run id")
_UNIT = re.compile(
    r"(.+?)\s*(?:[(\[（](.*)[)\]）]| / (.+)|[/ ]([x×]? ?(?:10[\^⁰¹²³⁴⁵⁶⁷⁸⁹⁻]|1[eE])[^(\[]*))", re.DOTALL
)
_NUMBERED = re.compile(
    r"(.*?)[\s_@=(\[]*((?:(?<![^\W_])-)?\d*\.?\d+(?:[eE][+-]?\d+)?)[\s_]*([^\d()]*?)[)\]]?"
)


@lru_cache(maxsize=2**16)
def key(name: str) -> str:
    """A name without its case, spaces, underscores and inner hyphens."""
    return re.sub(r"[\s_\u200b\ufeff]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=2**16)
def split_unit(label: str) -> tuple[str, str]:
    """Split `bang time (ns)`, `bang time [ns]`, `bang time / ns` or `yield ×10^13` into name and unit."""
    if not (match := _UNIT.fullmatch(label)):
        return label, ""
    unit = (match[2] or match[3] or match[4] or "").strip()
    return (label, "") if bars.is_heading(unit) else (match[1], unit)


def numbered(label: str) -> tuple[str, float, str] | None:
    """One column of a signal, such as `s_3`, `s 400 nm` or `s3 (V)`: its name, coordinate and their unit.

    A heading that is only a number has the name `*`.
    """
    plain, unit = split_unit(label)
    for text in [plain] if re.match(r"\W?(10\^|1e)", unit) else [label, plain]:
        if match := _NUMBERED.fullmatch(text):
            name, after = match[1] or "*", match[3]
            return (
                (f"{name} {after}", float(match[2]), "")
                if bars.is_heading(after)
                else (name, float(match[2]), after)
            )
    return None


@dataclass
class Column:
    """One quantity as a file gives it."""

    values: Any  # an array, or a `Stored`
    unit: str = ""
    bars: np.ndarray | None = None
    percent: np.ndarray | bool = False  # which values were written as percentages
    axes: Sequence[Column | None] = ()  # the coordinates of the last dimensions, where the file has them
    dimensions: Sequence[str] = ()  # the name of each dimension, likewise
    tabular: bool = False  # whether the last dimension counts the columns of a table
    is_curve: bool = False  # whether it is a whole table of two columns, the first of which is its axis
    empty: np.ndarray | None = None  # which of a table's cells hold nothing at all
    ragged: bool = False  # whether shorter rows were filled up with NaN


def stacked(columns: Sequence[Column], where: str, axis: int = 0) -> Column:
    """Columns as one, along a new first or last axis, in the first's unit. Signals may differ in length."""
    first, shapes = columns[0], {column.values.shape for column in columns}
    if len(shapes) > 1 and (axis or any(len(shape) != 1 for shape in shapes)):
        raise InputError(f"{where} comes in the shapes {some(sorted(shapes))}. Make them alike.")

    def stack(parts: Sequence[Any], fill: Any = np.nan) -> np.ndarray:
        parts = [np.broadcast_to(fill if x is None else x, c.values.shape) for x, c in zip(parts, columns)]
        if len(shapes) > 1:
            parts = [np.pad(x, (0, max(shapes)[0] - len(x)), constant_values=fill) for x in parts]
        return np.stack(parts, axis)

    unit = next((column.unit for column in columns if column.unit), "")
    values, errors = zip(*(convert(np.asarray(c.values), c.bars, c.unit, unit, where) for c in columns))
    found = Column(stack(values), unit, tabular=first.tabular or bool(axis), ragged=len(shapes) > 1)
    found.is_curve = first.is_curve
    if any(own is not None for own in errors):
        found.bars = stack(errors)
    if any(np.any(column.percent) for column in columns):
        found.percent = stack([column.percent for column in columns], False)
    if axis and all(column.empty is not None for column in columns):
        found.empty = np.asarray(stack([column.empty for column in columns]).all(axis))
    for own in zip(*(column.axes for column in columns)) if not axis else ():
        found.axes = [*found.axes, stacked(own, f"{where}, its axis,") if all(own) else None]
    return found


class Source:
    """A file's labelled columns. `wanted` holds the names that will be asked for."""

    def __init__(self, path: Path, labels: Sequence[str], wanted: Collection[str]) -> None:
        self.path, self.labels, self.wanted = path, list(labels), set(wanted)
        self.used: set[str] = set()
        self.notes: list[str] = []

    def column(self, label: str) -> Column:
        """The numbers under `label`."""
        raise NotImplementedError

    def text(self, label: str) -> list[str]:
        """The text under `label`."""
        raise NotImplementedError

    def size(self, label: str) -> int:
        """How many values there are under `label`."""
        return len(self.text(label))

    def holds_words(self, label: str) -> bool:
        """Whether `label` holds words, and nothing that might be a number."""
        raise NotImplementedError

    def whole(self, named: bool) -> Column | None:
        """All the numbers as one matrix, for a name that is the file's. `named` says `rename` gave it."""
        return None

    def place(self, row: int) -> str:
        """Where a row is in the file."""
        return f"row {row + 1}"

    def parts(self, label: str) -> list[str]:
        """A label as a path within the file."""
        return [label]

    def spellings(self, label: str) -> list[str]:
        """The names that a label answers to: its path, from the file's name on, and every end of that."""
        parts = [self.path.stem, *self.parts(label)]
        paths = ["/".join(parts[start:]) for start in range(len(parts))]
        return [*paths, *(path.removesuffix(parts[-1]) + split_unit(parts[-1])[0] for path in paths)]

    @cached_property
    def _labels_by_key(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for label in self.labels:
            for spelling in set(map(key, self.spellings(label))):
                index[spelling].append(label)
        return index

    @cached_property
    def _wanted_by_label(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.wanted:
            for label in self._labels_by_key.get(key(name), ()):
                index[label].append(name)
        return index

    def _distance(self, label: str, name: str) -> int:
        """0 for the label itself, 1 for a spelling of it, and 2 or 3 for those in another case or spacing."""
        return [label == name, name in self.spellings(label), key(label) == key(name), True].index(True)

    def matches(self, name: str) -> list[str]:
        """The labels closest to `name`, among those that are no closer to another wanted name."""
        found = {}
        for label in self._labels_by_key.get(key(name), ()):
            rivals = {x: self._distance(label, x) for x in self._wanted_by_label.get(label, ()) if x != name}
            distance = self._distance(label, name)
            if twins := [x for x in rivals if rivals[x] == distance and key(x) == key(name)]:
                raise InputError(f"{self.path}: {label!r} could be {name!r} or {twins[0]!r}. Use `rename`.")
            if distance <= min(rivals.values(), default=3):
                found[label] = distance
        least = min(found.values(), default=0)
        return [label for label in self._labels_by_key.get(key(name), ()) if found.get(label) == least]

    def find(self, name: str) -> str | None:
        """The one label that `name` stands for, if any."""
        found = self.matches(name)
        if len(found) > 1:
            raise InputError(f"{self.path}: {name!r} could be any of {some(found)}. Give each its own name.")
        self.used.update(found)
        return found[0] if found else None

    @cached_property
    def families(self) -> dict[str, list[tuple[float, str, str]]]:
        """For each name that several numbered labels share: their coordinates, its unit and the labels."""
        found = defaultdict(list)
        for label in self.labels:
            if len(parts := self.parts(label)) <= 2 and (own := numbered(parts[-1])):
                found[key(own[0])].append((own[1], own[2], label))
        return {name: sorted(members) for name, members in found.items() if len(members) > 1}

    def unused(self) -> list[str]:
        """The labels that nothing has asked for."""
        return [
            label for label in self.labels if label and label not in self.used and label not in self.wanted
        ]

    def near(self, name: str) -> list[str]:
        """Unused labels that may be `name` misspelt or extended."""
        ours = key(name)
        word = re.compile(rf"{re.escape(name)}(?![^\W_])")

        def close(label: str) -> bool:
            last = self.parts(label)[-1]
            extends = len(ours) > 2 and ours in key(label) or bool(word.match(last))
            alike = (difflib.SequenceMatcher(None, ours, key(x)).ratio() for x in (last, split_unit(last)[0]))
            return extends or max(alike) >= 0.8

        return [label for label in self.unused()[:2000] if close(label)]

    def absent(self, name: str, otherwise: str = "") -> InputError:
        """The error for a name that the file lacks."""
        near = " or ".join(map(repr, self.near(name)[:3]))
        hint = f"Is it {near}?" if near else f"It has: {some([x for x in self.labels if x]) or 'nothing'}."
        otherwise += " (to '*' for the columns that are headed by numbers)" * ("*" in self.families)
        fix = f"Correct the name, or map it with `rename`{otherwise}."
        return InputError(f"{self.path} has nothing named {name!r}. {hint} {fix}")
