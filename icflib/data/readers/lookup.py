"""Find each quantity in a main file or the side file of arrays, row for row."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from icflib.data.readers.arrays import Arrays
from icflib.data.readers.source import BAR_WORDS, Column, Source, some
from icflib.data.stored import Stored
from icflib.errors import InputError

if TYPE_CHECKING:
    from icflib.data.readers.options import Options, Place

NAME_COLUMNS = ("shot", "shot name", "shot id", "shot number", "name", "names", "id", "run", "run id")
BAR_FORMS = ("{name} {word}", "{word} {name}", "{name} ({word})", "{name} {word} %", "{name} % {word}")


def _arrange(values: np.ndarray, place: Place, where: str) -> np.ndarray:
    """Take a column of an array, reshape its rows and move their channels first, as `place` asks."""
    if isinstance(values, Stored) and place.model_dump(exclude_defaults=True).keys() == {"dataset"}:
        return values
    values, shape = np.asarray(values), values.shape
    try:
        if place.column is not None:
            values = values[:, place.column]
        if place.shape:
            values = values.reshape(len(values), *place.shape)
        if place.channels == "last":
            values = values.transpose(0, 3, 1, 2)
        return values[:, 0] if values.shape[1:] == (1,) else values.reshape(len(values), *values.shape[1:])
    except (IndexError, ValueError, TypeError):
        asked = place.model_dump(exclude_defaults=True)
        raise InputError(f"{where} has shape {shape}, which does not give rows as {asked}.") from None


class Lookup:
    """The open files. Rows have `names`, if any; those of shots, and beside a side file, must differ."""

    def __init__(self, source: Source, side: Arrays | None, options: Options, shots: bool) -> None:
        self.source, self.side, self.options = source, side, options
        self.path, self.notes = source.path, source.notes
        self.sources = [source] if side is None else [source, side]
        self.unique = shots or side is not None
        self.names = self._names(source)
        self.length = len(self.names or ())

    def _given_names(self, source: Source) -> list[str]:
        option = self.options.names
        if option is False:
            return []
        if isinstance(source, Arrays) and source.saved is not None:
            return list(source.saved.names or ())
        if option and source is self.source:
            return source.text(source.need(option))
        taken = {label for name in source.wanted for label in source.matches(name)}
        for name in (option or "shot", *NAME_COLUMNS):
            if labels := [label for label in source.matches(name) if label not in taken]:
                source.used.add(labels[0])
                return source.text(labels[0])
        return []

    def _names(self, source: Source) -> list[str] | None:
        names = [name or source.place(row) for row, name in enumerate(self._given_names(source))]
        twice = [name for name, count in Counter(names).items() if count > 1]
        if twice and self.unique:
            places = some([source.place(row) for row, name in enumerate(names) if name == twice[0]])
            raise InputError(
                f"{source.path}: {twice[0]!r} names more than one row ({places}). Give each "
                "its own name, or set `names` to another column or to false."
            )
        return names or None

    def fetch(self, place: Place) -> Column | None:
        """The numbers at `place` in the main file or the side file, one entry a row of the main file."""
        for source in self.sources:
            where = f"{source.path}: {place.dataset!r}"
            if source is self.side and (column := self._stack_shots(self.side, place.dataset)):
                values = _arrange(column.values, place, where)
            elif label := source.find(place.dataset):
                column = source.column(label, place.dataset)
                values = _arrange(column.values, place, where)
                values = self._align(source, values, where) if source is self.side else values
            else:
                continue
            self.length = self.length or len(values)
            if len(values) != self.length or not self.length:
                raise InputError(f"{where} has {len(values)} rows, not {self.length or 'one or more'}.")
            if markers := [x for x in self.options.missing if not isinstance(x, str)]:
                values = np.where(np.isin(values, markers), np.nan, values)
            shared = place.column is not None  # an array's unit is not that of each of its columns
            return Column(values, "" if shared else column.unit, column.bars, column.percent)
        return None

    def _stack_shots(self, source: Arrays, name: str) -> Column | None:
        """Gather arrays that are stored one a shot, as `N1/image` or `image/N1`."""
        for pattern in [name] if "{name}" in name else ["{name}/" + name, name + "/{name}"]:
            if labels := source.by_shot(pattern, self.names or ()):
                source.used.update(labels.values())
                columns = [source.column(label, name) for label in labels.values()]
                if len(kinds := {f"{c.values.shape} {c.unit}".strip() for c in columns}) > 1:
                    raise InputError(
                        f"{source.path}: {name!r} comes as {some(sorted(kinds))}. Make them alike."
                    )
                values = np.stack([column.values for column in columns])
                return Column(self._by_name(values, list(labels), source), columns[0].unit)
        return None

    def _align(self, side: Source, values: np.ndarray, where: str) -> np.ndarray:
        """Put a side file's rows in the order of the main file's."""
        if self.names is None or self.options.arrays_in_order:
            self.notes.append(f"Rows of {side.path.name} are matched by their order.")
            return values
        theirs = self._names(side)
        if theirs is None or len(theirs) != len(values):
            raise InputError(
                f"{where} needs an array `shot` with a name for each of its {len(values)} rows. If the rows "
                f"are in the order of {self.path.name}, set `arrays_in_order: true`."
            )
        return self._by_name(values, theirs, side)

    def _by_name(self, values: np.ndarray, theirs: list[str], side: Source) -> np.ndarray:
        ours = self.names or []
        index = {name.casefold(): row for row, name in enumerate(theirs)}
        exact = {name: row for row, name in enumerate(theirs)}
        rows = np.array([exact.get(name, index.get(name.casefold(), -1)) for name in ours])
        if (rows < 0).all():
            raise InputError(f"{side.path} names {some(theirs, 5)}, but {self.path} names {some(ours, 5)}.")
        if lacking := [name for name, row in zip(ours, rows) if row < 0]:
            self.notes.append(f"{side.path.name} has no entry for {some(lacking)}.")
        values = values[rows]
        if lacking:
            values = np.asarray(values)
            values[rows < 0] = np.nan
        return values

    def bar_title(self, name: str, place: Place) -> str | None:
        """What the files call the error bar of `name`, if they hold one."""
        stems = (
            {name, place.dataset, *self.source.matches(place.dataset)[:1]} if place.column is None else {name}
        )
        forms = [f.format(name=stem, word=word) for stem in stems for word in BAR_WORDS for f in BAR_FORMS]
        found = {
            (source.path, source.matches(title)[0]): title
            for source in self.sources
            for title in source.among(forms)
        }
        if len(found) > 1:
            raise InputError(
                f"{self.path}: the error bar of {name!r} could be any of {some([x for _, x in found])}. "
                "Choose one under `errors`."
            )
        return next(iter(found.values()), None)

    def saved_axes(self, place: Place | None) -> list[np.ndarray]:
        """The axes that a file from `Dataset.save` holds for the output at `place`."""
        for source in self.sources:
            if place and isinstance(source, Arrays) and source.saved is not None:
                for label in source.matches(place.dataset):
                    return list(source.saved.axes.get(label, ()))
        return []

    def axis(self, entry: str | list[float]) -> np.ndarray:
        """Coordinates, given as numbers or by the name of an array."""
        if not isinstance(entry, str):
            return np.array(entry)
        source = next((source for source in self.sources if source.matches(entry)), self.sources[-1])
        return source.column(source.need(entry), entry).values.astype(float)
