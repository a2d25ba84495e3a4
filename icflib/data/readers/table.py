"""A table in a text file or a workbook. Every row with numbers in it is used, reported or refused."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from icflib.data.readers import cells, header, text
from icflib.data.readers.header import COMMENT, Header, with_owners
from icflib.data.readers.source import NAME_COLUMNS, Column, Source, key, split_unit, stacked
from icflib.data.readers.summaries import SUMMARY, summary_lines
from icflib.data.readers.text import Row
from icflib.data.readers.workbooks import read_sheets
from icflib.data.units import is_unit
from icflib.errors import InputError, some

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
ACTIVE = re.compile(rf"'*(\s*[=+\-@]|{COMMENT.pattern}|{SUMMARY.pattern})", re.IGNORECASE)
_PROSE = re.compile(r"[^\W\d]{2}\W* +[^\W\d]{2}|:")


def _unescaped(cell: str) -> str:
    """A cell's text, less the apostrophe with which `write_table` keeps it from acting as more than text."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and ACTIVE.match(cell) else cell


def _sheet_rows(rows: list[Row], separator: str, start: int) -> Iterator[Row]:
    return islice(rows, start, None)


def warn_of_skipped_rows(notes: Sequence[str]) -> None:
    """For a caller that returns no notes."""
    if skipped := [note for note in notes if note.startswith("Skipped")]:
        warnings.warn(" ".join(skipped), stacklevel=3)


class Table(Source):
    """A table whose header is the row that has most of the `wanted` names, or is given.

    `header` is the number of the header's line, or the names of the columns, which may be none.
    With `every_row`, no row that has all its values is taken for a comment or a summary.
    """

    def __init__(
        self,
        path: Path,
        wanted: Collection[str],
        *,
        header: int | Sequence[str] | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        missing: Collection[str] = (),
        every_row: bool = False,
    ) -> None:
        super().__init__(path, [], wanted)
        self.keys = {key(x) for name in wanted for x in (name, name.split("/", 1)[-1], name.split("/")[-1])}
        self.stated, self.given, self.every_row = decimal, header, every_row
        self.missing = {word.strip().lower() for word in missing}
        if path.suffix.lower() in WORKBOOKS:
            sheets = read_sheets(path)
        else:
            sheets, lines = {}, text.read_lines(path, encoding)
        try:
            self.head, above, below = self._in_sheets(sheets, sheet) if sheets else self._in_text(lines)
            rows = self._data_rows(self._under_header(above, below))
        except InputError as error:
            raise InputError(f"{path}{',' if str(error).startswith('line') else ''} {error}") from None
        self.lines, self.rows = [line for line, _ in rows], [row for _, row in rows]
        texts = map("\t".join, self.rows)
        self.in_doubt = self.head.separator == ";" or any("," in x or cells.MILLIONS.search(x) for x in texts)
        for index, label in enumerate(self.labels):
            if not label and any(row[index].strip() for row in self.rows):
                self.labels[index] = f"column {index + 1}"
        self.labels = with_owners(self.labels)
        self.indices = {label: index for index, label in enumerate(self.labels)}

    # Finding the header

    def _find(self, rows: header.Rows, separators: Sequence[str], lines: list[str]) -> Header | None:
        """The header, given the text of the first `lines`."""
        if isinstance(self.given, int):
            starts = [self.given - 1]
            return header.by_names(rows, separators, self.keys, starts) or header.at(
                rows, separators, starts[0]
            )
        if self.given is None:
            texts = [key(line) for line in lines]
            starts = [i for i in range(len(texts)) if any(x in "".join(texts[i : i + 2]) for x in self.keys)]
            found = header.by_names(rows, separators, self.keys - {"*"}, starts)
            return found or header.by_numbers(rows, separators)
        if (found := header.by_numbers(rows, separators)) is not None:
            if self.given and len(self.given) != len(found.labels):
                raise InputError(f"has {len(found.labels)} columns, but `header` names {len(self.given)}.")
            if any(found.labels):
                self.notes.append(f"Skipped line {found.line} of {self.path.name}, as `header` replaces it.")
            found.labels = list(self.given or [""] * len(found.labels))
        return found

    def _no_header(self, lines: list[str]) -> InputError:
        if not (whole := "".join(lines).strip()):
            return InputError("is empty.")
        if "\0" in whole:
            return InputError(
                "is not text, nor of a format that is known by its suffix. If it is text, set `encoding`."
            )
        names = f", and no header that names any of {some(sorted(self.wanted))}," * bool(self.wanted)
        return InputError(f"has no rows of numbers{names} in its first {header.WITHIN} lines.")

    def _in_text(self, lines: list[str]) -> tuple[Header, list[Row], list[Row]]:
        first = lines[: header.WITHIN]
        if (found := self._find(partial(text.split, lines), text.SEPARATORS, first)) is None:
            raise self._no_header(first)
        above = [
            row for line in range(found.line) for row in text.split(lines[: line + 1], found.separator, line)
        ]
        return found, above, list(text.split(lines, found.separator, found.line, strict=True))

    def _in_sheets(
        self, sheets: dict[str, list[Row]], sheet: str | None
    ) -> tuple[Header, list[Row], list[Row]]:
        if sheet is not None and sheet not in sheets:
            raise InputError(f"has no sheet {sheet!r}. It has: {some(list(sheets))}.")
        texts = {
            x: [" ".join(row) for _, row in sheets[x][: header.WITHIN]]
            for x in ([sheet] if sheet else sheets)
        }
        tried = {x: self._find(partial(_sheet_rows, sheets[x]), [""], texts[x]) for x in texts}
        if not (found := {title: own for title, own in tried.items() if own}):
            raise self._no_header([line for lines in texts.values() for line in lines])
        title = max(found, key=lambda x: found[x].rank)
        if len(titles := [x for x in found if found[x].rank == found[title].rank]) > 1:
            raise InputError(f"has the sheets {some(titles)}, each of which could be the table. Set `sheet`.")
        if others := [x for x in found if x != title]:
            self.notes.append(f"Read the sheet {title!r} of {self.path.name}, and not {some(others)}.")
        return found[title], sheets[title][: found[title].line], sheets[title][found[title].line :]

    @property
    def _ours(self) -> list[int]:
        """The wanted columns; all, if none is wanted by name."""
        found = header.positions(self.labels, self.keys).values()
        return sorted({index for own in found for index in own}) or list(range(len(self.labels)))

    def _under_header(self, above: list[Row], below: list[Row]) -> list[Row]:
        """Set `labels` from the header and any further rows of it. Return the filled rows under those."""
        self.labels = [_unescaped(label) for label in self.head.labels]
        self.headings = [self.head.labels]
        if named := self.head.rank[1] > 0:
            above = above[:-1]
        if named and above and above[-1][1] and not COMMENT.match(above[-1][1][0]):
            self.labels = header.with_row_above(self.labels, above[-1][1])
        self._report_numbers_in([row for row in above if row[0] != self.head.line or not any(self.labels)])
        rows = [row for row in below if not header.is_blank(row[1])]
        while named and len(rows) > 1 and len(self.headings) < 3:
            row = rows[0][1]
            if COMMENT.match(row[0]) and row[0].strip() != "%":  # units in a comment, under a header in one
                row = header.labels_of(row, self.head.separator, join=False) * (not self.head.rank[2])
            if (labels := header.with_row_below(self.labels, row, self._ours, self.keys)) is None:
                break
            self.notes.append(f"Took line {rows[0][0]} of {self.path.name} as part of the header.")
            self.labels = labels
            self.headings.append([cell.strip() for cell in rows.pop(0)[1]])
        return rows

    def _report_numbers_in(self, above: list[Row]) -> None:
        rows = [(line, row) for line, row in above if any(map(cells.looks_numeric, row))]
        for line, row in rows if self.head.rank[1] and self.given is None else ():
            whole = len(row) == len(self.labels) and all(cells.looks_numeric(row[i]) for i in self._ours)
            if whole and not COMMENT.match(row[0]) and sum(map(cells.looks_numeric, row)) > 1:
                raise InputError(
                    f"line {line} is either a row of data or a note, above the header in line "
                    f"{self.head.line}. Move it under the header, or start it with #."
                )
        if rows:
            lines = some([line for line, _ in rows])
            self.notes.append(f"Skipped above the header of {self.path.name}: lines {lines}.")

    # Choosing the rows

    def _data_rows(self, rows: list[Row]) -> list[Row]:
        """Leave out, and report, comments, prose, repeated headers and summaries."""
        width, ours = len(self.labels), self._ours
        named = self.every_row or all(row[0].startswith("#") for _, row in rows if len(row) >= width)
        ends = {heading[-1] for heading in self.headings if heading}
        odd = [
            (line, row)
            for line, row in rows
            if row[-1].strip() in ends or not cells.looks_numeric(row[-1]) or COMMENT.match(row[0])
        ]
        skipped = {line for line, row in odd if not self._is_data(line, row, ours, named and 0 not in ours)}
        rows = [entry for entry in rows if entry[0] not in skipped]
        keys = [key(label) for label in self.labels]
        names = next((keys.index(key(name)) for name in NAME_COLUMNS if key(name) in keys), None)
        if self.every_row:
            whole = (all(i < len(row) and cells.looks_numeric(row[i]) for i in ours) for _, row in rows)
            skipped |= {line for (line, row), ok in zip(rows, whole) if not ok and self._is_total(row, ours)}
        else:
            skipped |= summary_lines(rows, ours, names)
        if skipped:
            lines = some(sorted(skipped))
            self.notes.append(
                f"Skipped in {self.path.name} as comments, headings or summaries: lines {lines}."
            )
        if not (rows := [entry for entry in rows if entry[0] not in skipped]):
            raise InputError("has a header but no rows of data.")
        return self._of_one_width(rows)

    def _is_total(self, row: list[str], ours: list[int]) -> bool:
        """Whether a row is named as a summary, and lacks a value that a design would have."""
        return bool(SUMMARY.match(row[0])) and any(i >= len(row) or not row[i].strip() for i in ours)

    def _is_data(self, line: int, row: list[str], ours: list[int], named: bool) -> bool:
        """`named` says that a first cell such as `#3` is a row's name."""
        filled = [cell.strip() for cell in row if cell.strip()]
        has_numbers = any(map(cells.looks_numeric, row))
        labels = (
            filled
            if has_numbers and len(row) <= len(self.labels)
            else header.labels_of(row, self.head.separator)
        )
        if list(filter(None, labels)) in ([label for label in own if label] for own in self.headings):
            return False
        comment = COMMENT.match(row[0])
        if not has_numbers and len(row) > 1 and self._repeats_names(labels):
            raise header.two_headers((self.head.line, self.labels), (line, labels))
        if comment:
            return named and len(row) >= len(self.labels) and any(cells.looks_numeric(row[i]) for i in ours)
        if len(filled) == 1 and len(self.labels) > 1 and not has_numbers:
            return not _PROSE.search(filled[0]) and len(row) > 1
        return has_numbers or len(row) >= len(self.labels) or not _PROSE.search(" ".join(filled))

    def _repeats_names(self, labels: list[str]) -> bool:
        found = len(header.positions(labels, self.keys))
        return 0 < self.head.rank[1] <= found and not header.is_prose(labels, self.keys)

    def _of_one_width(self, rows: list[Row]) -> list[Row]:
        """A row of another width has its cells under the wrong names, unless all end in a separator."""
        width = len(self.labels)
        named = max((index + 1 for index, label in enumerate(self.labels) if label), default=0)
        if all(len(row) == width for _, row in rows):
            return rows
        rows = [(line, row[:width] if header.ends_in_comment(row, width) else row) for line, row in rows]
        usual = Counter(len(row) for _, row in rows).most_common(1)[0][0]
        for line, row in rows:
            if len(row) != width and (
                len(row) != usual or usual < (named or width) or "".join(row[width:]).strip()
            ):
                raise InputError(
                    f"line {line} has {len(row)} cells but the {'header' if named else 'first row'} has "
                    f"{width}. Give every row each cell (nan if it is missing), quote any that holds the "
                    "separator, and start a remark with #."
                )
        return [(line, row + [""] * (width - len(row))) for line, row in rows]

    # Reading the columns

    @property
    def has_header(self) -> bool:
        return any(self.head.labels)

    def absent(self, name: str, otherwise: str = "") -> InputError:
        if self.has_header:
            return super().absent(name, otherwise)
        return InputError(
            f"{self.path} has no header, and so nothing named {name!r}. Name its {len(self.labels)} columns "
            f"under `header` or, if all are one signal, map it to {self.path.stem!r} with `rename`."
        )

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def _cells(self, label: str) -> list[str]:
        index = self.indices[label]
        found = [row[index] for row in self.rows]
        return (
            ["" if cell.strip().lower() in self.missing else cell for cell in found]
            if self.missing
            else found
        )

    def _fault(self, row: int, label: str, cause: str) -> InputError:
        cell = self.rows[row][self.indices[label]]
        return InputError(f"{self.path}, {self.place(row)}, column {label!r}: {cell[:60]!r} {cause}.")

    @cached_property
    def _marks(self) -> set[str]:
        return cells.decimal_marks("\n".join(row[i] for i in self._ours for row in self.rows))

    def _decimal(self, texts: list[str]) -> str | None:
        """The decimal mark that a column shows, or else the table; None if that is open to doubt."""
        if self.stated:
            return self.stated
        if not self.in_doubt:
            return "."
        marks = (
            cells.decimal_marks("\n".join(texts))
            or self._marks
            or {"."} - {"." * (self.head.separator == ";")}
        )
        return next(iter(marks)) if len(marks) == 1 else None

    def text(self, label: str) -> list[str]:
        return [_unescaped(cell) for cell in self._cells(label)]

    def holds_words(self, label: str) -> bool:
        first = self._cells(label)[0]
        return not cells.looks_numeric(first) and cells.are_words(self.text(label))

    def beside(self, label: str) -> list[str]:
        """The columns right after `label` whose headings, such as `±` or `unit`, name no quantity."""
        after = self.labels[self.indices[label] + 1 :][:4]
        return list(
            takewhile(lambda x: header.is_nameless(x) and key(split_unit(x)[0]) not in self.keys, after)
        )

    def _unit(self, label: str) -> str:
        """From the heading, or from a column of units. That must give one unit for all rows."""
        name, unit = split_unit(label)
        titles = [x for x in self.beside(label) if key(x) in ("unit", "units")]
        titles += [x for word in ("unit", "units") for x in self._labels_by_key.get(key(name + word), ())]
        for title in (x for x in titles if x not in self.wanted):
            rows = {
                text: row for row, text in enumerate(self.text(title)) if text.lower() not in cells.MISSING
            }
            if any(is_unit(text) and not cells.looks_numeric(text) for text in rows):
                self.used.add(title)
                unit = unit or next(iter(rows))
                if other := [row for text, row in rows.items() if text != unit]:
                    raise self._fault(other[0], title, f"is not {unit!r}. Give all of {name!r} in one unit")
        return unit

    def column(self, label: str) -> Column:
        texts = self._cells(label)
        try:
            column = cells.parse_all(texts, self._decimal(texts), bool(self.stated))
        except cells.Unreadable as error:
            raise self._fault(error.args[0], label, error.args[1]) from None
        column.unit, column.empty = self._unit(label), np.isnan(column.values)
        column.empty[column.empty] = [
            not self.rows[i][self.indices[label]].strip() for i in np.flatnonzero(column.empty)
        ]
        return column

    def whole(self, named: bool) -> Column | None:
        if self.has_header and not named:
            return None
        labels = [x for x in self.labels if x and x not in self.used] if self.has_header else self.labels
        self.used.update(labels)
        return (
            stacked([self.column(label) for label in labels if label], str(self.path), -1) if labels else None
        )
