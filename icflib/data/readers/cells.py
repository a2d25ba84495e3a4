"""Numbers as people and programs write them in a table's cells."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from math import nan

import numpy as np

from icflib.data.readers.source import Column
from icflib.data.units import with_carets

NO_LABEL = {"", "n/a", "n.a.", "#n/a", "nan", "null", "-", "--", "---", "–", "—", "?"}
MISSING = NO_LABEL | {"na", "none"}  # a category may be `Na` or `none`
DITTO = {'"', "''", "”", "“", "〃", "ditto", "do."}
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
MILLIONS = re.compile(r"([.,])\d{3}(?:\1\d{3})+")
_NUMERIC = re.compile(
    r"[\s(±+−<>~-]*(?:[.,]?\d[\d.,' \xa0\u202f]*(?:[eEdD]?[+−-]?\d+)?"
    r"(?:\s*[%±+(x×*^⁰¹²³⁴⁵⁶⁷⁸⁹⁻].*|\s+#.*)?|nan|inf(?:inity)?)\s*",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_PLUS_MINUS = re.compile(r"±|\+/-|\+-")
_POWER = re.compile(r"(?: ?[x×*·] ?|^)10(?:\^|\*\*)[({]?([+-]?\d+)[)}]?")
_SHARED_EXPONENT = re.compile(r"\((.*)\) ?(e[+-]?\d+|%)")  # (4.5 ± 0.2)e13
_LAST_DIGITS = re.compile(r"([+-]?\d+(?:[.,](\d+))?)\((\d+(?:[.,]\d+)?)\) ?(e[+-]?\d+)?")  # 4.52(13)
_UNEVEN = re.compile(r"(.*?\d) ?[\^({]* ?\+([\d.,]+(?:e[+-]?\d+)?)[ /,}_{]*-([\d.,]+(?:e[+-]?\d+)?)[)}]?")
_FORTRAN = re.compile(r"(?<=[\d.])d(?=[+-]?\d)|(?<=\d)(?=[+-]\d{3}$)")  # it drops the E of a wide exponent
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})


def looks_numeric(cell: str) -> bool:
    """Whether a cell is meant as a number, whatever its decimal mark."""
    return bool(_NUMERIC.fullmatch(cell))


def is_no_label(text: str) -> bool:
    """Whether a category's cell says that it is missing."""
    return text.lower() in NO_LABEL or text == "NA"


def are_words(texts: Collection[str]) -> bool:
    """Whether a column holds a category: some words, and nothing that may be a number or a slip for one."""
    filled = {text for text in set(texts) if not is_no_label(text) and text not in DITTO}
    words = all(text[0].isalpha() and not looks_numeric(text) for text in filled)
    slips = any(re.fullmatch(r"(?i)(about|approx\.?|ca\.?) ?[\d.,]+|[ol][.,]\d+", text) for text in filled)
    return words and not slips and any(text == "Na" or text.lower() not in MISSING for text in filled)


def decimal_marks(text: str) -> set[str]:
    """Which of `.` and `,` cannot be separating thousands in `text`, as it or the other one stands."""
    certain = (
        r"{0}(?:\d{{1,2}}(?!\d)|\d{{4}}|\d{{3}}[eEdD])|{0}(?:(?<=\b0.)|(?<=\d{{4}}.)|(?<=\d[., ]\d{{3}}.))"
    )
    others = {"," if mark == "." else "." for mark in set(MILLIONS.findall(text))}
    text = MILLIONS.sub("", text)
    return others | {mark for mark in ".," if re.search(certain.format(re.escape(mark)), text)}


def _number(text: str, decimal: str | None, stated: bool) -> float:
    text = text.removesuffix("%").strip()
    if (match := AMBIGUOUS.fullmatch(text)) and match[1] != decimal and not stated:
        raise ValueError('may hold a decimal mark or a thousands separator. Set `decimal` to "." or ","')
    if (match := _GROUPED.fullmatch(text)) and not (match[1] == decimal and AMBIGUOUS.fullmatch(text)):
        text = text.replace(match[1], "")
    with suppress(ValueError):
        if "_" not in text:
            return float((_FORTRAN.sub("e", text) if "." in text or "d" in text else text).replace(",", "."))
    if text in DITTO:
        raise ValueError("is a ditto mark. Write the value out")
    if text.startswith(("<", ">", "≤", "≥")):
        raise ValueError(
            "is a limit, not a value. Write a value with its error bar, or list it under `missing`"
        )
    raise ValueError("is not a number. Correct it, or list it under `missing`; a unit belongs in the header")


def _halves(text: str) -> tuple[str, list[str]]:
    """The text of a value, and of its error bar: none, one, or the two sides of an uneven one."""
    if match := _LAST_DIGITS.fullmatch(text):
        shift = 0 if re.search("[.,]", match[3]) else len(match[2] or "")
        power = int((match[4] or "e0")[1:])
        return f"{match[1]}e{power}", [f"{match[3]}e{power - shift}"]
    inner, shared = match.groups() if (match := _SHARED_EXPONENT.fullmatch(text)) else (text, "")
    match = _UNEVEN.fullmatch(inner)
    value, *bars = (
        part.strip() for part in (match.groups() if match else _PLUS_MINUS.split(inner, maxsplit=1))
    )
    return (value + shared, [bar + shared for bar in bars]) if value else (bars[0] + shared, [])  # or "± 0.2"


def parse(cell: str, decimal: str | None, stated: bool) -> tuple[float, float, bool]:
    """A cell's value, its error bar, and whether the value ends in `%`. Raises ValueError with the cause.

    `decimal` is the table's decimal mark, if it has just one; `stated` says that the user gave it.
    """
    text = re.sub(r"\s+#.*", "", with_carets(cell.translate(_TYPOGRAPHY)).strip().lower())
    if text in MISSING:
        return nan, nan, False
    first, rest = _halves(_POWER.sub(lambda power: f"{'' if power.start() else 1}e{power[1]}", text))
    value, percent = _number(first, decimal, stated), first.endswith("%")
    if not rest:
        return value, nan, percent
    bar = float(np.mean([_number(side, decimal, stated) for side in rest]))
    if rest[0].endswith("%") and not percent:
        return value, abs(value) * bar / 100, False
    if (
        ("e" in first) != ("e" in rest[0])
        and bar
        and value
        and _may_share_exponent(first, rest[0], value, bar)
    ):
        raise ValueError("has one exponent, which may be meant for both numbers. Write it on both")
    return value, bar, percent


def _may_share_exponent(first: str, second: str, value: float, bar: float) -> bool:
    """Whether `4.5 ± 0.2e16` or `4.5e16 ± 0.2` makes no sense as written, unlike `7.84123 ± 2e-05`."""
    if "e" in first:
        return not 1e-4 * abs(value) < bar < 10 * abs(value)
    last_digit = 10.0 ** -len(re.split("[.,]", first + ".")[1])
    return not 0.1 * last_digit <= bar < abs(value) or bool(re.match("0[.,]", second))


class Unreadable(ValueError):
    """A cell that is no number. Its arguments are the row and the cause."""


def parse_all(texts: Sequence[str], decimal: str | None, stated: bool) -> Column:
    """A column of cells."""
    joined = "".join(texts)
    with suppress(ValueError):  # plain numbers, the usual case, are converted in one call
        if decimal == "." and "_" not in joined:
            return Column(np.array([cell or "nan" for cell in texts], dtype=float))
        if decimal == "," and "_" not in joined and "." not in joined:
            return Column(np.array([cell.replace(",", ".") or "nan" for cell in texts], dtype=float))
    parsed = []
    for row, cell in enumerate(texts):
        try:
            parsed.append(parse(cell, decimal, stated))
        except ValueError as error:
            raise Unreadable(row, str(error)) from None
    values, bars, percent = map(np.array, zip(*parsed))
    return Column(values, "", None if np.isnan(bars).all() else bars, percent)
