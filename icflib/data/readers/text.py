"""A text file as rows of cells, under each separator that it might have."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from icflib.errors import InputError

Row = tuple[int, list[str]]  # line number, cells
SEPARATORS = (",", ";", "\t", "|", "  ", " ")  # two spaces: aligned columns whose names hold single ones
_GAPS = {" ": re.compile(r"\s+"), "  ": re.compile(r"\s*\t\s*|  +")}
_SPACED_BAR = re.compile(r"(?<=\d) (±|\+/-) (?=\d)")


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """The lines of a file in Unicode or, as Excel on Windows writes CSV, in cp1252."""
    from bs4.dammit import UnicodeDammit

    try:
        raw = path.read_bytes()
        if encoding or not raw:
            text: str | None = raw.decode(encoding or "utf-8")
        else:
            text = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup
    except (OSError, LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} with `encoding` {encoding!r}: {error}.") from None
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", (text or "").removeprefix("\ufeff"))


def split(lines: list[str], separator: str, start: int, strict: bool = False) -> Iterator[Row]:
    """The rows from the line with index `start` on, each with the number of its last line.

    Bad quoting ends them or, if `strict`, is an error.
    """
    rest: Iterator[str] = islice(lines, start, None)
    if gap := _GAPS.get(separator):
        separator = " " if separator == " " else "\t"
        rest = (gap.sub(separator, _SPACED_BAR.sub(r"\1", line.strip())) for line in rest)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=strict)
    last = start
    try:
        for cells in reader:
            first, last = last + 1, start + reader.line_num
            if strict and last > first:
                _refuse_swallowed_rows(lines[first - 1 : last], separator, cells, first)
            yield last, cells
    except csv.Error as error:
        if strict:
            raise InputError(
                f"line {last + 1}: cannot split it ({error}). Check its quotes, and write out any ditto mark."
            ) from None


def _refuse_swallowed_rows(lines: list[str], separator: str, cells: list[str], first: int) -> None:
    """A quoted cell may hold line breaks, but then its lines are not each a whole row."""
    if sum(line.count(separator) >= max(1, len(cells) - 1) for line in lines) > 1:
        raise InputError(
            f"lines {first} to {first + len(lines) - 1} are either one row, with a quoted cell that spans "
            "them, or several with ditto marks or unclosed quotes. Write those cells out, on one line each."
        )
