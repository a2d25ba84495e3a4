"""Find each quantity in the main file or the files beside it, with one row for each run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.placeholders import blank
from icflib.data.readers import bars
from icflib.data.readers.formats import Folder
from icflib.data.readers.scans import Scan
from icflib.data.readers.source import NAME_COLUMNS, Column, Source, key, numbered, split_unit, stacked
from icflib.data.readers.table import Table
from icflib.data.stored import Stored
from icflib.data.units import convert
from icflib.errors import InputError, some

if TYPE_CHECKING:
    from icflib.data.readers.options import Options, Place

Located = tuple[Column, list[str] | None]  # and the name of each row, if the file keeps every run apart


def _reshaped(column: Column, change: Callable[[np.ndarray], np.ndarray]) -> Column:
    """Change the values, and all that has their shape."""
    parts = {part: getattr(column, part) for part in ("values", "bars", "percent")}
    changed: dict[str, Any] = {x: change(own) for x, own in parts.items() if x == "values" or np.ndim(own)}
    return replace(column, **changed)


def _arranged(column: Column, place: Place, where: str) -> Column:
    """Take a column of an array, reshape its rows and move their channels first, as `place` asks."""

    def arrange(values: np.ndarray) -> np.ndarray:
        if place.column is not None:
            values = np.asarray(values).take(place.column, -1 if column.tabular else 1)
        if place.shape:
            values = np.asarray(values).reshape(len(values), *place.shape)
        if place.channels == "last":
            values = np.asarray(values).transpose(0, 3, 1, 2)
        return values[:, 0] if values.shape[1:] == (1,) else values

    if (
        column.tabular
        and column.values.shape[2:] in ((2,), (3,))
        and place.column is None
        and not place.shape
    ):
        raise InputError(
            f"{where} has several columns for each run. Choose one, as {{dataset: ..., column: 1}}."
        )
    if column.is_curve:
        if place.column not in (None, 1, -1):
            raise InputError(f"{where} is a curve, whose first column is its axis and needs no name.")
        return column
    if place.model_fields_set != {"dataset"}:  # an array's unit is not that of each of its columns
        column = replace(column, axes=(), unit=column.unit * (place.column is None))
    try:
        return _reshaped(column, arrange)
    except IndexError, ValueError, TypeError:
        asked = place.model_dump(exclude_defaults=True)
        raise InputError(
            f"{where} has shape {column.values.shape}, which does not give rows as {asked}."
        ) from None


def _natural(name: str) -> list[Any]:
    """Sorts `run2` before `run10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _plain(name: str) -> str:
    """`run_007` as `7`."""
    return re.sub(r"^(run|shot|case|sim|job)?[ _-]?0*(?=.)", "", name.casefold())


class Lookup:
    """The open files. Rows have `names`, if any; those of shots, and beside other files, must differ."""

    def __init__(
        self,
        sources: list[Source],
        options: Options,
        inputs: Sequence[str],
        outputs: Sequence[str],
        shots: bool,
    ) -> None:
        self.sources, self.main, self.options = sources, sources[0], options
        self.path, self.notes, self.shots = self.main.path, self.main.notes, shots
        self.labels: dict[str, str] = {}  # a label that each dataset was found under
        self.runs, self.names_column = self._runs(self.main), ""
        self.scan: Scan | None = None
        self.length, self.dimension = len(self.runs), ""
        self.names: list[str] | None = self.runs or None
        if isinstance(self.main, Table):
            self.length = len(self.main.rows)
        elif not self.runs:
            self._count_rows(inputs, outputs)
        if not self.runs and not self.scan:
            self.names = self._names(self.main)

    def place(self, row: int) -> str:
        """Where a row is in the main file."""
        return self.runs[row] if self.runs else self.main.place(row)

    # The rows

    def _runs(self, source: Source) -> list[str]:
        """The names of the folders, files or groups, if there is one for each run."""
        runs: set[str] = set()
        for name in sorted(source.wanted):
            if len(labels := self._matches(source, name)) > 1 and len(source.parts(labels[0])) > 1:
                paths = [source.parts(label) for label in labels]
                depth = next((i for i, parts in enumerate(zip(*paths)) if len(set(parts)) > 1), 0)
                own = {parts[depth] for parts in paths}
                single = source is not self.main or source.size(labels[0]) == 1
                runs |= own if len(own) == len(labels) and single else set()
        if isinstance(source, Folder) and runs & set(source.entries):  # a run that left nothing is still one
            runs |= {
                entry for entry in source.entries if re.sub(r"\d", "", entry) == re.sub(r"\d", "", min(runs))
            }
        return sorted(runs, key=_natural)

    def _count_rows(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Count the runs in a file of arrays: a lone number is one, and a vector has an entry for each."""
        found: dict[str, Column] = {}
        for name in [*inputs, *outputs]:
            place = self.options.place(name)
            if place and (own := self._locate(self.main, place.datasets[0], name, None)):
                found[name] = own[0]
        plain = {x: own for x, own in found.items() if getattr(self.options.place(x), "column", 0) is None}
        given = {name: plain[name] for name in inputs if name in plain}
        if getattr(self.main, "saved", None) is None:
            self.scan = Scan.of(
                given, [plain[x] for x in outputs if x in plain], self.options.grid, str(self.path)
            )
        if self.scan:
            self.length = int(np.prod(self.scan.shape))
            self.notes.append(f"Took {self.path.name} for a scan over a grid of {self.scan.shape} runs.")
        elif names := self._names(self.main):
            self.length = len(names)
            self.dimension = self.names_column
        elif found:
            least = min(
                found.values(),
                key=lambda column: sum(n > 1 for n in column.values.shape[1:]) - (not column.values.ndim),
            )
            self.length = len(least.values) if least.values.ndim else 1
            self.dimension = next(iter(least.dimensions), "")

    def _names(self, source: Source) -> list[str] | None:
        option, saved = self.options.names, getattr(source, "saved", None)
        if option is False or saved is not None:
            return None if option is False else saved and saved.names and list(saved.names)
        taken = {label for name in source.wanted for label in source.matches(name)}
        for name in filter(None, [option, *NAME_COLUMNS]):
            labels = [label for label in source.matches(name) if name == option or label not in taken]
            if not labels and name == option and source is self.main:
                raise source.absent(name)
            if labels:
                source.used.add(labels[0])
                self.names_column = labels[0] if source is self.main else self.names_column
                return self._distinct(source, source.text(labels[0]))
        return None

    def _distinct(self, source: Source, names: list[str]) -> list[str]:
        names = [name or source.place(row) for row, name in enumerate(names)]
        twice = [name for name, count in Counter(names).items() if count > 1]
        if twice and (self.shots or len(self.sources) > 1):
            places = some([source.place(row) for row, name in enumerate(names) if name == twice[0]])
            raise InputError(
                f"{source.path}: {twice[0]!r} names more than one row ({places}). Give each "
                "its own name, or set `names` to another column or to false."
            )
        return names

    # One name in one file

    def _matches(self, source: Source, name: str) -> list[str]:
        """As `source.matches`, less arrays such as `err/yield`."""
        paths = ((label, source.parts(label)[-2:-1]) for label in source.matches(name))
        return [label for label, parent in paths if "/" in name or not any(map(bars.is_heading, parent))]

    def _read(self, source: Source, label: str, name: str, as_text: bool | None) -> Column:
        """`as_text=None` leaves it to the column whether it is a category."""
        source.used.add(label)
        if as_text or as_text is None and source.holds_words(label):
            values = np.array(source.text(label), dtype=str)
            return Column(values.squeeze())
        try:
            column = source.column(label)
        except InputError as error:
            hint = " If it is a category, list it under `categories`." * (as_text is None)
            raise InputError(f"{error}{hint}") from None
        last = source.parts(label)[-1]
        if key(last) == key(name) and column.unit == split_unit(last)[1]:
            column.unit = ""  # the brackets belong to the name, as in `Output 1 (T)`
        return column

    def _locate(self, source: Source, dataset: str, name: str, as_text: bool | None) -> Located | None:
        where = f"{source.path}: {dataset!r}"
        if apart := self._by_run(source, dataset):
            self.labels[dataset] = source.parts(next(iter(apart.values())))[-1]
            if as_text is None:
                as_text = all(source.holds_words(label) for label in apart.values())
            columns = [self._read(source, label, name, as_text) for label in apart.values()]
            if any(column.values.size > 1 for column in columns):
                return stacked(columns, where), list(apart)
            return stacked([_reshaped(c, lambda x: np.reshape(x, ())) for c in columns], where), list(apart)
        labels = self._matches(source, dataset)
        if len(labels) == 1:
            self.labels[dataset] = source.parts(labels[0])[-1]
            return self._read(source, labels[0], name, as_text), None
        if family := [own for own in source.families.get(key(dataset), ()) if own[2] not in source.wanted]:
            return self._numbered(source, family, name, where), None
        if labels:
            raise InputError(f"{where} could be any of {some(labels)}. Choose one with `rename`.")
        whole = source.whole(dataset != name) if key(dataset) == key(source.path.stem) else None
        return (whole, None) if whole else None

    def _numbered(
        self, source: Source, family: list[tuple[float, str, str]], name: str, where: str
    ) -> Column:
        """A signal from a column for each point. The numbers are its axis, unless they only count."""
        numbers, units, labels = zip(*family)
        if len(set(numbers)) < len(numbers) or len(set(units)) > 1:
            raise InputError(f"{where} could be several of {some(labels)}. List its columns under `rename`.")
        columns = [self._read(source, label, name, False) for label in labels]
        if not numbered(split_unit(source.parts(labels[0])[-1])[0]):  # `s (400 nm)` gives no unit of s
            columns = [replace(column, unit="") for column in columns]
        column = stacked(columns, where, -1)
        if units[0] or numbers[0] not in (0, 1) or np.any(np.diff(numbers) != 1):
            column.axes = [Column(np.array(numbers), units[0])]
        if name:
            self.notes.append(f"Read {name!r} as a signal, from the columns {labels[0]} to {labels[-1]}.")
        return column

    def _by_run(self, source: Source, dataset: str) -> dict[str, str]:
        """The label of each run that has an array of its own, such as `N1/image` or `image/N1`."""
        if isinstance(source, Table) or source is self.main and not self.runs:
            return {}
        in_order = source is not self.main and (self.names is None or self.options.arrays_in_order)
        runs = {name.casefold(): name for name in in_order and self._runs(source) or self.names or ()}
        paths = [(label, source.parts(label)) for label in self._matches(source, dataset)]
        pairs = [
            (runs[x.casefold()], label) for label, parts in paths for x in parts[:-1] if x.casefold() in runs
        ]
        if not pairs and len(plain := {_plain(x): name for x, name in runs.items()}) == len(runs):
            folders = ((_plain(x), label) for label, parts in paths for x in parts[:-1])
            pairs = [(plain[x], label) for x, label in folders if x in plain]
        for form in (
            [dataset]
            if "{name}" in dataset
            else [f"{dataset}/{{name}}", f"{dataset}_{{name}}", f"{{name}}_{dataset}"]
        ):
            spelt = ((name, form.replace("{name}", name)) for name in (() if pairs else runs.values()))
            pairs += [(name, label) for name, path in list(spelt) for label in source.matches(path)]
        if twice := [name for name, count in Counter(name for name, _ in set(pairs)).items() if count > 1]:
            own = sorted({label for name, label in pairs if name == twice[0]})
            raise InputError(
                f"{source.path}: {dataset!r} could be any of {some(own)}. Choose one with `rename`."
            )
        if pairs and (strays := sorted({label for label, _ in paths} - {label for _, label in pairs})):
            self.notes.append(f"{self.path.name} has no row for {some(strays)}.")
        return {name: label for name, label in sorted(pairs, key=lambda pair: _natural(pair[0]))}

    # One quantity, row for row

    def fetch(self, place: Place, name: str, as_text: bool | None = False) -> Column | None:
        """The values of `name`, with an entry for each row of the main file; None if no file has them."""
        columns = [self._fetch(dataset, place, name, as_text) for dataset in place.datasets]
        if isinstance(place.dataset, str):
            return columns[0]
        if lacking := [dataset for dataset, column in zip(place.datasets, columns) if column is None]:
            raise self.absent(lacking[0])
        return stacked([column for column in columns if column], f"{self.path}: {name!r}", -1)

    def _fetch(self, dataset: str, place: Place, name: str, as_text: bool | None) -> Column | None:
        found = []
        for source in self.sources:
            if own := self._locate(source, dataset, name, as_text):
                where = f"{source.path}: {dataset!r}"
                column = _arranged(self._in_rows(source, *own, name, where), place, where)
                if column.values.dtype.kind == "f":
                    column.values = blank(
                        column.values, [x for x in self.options.missing if not isinstance(x, str)]
                    )
                found.append((source, column))
        for source, column in found[1:]:
            if not _agree(found[0][1], column, f"{source.path}: {dataset!r}"):
                raise InputError(
                    f"{found[0][0].path} and {source.path} both have {dataset!r}, with different values. "
                    f"Choose one with `rename`, as {source.path.stem}/{dataset}, or check that their rows "
                    "correspond."
                )
        return found[0][1] if found else None

    def _in_rows(
        self, source: Source, column: Column, theirs: list[str] | None, name: str, where: str
    ) -> Column:
        """Put the runs along the first dimension, in the order of the main file."""
        if self.scan and source is self.main:
            return self.scan.unrolled(column, name, where)
        apart = theirs is not None
        if source is not self.main and (self.names is None or self.options.arrays_in_order):
            self._check_order(source)
            theirs = None
        elif (
            source is not self.main and (theirs := theirs or self._names(source)) is None and self.length > 1
        ):
            raise InputError(
                f"{where} needs a column or array `shot` with a name for each row. If the rows are in the "
                f"order of {self.path.name}, set `arrays_in_order: true`."
            )
        self.length = self.length or len(column.values)
        count = len(theirs) if theirs else self.length
        if not apart and not isinstance(source, Table):
            column = self._runs_first(column, count, where)
        column = column if column.values.ndim else _reshaped(column, np.atleast_1d)
        if len(column.values) != count or not count:
            raise InputError(f"{where} has {len(column.values)} rows, not {count or 'one or more'}.")
        return column if theirs is None or theirs == self.names else self._by_name(column, theirs, source)

    def _check_order(self, side: Source) -> None:
        """Stop if a column of both tables, such as `case`, shows that their rows are in other orders."""
        if (note := f"Rows of {side.path.name} are matched by their order.") in self.notes:
            return
        self.notes.append(note)
        if isinstance(side, Table) and isinstance(self.main, Table) and not self.options.arrays_in_order:
            for label in filter(self.main.indices.__contains__, side.labels):
                ours, theirs = self.main.text(label), side.text(label)
                if ours != theirs and sorted(set(ours)) == sorted(theirs):
                    raise InputError(
                        f"{self.path} and {side.path} list {label!r} in different orders. To match their "
                        f"rows by it, set `names` to {label!r}; to match as they stand, `arrays_in_order`."
                    )

    def _runs_first(self, column: Column, count: int, where: str) -> Column:
        shape, index = column.values.shape, 0
        if self.dimension in column.dimensions and self.dimension:
            index = list(column.dimensions).index(self.dimension)
        elif count == 1 and shape[:1] != (1,):
            return _reshaped(column, lambda x: np.asarray(x)[None])
        elif len(shape) > 1 and shape[0] != count == shape[-1]:
            index = len(shape) - 1
            self.notes.append(f"{where.split('/')[-1]} has its runs along its last dimension.")
        if not index:
            return column
        axes = [axis for own, axis in enumerate(column.axes) if own != index]
        return replace(_reshaped(column, lambda x: np.moveaxis(np.asarray(x), index, 0)), axes=axes)

    def _by_name(self, column: Column, theirs: list[str], side: Source) -> Column:
        ours = self.names or []
        index = {name.casefold(): row for row, name in enumerate(theirs)} | {
            x: i for i, x in enumerate(theirs)
        }
        rows = np.array([index.get(name, index.get(name.casefold(), -1)) for name in ours])
        if (rows < 0).all():
            raise InputError(f"{side.path} names {some(theirs, 5)}, but {self.path} names {some(ours, 5)}.")
        if (lacking := [name for name, row in zip(ours, rows) if row < 0]) and side is not self.main:
            self.notes.append(f"{side.path.name} has no entry for {some(lacking)}.")
        if extra := [theirs[row] for row in np.setdiff1d(range(len(theirs)), rows)]:
            self.notes.append(f"{self.path.name} has no row for {some(extra)} of {side.path.name}.")

        def pick(values: np.ndarray) -> np.ndarray:
            values = np.asarray(values[rows]) if lacking else values[rows]
            if lacking:
                values[rows < 0] = {"f": np.nan, "U": ""}.get(values.dtype.kind, False)
            return values

        axes = [axis and axis.values.ndim > 1 and _reshaped(axis, pick) or axis for axis in column.axes]
        return replace(_reshaped(column, pick), axes=axes, empty=None)

    def axis(self, entry: str | list[float]) -> Column:
        """Coordinates, given as numbers or by name: one vector, or one for each row."""
        if not isinstance(entry, str):
            return Column(np.array(entry))
        for source in self.sources:
            if own := self._locate(source, entry, "", False):
                if own[1] is None and sum(n > 1 for n in own[0].values.shape) < 2:
                    return _reshaped(own[0], np.ravel)
                return self._in_rows(source, *own, entry, f"{source.path}: {entry!r}")
        raise self.absent(entry)

    def titles(self, as_paths: bool) -> list[str]:
        """What the unread columns, arrays and groups can be asked for as."""
        found: dict[str, None] = {}
        for source in self.sources:
            members = {label for own in source.families.values() for *_, label in own}
            for label in source.unused():
                parts = source.parts(label)
                if as_paths:
                    found |= dict.fromkeys(
                        "/".join([source.path.stem, *parts][i:]) for i in range(len(parts) + 1)
                    )
                elif len(parts) > 1 and bars.is_heading(parts[-2]):  # err/yield
                    found["/".join(parts[-2:])] = None
                else:
                    own = numbered(parts[-1]) if label in members else None
                    found |= dict.fromkeys([*parts[-2:], *([own[0]] if own else [])])
        return list(found)

    def absent(self, name: str, otherwise: str = "") -> InputError:
        """The error for a name that no file has, from the file that comes closest."""
        if source := next((source for source in self.sources if source.near(name)), None):
            return source.absent(name, otherwise)
        return InputError(" ".join(str(source.absent(name, otherwise)) for source in self.sources[:4]))


def _agree(first: Column, second: Column, where: str) -> bool:
    """Whether two files give a quantity the same values, as far as both give it, but for rounding."""
    if first.values.shape != second.values.shape or isinstance(first.values, Stored):
        return False
    if "U" in (first.values.dtype.kind, second.values.dtype.kind):
        return bool(((first.values == second.values) | (second.values == "")).all())
    values = convert(np.asarray(second.values), None, second.unit, first.unit or second.unit, where)[0]
    return not (np.abs(values - first.values) > 1e-3 * np.abs(first.values)).any()
