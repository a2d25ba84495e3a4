"""Tables in text files and xlsx workbooks: find the header, then read columns by name."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.readers import cells
from icflib.data.readers.source import ENCODING_FIX, UNDECODED, Column, Source, key, some, split_unit
from icflib.data.readers.workbooks import read_sheets, write_sheet
from icflib.data.units import convert
from icflib.errors import InputError

Row = tuple[int, list[str]]  # line number, cells
HEADER_WITHIN = 200  # lines
_SEPARATORS = (",", ";", "\t", "|", " ", "  ")  # the last: aligned columns whose names hold single spaces
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|!|%|//)")
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*$", re.IGNORECASE)
_ACTIVE = re.compile(rf"'*(\s*[=+\-@]|{_COMMENT.pattern}|{_SUMMARY.pattern})", re.IGNORECASE)


def _label(cell: str) -> str:
    """A cell's text, less the apostrophe with which `write_table` keeps it from acting as more than text."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _ACTIVE.match(cell) else cell


def _header(row: list[str], separator: str) -> list[str]:
    if row and _COMMENT.match(row[0]):
        first = row[0].lstrip("#!%/ ")
        row = [first, *row[1:]] if first or not separator.startswith(" ") else row[1:]
    return [_label(cell) for cell in row]


def _split(lines: list[str], separator: str, start: int = 0, strict: bool = True) -> Iterator[Row]:
    lines = lines[start:]
    if separator.startswith(" "):
        gap, separator = re.compile(rf"\s*\t\s*|{separator} *"), " " if separator == " " else "\t"
        lines = [gap.sub(separator, line.strip()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = start
    try:
        for row in reader:
            line = start + reader.line_num
            yield line, row
    except csv.Error as error:
        if strict:
            raise InputError(f"line {line + 1}: cannot split it ({error}). Check its quotes.") from None


class Table(Source):
    """A table whose header is the row that holds most of the `wanted` names."""

    def __init__(
        self,
        path: str | Path,
        wanted: Collection[str],
        *,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        sheet: str | None = None,
        missing: Collection[str] = (),
    ) -> None:
        super().__init__(Path(path), [], wanted)
        if not self.path.is_file():
            raise InputError(f"{path}: no such file.")
        self.stated, self.separator = decimal, ""
        self.missing = {word.strip().lower() for word in missing}
        self.units: dict[str, str] = {}
        workbook = self.path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")
        rows = self._data_rows(self._read_sheet(sheet) if workbook else self._read_text(encoding))
        self.commas = any("," in "".join(row) for _, row in rows)
        self.lines, self.rows = [line for line, _ in rows], [row for _, row in rows]

    def _best(self, layouts: Mapping[str, list[Row]]) -> list[tuple[str, int]]:
        """Set `labels` to the likeliest header. Return each layout that has as good a one, with its line."""
        keys = {key(name) for name in self.wanted}

        def score(row: list[str], layout: str) -> tuple[int, bool, int]:
            labels = _header(row, layout)
            found = len(keys & {key(x) for label in labels for x in self.spellings(label)})
            plain = not _COMMENT.match(row[0])
            return found, plain, 0 if found else sum(label[:1].isalpha() for label in labels)

        scored = [
            (score(row, layout), layout, line, row)
            for layout, rows in layouts.items()
            for line, row in rows[:HEADER_WITHIN]
            if "".join(row).strip()
        ]
        if not scored:
            raise InputError(f"{self.path} is empty.")
        top, layout, _, row = max(scored, key=lambda entry: entry[0])
        self.labels = _header(row, layout)
        if not top[0]:
            raise InputError(
                f"{self.path} has no header that names any of {some(sorted(self.wanted))} in its first "
                f"{HEADER_WITHIN} lines. "
                + (
                    f"It is not in the encoding that it was read with. {ENCODING_FIX}"
                    if any(UNDECODED.search("".join(entry[3])) for entry in scored)
                    else f"It has: {some(self.labels)}. Add a header, or map the names with `rename`."
                )
            )
        return [(layout, line) for value, layout, line, _ in scored if value == top]

    def _read_text(self, encoding: str) -> list[Row]:
        try:
            with self.path.open(encoding=encoding, errors="replace") as file:
                lines = file.readlines()
        except (OSError, LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {self.path} with `encoding` {encoding!r}: {error}.") from None
        head = lines[:HEADER_WITHIN]
        self.separator, line = self._best({s: list(_split(head, s, strict=False)) for s in _SEPARATORS})[0]
        try:
            return list(_split(lines, self.separator, line))
        except InputError as error:
            raise InputError(f"{self.path}, {error}") from None

    def _read_sheet(self, sheet: str | None) -> list[Row]:
        sheets = read_sheets(self.path)
        if sheet is not None and sheet not in sheets:
            raise InputError(f"{self.path} has no sheet {sheet!r}. It has: {some(list(sheets))}.")
        best = self._best(sheets if sheet is None else {sheet: sheets[sheet]})
        if len(titles := list(dict(best))) > 1:
            raise InputError(f"{self.path}: the sheets {some(titles)} have the same columns. Set `sheet`.")
        return sheets[titles[0]][best[0][1] :]

    def _is_data(self, row: list[str], comments: bool) -> bool:
        if comments and _COMMENT.match(row[0]):
            return False
        filled = [cell.strip() for cell in row if cell.strip()]
        if any(map(_SUMMARY.match, filled[:1])) or filled == [label for label in self.labels if label]:
            return False
        return not (len(filled) == 1 and re.search(r"[^\W\d]{2}\W* +[^\W\d]{2}|:", filled[0]))

    def _data_rows(self, rows: list[Row]) -> list[Row]:
        """Leave out blank rows, rules, comments, prose, totals, repeated headers and a row of units."""
        rows = [(line, row) for line, row in rows if "".join(row).strip(" \t\xa0-=_+|:*`")]
        comments = not all(row[0].startswith("#") for _, row in rows)  # else they are names: #1, #2
        skipped = {
            line
            for line, row in rows
            if not (row[0][:1].isdigit() and len(row) > 1 and row[1]) and not self._is_data(row, comments)
        }
        if skipped:
            self.notes.append(f"Skipped as comments, headings or totals: lines {some(sorted(skipped))}.")
        rows = [entry for entry in rows if entry[0] not in skipped]
        if rows and self._is_units(rows[0][1]):
            self.notes.append(f"Took line {rows[0][0]} as the units.")
            self.units = {x: unit.strip().strip("()[]") for x, unit in zip(self.labels, rows.pop(0)[1])}
        if not rows:
            raise InputError(f"{self.path} has a header but no rows of data.")
        self._check_widths(rows)
        return rows

    def _is_units(self, row: list[str]) -> bool:
        """Whether the wanted columns hold some words and no numbers in this row."""
        ours = {label for name in self.wanted for label in self.matches(name)}
        words = {cell.strip().lower() for label, cell in zip(self.labels, row) if label in ours}
        words -= cells.MISSING | self.missing
        numeric = any(re.match(r"\W*(\d(?!/)|inf)|[#*=]", word) for word in words)
        return len(row) == len(self.labels) and bool(words) and not numeric

    def _check_widths(self, rows: list[Row]) -> None:
        """A row of another width has its cells under the wrong names, unless all end in a separator."""
        width = len(self.labels)
        named = max(index for index, label in enumerate(self.labels) if label) + 1
        usual = Counter(len(row) for _, row in rows).most_common(1)[0][0]
        for line, row in rows:
            if len(row) != width and (len(row) != usual or usual < named or "".join(row[width:]).strip()):
                raise InputError(
                    f"{self.path}, line {line} has {len(row)} cells but the header has {width}. Give every "
                    "row each cell (nan if it is missing), and quote any that holds the separator."
                )

    def _cells(self, label: str) -> list[str]:
        index = self.labels.index(label)
        return [row[index] for row in self.rows]

    @cached_property
    def _marks(self) -> set[str]:
        ours = (self._cells(label) for name in self.wanted for label in self.matches(name))
        return cells.decimal_marks("\n".join(map("\n".join, ours)))

    def _decimal(self, text: str) -> str | None:
        """The decimal mark that a column shows, or else the table; None if that is open to doubt."""
        if self.stated:
            return self.stated
        if "," not in text and self.separator != ";" and not self.commas:
            return "."
        marks = cells.decimal_marks(text) or self._marks or (set() if self.separator == ";" else {"."})
        return next(iter(marks)) if len(marks) == 1 else None

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def _fault(self, row: int, label: str, cell: str, cause: str) -> InputError:
        if UNDECODED.search(cell):
            cause = f"is not in the encoding that it was read with. {ENCODING_FIX[:-1]}"
        return InputError(f"{self.path}, {self.place(row)}, column {label!r}: {cell[:60]!r} {cause}.")

    def text(self, label: str) -> list[str]:
        texts = [_label(cell) for cell in self._cells(label)]
        for row, cell in enumerate(texts):
            if UNDECODED.search(cell):
                raise self._fault(row, label, cell, "")
        return texts

    def column(self, label: str, name: str) -> Column:
        unit = split_unit(label)[1] if key(label) != key(name) else ""
        column = self._parse(label)
        column.unit = unit or self.units.get(label, "")
        if UNDECODED.search(column.unit):
            raise InputError(f"{self.path}: the unit of {label!r} is in another encoding. {ENCODING_FIX}")
        return column

    def _parse(self, label: str) -> Column:
        texts = self._cells(label)
        if self.missing:
            texts = ["" if cell.strip().lower() in self.missing else cell for cell in texts]
        decimal = self._decimal(joined := "\n".join(texts))
        with suppress(ValueError):  # plain numbers, the usual case, are converted in one call
            if decimal == ".":
                return Column(np.array([cell or "nan" for cell in texts], dtype=float))
            if decimal == "," and "." not in joined:
                return Column(np.array([cell.replace(",", ".") or "nan" for cell in texts], dtype=float))
        parsed = []
        for row, cell in enumerate(texts):
            try:
                parsed.append(cells.parse(cell, decimal, bool(self.stated)))
            except ValueError as error:
                raise self._fault(row, label, cell, str(error)) from None
        values, bars, percent = map(np.array, zip(*parsed))
        return Column(values, "", None if np.isnan(bars).all() else bars, percent)


def read_table(
    path: str | Path,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    *,
    text: Sequence[str] = (),
    units: Mapping[str, str] | None = None,
    **options: Any,
) -> dict[str, np.ndarray]:
    """Read named columns. Those in `columns` must be there, with a finite number in every row.

    `optional` (numbers, NaN where empty) and `text` (strings) are returned if present. A column whose header
    gives a unit is converted to the one in `units`. `options` are those of `Table`.
    """
    table = Table(path, [*columns, *optional], **options)
    found = {}
    for name in [*columns, *optional]:
        if label := table.need(name) if name in columns else table.find(name):
            unit = (units or {}).get(name, "")
            found[name] = convert(table.column(label, name), unit, f"{path}, column {label!r}").values
    for name in columns:
        table.refuse_gaps(name, found[name])
    return found | {name: np.array(table.text(label)) for name in text if (label := table.find(name))}


def write_table(path: str | Path, columns: Mapping[str, Any]) -> None:
    """Write columns of numbers or text as CSV, TSV or xlsx, by the suffix. No text becomes a formula."""
    arrays = [np.asarray(values) for values in columns.values()]
    if len({a.shape for a in arrays}) != 1 or arrays[0].ndim != 1:
        shapes = some([f"{name} {a.shape}" for name, a in zip(columns, arrays)])
        raise InputError(f"Cannot write {path}: a table needs 1-D columns of one length, not {shapes}.")
    rows = [
        ["'" + cell if isinstance(cell, str) and _ACTIVE.match(cell) else cell for cell in row]
        for row in [list(columns), *zip(*(a.tolist() for a in arrays))]
    ]
    suffix = Path(path).suffix.lower()
    with files.replacing(path) as scratch:
        if suffix == ".xlsx":
            write_sheet(scratch, rows)
        else:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                separator = "\t" if suffix == ".tsv" else ","
                csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
