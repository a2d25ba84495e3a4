"""Numbers as people and programs write them in a table's cells."""

from __future__ import annotations

import re
from math import nan

MISSING = {"", "n/a", "na", "n.a.", "#n/a", "nan", "null", "none", "-", "--", "---", "–", "—", "?"}
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_PLUS_MINUS = re.compile(r"±|\+/-|\+-")
_EXPONENT = re.compile(r"(?<=[\d.])d(?=[+-]?\d)| ?[x×*] ?10\^")
_FORTRAN_WIDE = re.compile(r"(\.\d+)([+-]\d{3})$")  # Fortran leaves out the E of a three-digit exponent
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})


def decimal_marks(text: str) -> set[str]:
    """Which of `.` and `,` appear in `text` where they cannot be separating thousands."""
    certain = (
        r"{0}(?:\d{{1,2}}(?!\d)|\d{{4}}|\d{{3}}[eEdD])|{0}(?:(?<=\b0.)|(?<=\d{{4}}.)|(?<=[., ]\d{{3}}.))"
    )
    text = re.sub(r"([.,])\d{3}(\1\d{3})+", "", text)
    return {mark for mark in ".," if re.search(certain.format(re.escape(mark)), text)}


def _number(text: str, decimal: str | None, stated: bool) -> float:
    if (match := AMBIGUOUS.fullmatch(text)) and match[1] != decimal and not stated:
        raise ValueError('may hold a decimal mark or a thousands separator. Set `decimal` to "." or ","')
    if (match := _GROUPED.fullmatch(text)) and not (match[1] == decimal and AMBIGUOUS.fullmatch(text)):
        text = text.replace(match[1], "")
    try:
        return float(_EXPONENT.sub("e", _FORTRAN_WIDE.sub(r"\1e\2", text)).replace(",", "."))
    except ValueError:
        raise ValueError(
            "is not a number. Correct it, or list it under `missing`; a unit belongs in the header"
        ) from None


def parse(cell: str, decimal: str | None, stated: bool) -> tuple[float, float, bool]:
    """A cell's value, its error bar, and whether the value ends in `%`. Raises ValueError with the cause.

    `decimal` is the table's decimal mark, if it has just one; `stated` says that the user gave it.
    """
    text = cell.translate(_TYPOGRAPHY).strip().lower()
    if text in MISSING:
        return nan, nan, False
    first, *rest = (part.strip() for part in _PLUS_MINUS.split(text, maxsplit=1))
    if not first:  # "± 0.2", in a column of error bars
        first, rest = rest[0], []
    value, percent = _number(first.removesuffix("%").strip(), decimal, stated), first.endswith("%")
    if not rest:
        return value, nan, percent
    bar = _number(rest[0].removesuffix("%").strip(), decimal, stated)
    if "e" in rest[0] and "e" not in first and not 1e-6 * abs(value) < bar < abs(value):
        raise ValueError("has an exponent on its error bar alone. Write one on both numbers")
    return value, abs(value) * bar / 100 if rest[0].endswith("%") and not percent else bar, percent
