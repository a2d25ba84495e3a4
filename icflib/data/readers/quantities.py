"""Read named quantities for every row of a file, in the units and on the axes that are asked for."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data import conversion, placeholders, resampling, units
from icflib.data.dataset import Dataset, is_category
from icflib.data.readers import cells
from icflib.data.readers.bars import is_heading
from icflib.data.readers.error_bars import error_bars
from icflib.data.readers.formats import Folder, open_source
from icflib.data.readers.lookup import Lookup
from icflib.data.readers.source import Column, Source, key
from icflib.data.readers.table import Table
from icflib.data.stored import row_summary
from icflib.errors import InputError, some

if TYPE_CHECKING:
    from icflib.data.readers.options import Options
    from icflib.data.scaling import Scaling


@dataclass
class Expected:
    """What is known of the quantities before a file is read. A name that is left out may be anything."""

    units: Mapping[str, str] = field(default_factory=dict)  # "" for a quantity that is known to have none
    axes: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each category
    steady: Mapping[str, np.ndarray] = field(default_factory=dict)  # see `conformed`
    like: Dataset | Scaling | None = None

    @classmethod
    def of(cls, like: Dataset | Scaling) -> Expected:
        """From the simulations, or from the scaling of a model of them."""
        if isinstance(like, Dataset):
            shapes = {name: values.shape[1:] for name, values in (like.inputs | like.outputs).items()}
            levels = {name: np.unique(x).tolist() for name, x in like.inputs.items() if is_category(x)}
            signals = {name: x for name, x in like.inputs.items() if x.ndim > 1}
            steady = {name: np.where(np.ptp(x, axis=0) == 0, x[0], np.nan) for name, x in signals.items()}
        else:
            levels = {name: own.labels for name, own in like.encodings.items() if hasattr(own, "labels")}
            steady = {name: own.steady for name, own in like.encodings.items() if hasattr(own, "steady")}
            shapes = {name: np.shape(steady.get(name, 0)) for name in like.input_names}
            shapes |= {name: like.fields[name].shape for name in like.outputs}
        known = dict.fromkeys([*shapes, *(f"{name} axes" for name in like.axes)], "") | like.units
        return cls(known, like.axes, shapes, levels, steady, like)


@dataclass
class Rows:
    """Every row of a file. `values` has NaN, or "" in a category, where a value is missing."""

    values: dict[str, Any]
    errors: dict[str, np.ndarray]
    units: dict[str, str]
    axes: dict[str, Sequence[np.ndarray]]
    empty: dict[str, np.ndarray]  # the rows in which a table has an empty cell, not even "nan"
    names: list[str] | None
    place: Callable[[int], str]  # where a row is in the file
    notes: list[str]
    text: dict[str, list[str]] = field(default_factory=dict)
    declared: list[str] = field(default_factory=list)  # the names with a unit both here and in `Expected`


def open_files(path: Path, names: Collection[str], options: Options, every_row: bool = False) -> list[Source]:
    """The main file, then those under `arrays`."""
    places = [place for name in names if (place := options.place(name))]
    axes = [x for own in options.axes.values() for x in ([own] if isinstance(own, str) else own)]
    wanted = {x for place in places for x in place.datasets} | {x for x in axes if isinstance(x, str)}
    paths = [path, *(own.expanduser() for own in options.arrays)]
    return [
        open_source(own, wanted, every_row=every_row, **options.for_table(own, index == 0))
        for index, own in enumerate(paths)
    ]


class Quantities:
    """The `columns` of those of the `inputs` and `outputs` that the files have."""

    def __init__(
        self,
        sources: list[Source],
        inputs: Sequence[str],
        outputs: Sequence[str],
        options: Options,
        expected: Expected,
    ) -> None:
        if twice := [name for name, count in Counter([*inputs, *outputs]).items() if count > 1]:
            raise InputError(f"{sources[0].path}: {twice[0]!r} is listed twice among `inputs` and `outputs`.")
        self.files = Lookup(sources, options, inputs, outputs, shots=isinstance(expected.like, Dataset))
        self.inputs, self.options, self.expected = inputs, options, expected
        self.path, self.notes = self.files.path, self.files.notes
        fetched = {name: self._fetch(name) for name in [*inputs, *outputs]}
        if (
            len(lacking := [name for name, own in fetched.items() if not own and name not in options.rename])
            == 1
        ):
            fetched[lacking[0]] = self._fetch_unnamed(lacking[0])
        self.columns = {name: column for name, column in fetched.items() if column}

    def _where(self, name: str) -> str:
        return f"{self.path}: {name!r}"

    def _fetch(self, name: str) -> Column | None:
        known = name not in self.inputs or name in self.expected.shapes
        as_text = (
            name in self.expected.levels or name in self.options.categories or (False if known else None)
        )
        if (place := self.options.place(name)) is None or (
            column := self.files.fetch(place, name, as_text)
        ) is None:
            return None
        if is_category(column.values):
            return Column(self._category(name, column.values))
        label = self.files.labels.get(place.datasets[0], "")
        if name in self.options.rename and label == place.dataset:
            column.unit = self._unit_in(label, column.unit, name)
        column.unit = self.options.units.get(name, column.unit)
        if np.any(column.percent) and column.unit not in units.PERCENT:
            as_written = not column.unit and self.expected.units.get(name) in units.PERCENT
            divisor = np.where(column.percent, 1 if as_written else 100, 1)
            column.values, column.bars = (
                column.values / divisor,
                None if column.bars is None else column.bars / divisor,
            )
        return column

    def _unit_in(self, label: str, unit: str, name: str) -> str:
        """The unit of a column that `rename` spells out in full, such as `BT (ps) corrected`.

        Brackets that hold no unit only tell columns apart, unless a unit is expected: it may be misspelt.
        """
        given = [unit, *re.findall(r"[(\[]([^()\[\]]+)[)\]]", label)]
        known = (x for x in given if x and not is_heading(x) and not x.isdigit() and units.is_unit(x))
        return next(known, unit if self.expected.units.get(name) else "")

    def _fetch_unnamed(self, name: str) -> Column | None:
        """The one missing quantity, from `arrays` that are just one stack, or a file for each run."""
        for side in self.files.sources[1:]:
            single = not isinstance(side, Table | Folder) and side.labels == [side.path.stem]
            each = isinstance(side, Folder) and set(side.labels) & set(self.files.names or ())
            if not side.used and name not in self.inputs and (single or each):
                self.options.rename[name] = side.path.stem if single else "{name}"
                self.notes.append(f"Took {side.path.name} for {name!r}, which nothing is named.")
                return self._fetch(name)
        return None

    def _category(self, name: str, values: np.ndarray) -> np.ndarray:
        """The labels, with "" for a missing one, spelt as in the simulations."""
        if name not in self.inputs or values.ndim != 1:
            raise InputError(
                f"{self._where(name)} cannot be a category, which is an input with one label a run."
            )
        distinct, first, where = np.unique(values, return_index=True, return_inverse=True)
        levels = self.expected.levels.get(name)
        labels: list[str] = []
        for label, row in zip(distinct.tolist(), first.tolist()):
            label = unicodedata.normalize("NFC", label)
            alike = [x for x in levels or labels if key(x).rstrip(".") == key(label).rstrip(".")]
            place = f"{self.path}, {self.files.place(row)}: {name!r} is {label!r}"
            if cells.is_no_label(label) and label not in (levels or ()):
                label = ""
            elif label in cells.DITTO:
                raise InputError(f"{place}, a ditto mark. Write the value out.")
            elif levels and label not in levels:
                if len(alike) != 1:
                    raise InputError(f"{place}, which no simulation has. They have: {some(levels)}.")
                label = alike[0]
            elif not levels and alike and label not in alike and name not in self.options.categories:
                raise InputError(
                    f"{place}, and elsewhere {alike[0]!r}. Spell them alike or, if they differ, "
                    "list it under `categories`."
                )
            labels.append(label)
        if not levels:
            self.notes.append(f"Read {name!r} as a category: {some(sorted(set(labels) - {''}))}.")
        return np.array(labels, dtype=str)[where]

    def rows(self, crashes: bool) -> Rows:
        """Finish the columns: placeholders, with the zeros of `crashes`; error bars; units; axes."""
        self._blank_placeholders(crashes)
        rows = Rows({}, {}, {}, {}, {}, self.files.names, self.files.place, self.notes)
        for name, column in self.columns.items():
            if column.unit not in ("", "-") and self.expected.units.get(name):
                rows.declared.append(name)
            if not is_category(column.values):
                self._convert(name, column)
                self._place_on_axes(name, column, rows)
            rows.values[name] = column.values
            rows.empty[name] = np.zeros(len(column.values), bool) if column.empty is None else column.empty
            rows.errors |= {} if column.bars is None else {name: column.bars}
            rows.units |= {name: column.unit} if column.unit else {}
        return rows

    def _target(self, name: str, unit: str) -> str:
        """The unit to convert to. Under `same_units`, a unit that the simulations lack is theirs."""
        target = self.expected.units.get(name, unit)
        same = {name, name.removesuffix(" axes")} & set(self.options.same_units)
        return unit if same and not target else target

    def _blank_placeholders(self, crashes: bool) -> None:
        """This comes before any conversion, which would disguise them."""
        values = {name: own.values for name, own in self.columns.items() if name not in self.options.genuine}
        simulated = None
        if self.expected.like is not None:
            simulated = {name: placeholders.simulated_range(self.expected.like, name) for name in values}
            for name, unit in ((name, self.columns[name].unit) for name in values):
                scale, offset = units.conversion(unit, self._target(name, unit), self._where(name))
                simulated[name] = (simulated[name] - offset) / scale
        found, notes = placeholders.cleaned(values, self.inputs, simulated, self.files.place, crashes)
        self.notes += notes
        for name, own in found.items():
            self.columns[name].values = own

    def _convert(self, name: str, column: Column) -> None:
        target, place = self._target(name, column.unit), self.options.place(name)
        column.unit = target if column.unit in ("", "-") else column.unit
        if name not in self.inputs and place:
            column.bars = error_bars(self.files, name, place, column)
        elif column.bars is not None:
            column.bars = None
            self.notes.append(f"The error bars of the input {name!r} are not used.")
        if column.unit != target:
            self.notes.append(f"Converted {name!r} from {column.unit} to {target or 'plain numbers'}.")
        column.values, column.bars = units.convert(
            column.values, column.bars, column.unit, target, self._where(name)
        )
        column.unit = self.expected.units.get(name, target)

    def _own_axes(self, name: str, column: Column) -> tuple[list[np.ndarray], str]:
        """The axes that the option or the file gives, and their unit. A signal may have one for each row."""
        given, lengths = self.options.axes.get(name, []), column.values.shape[1:][-2:]
        axes = [self.files.axis(entry) for entry in ([given] if isinstance(given, str) else given)]
        if not axes and lengths and len(column.axes) >= len(lengths):
            stored = [
                axis for axis in column.axes[-len(lengths) :] if axis and axis.values.dtype.kind in "fiu"
            ]
            axes = stored if len(stored) == len(lengths) else []
        found = [np.asarray(axis.values, float) for axis in axes]
        for index, axis in enumerate(found):
            if axis.ndim == 2 and len(distinct := np.unique(axis[~np.isnan(axis).all(1)], axis=0)) == 1:
                found[index] = distinct[0]
        each = len(lengths) == 1 and [axis.shape for axis in found] == [column.values.shape]
        if (
            found
            and not each
            and (
                [x.shape for x in found] != [(n,) for n in lengths] or not np.isfinite(np.hstack(found)).all()
            )
        ):
            raise InputError(f"{self.path}: `axes` of {name!r} must be finite, with the lengths {lengths}.")
        if column.ragged and not each:
            raise InputError(
                f"{self._where(name)} differs in length from run to run. Name each run's axis under `axes`."
            )
        declared = [axis.unit for axis in axes]
        return found, self.options.units.get(f"{name} axes", ", ".join(dict.fromkeys(declared)))

    def _place_on_axes(self, name: str, column: Column, rows: Rows) -> None:
        (ours, unit), where = self._own_axes(name, column), self._where(name)
        theirs, target = self.expected.axes.get(name), self._target(f"{name} axes", unit)
        if ours and theirs and unit != target:
            ours = conversion.axes_in(ours, unit, target, where)
            self.notes += [f"Converted the axes of {name!r} from {unit} to {target}."] * bool(unit)
        if ours and ours[0].ndim > 1:
            theirs = theirs or [_widest(ours[0])]
            self._resample_each(name, column, ours[0], theirs)
        elif ours and theirs and (len(ours) != len(theirs) or not resampling.same_axes(ours, theirs)):
            column.values, column.bars = self._moved(name, column.values, column.bars, ours, theirs)
        if column.values.shape[1:] != (shape := self.expected.shapes.get(name, column.values.shape[1:])):
            raise InputError(
                f"{where} has shape {column.values.shape[1:]}, but {shape} in the simulations. "
                "Give its `axes` for both files, and it will be resampled."
            )
        if axes := theirs or ours * (name not in self.expected.shapes):
            rows.axes[name], target = axes, self.expected.units.get(f"{name} axes", target)
            rows.units |= {f"{name} axes": target} if target else {}

    def _moved(
        self, name: str, values: Any, bars: Any, old: resampling.Axes, new: resampling.Axes
    ) -> resampling.Resampled:
        steady = self.expected.steady.get(name, np.nan) if name in self.inputs else None
        values, bars, notes = conversion.moved(name, values, bars, old, new, self._where(name), steady)
        self.notes += notes
        return values, bars

    def _resample_each(self, name: str, column: Column, axes: np.ndarray, new: resampling.Axes) -> None:
        """Resample a signal whose rows have their own axes, filled up with NaN."""
        values, bars = np.full((2, len(axes), len(new[0])), np.nan)
        for row in np.flatnonzero((np.isfinite(axes) & ~np.isnan(column.values)).any(1)):
            own = np.s_[row : row + 1, np.isfinite(axes[row])]
            given = None if column.bars is None else column.bars[own]
            values[row], found = self._moved(name, column.values[own], given, [axes[own][0]], new)
            bars[row] = np.nan if found is None else found
        column.values, column.bars = values, None if column.bars is None else bars

    def notes_with_leftovers(self) -> list[str]:
        """The notes of every file, and what was not read from each."""
        notes = [note for source in self.files.sources for note in source.notes]
        for source in self.files.sources:
            runs = set(self.files.names or ()) if not isinstance(source, Table) else set()
            paths = (("*" if part in runs else part for part in source.parts(x)) for x in source.unused())
            if unused := list(dict.fromkeys(map("/".join, paths))):
                notes.append(f"Not read from {source.path.name}: {some(unused)}.")
        return list(dict.fromkeys(notes))


def _widest(axes: np.ndarray) -> np.ndarray:
    """The row that reaches furthest, and of those the one with most points."""
    own = (axis[np.isfinite(axis)] for axis in axes)
    return max(own, key=lambda axis: (np.ptp(axis) if len(axis) else 0, len(axis)))


def is_missing(values: Any) -> np.ndarray:
    """The rows in which an input is missing or infinite, wholly or in part."""
    return values == "" if is_category(values) else ~np.isfinite(row_summary(values)[2])


def refuse_rows(path: Path, rows: Rows, name: str, bad: np.ndarray) -> None:
    """Stop at the first row in which a needed value is missing or infinite."""
    if bad.any():
        raise InputError(
            f"{path}, {rows.place(int(bad.argmax()))}: {name!r} is missing, infinite or a placeholder. "
            "Fill it in, or remove the row."
        )
