"""Rows that sum up the rows above them, such as a mean or a total, and so are not runs."""

import re
import warnings
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from functools import cache, partial
from math import nan

import numpy as np

from icflib.data.readers import cells
from icflib.data.readers.text import Row
from icflib.errors import InputError

SUMMARY = re.compile(
    r"\s*((grand |sub)?totals?|sums?|means?|averages?|avg|medians?|min(imum)?|max(imum)?|count|σ|sigma"
    r"|rms|range|uncertaint(y|ies)|var(iance)?|s[. ]?d|sem|(st|std|standard)[. _]*(dev(iation)?|err(or)?)?)"
    r"\.?( \(.*\)| of .*| values?| ?(±|\+/-).*)?:?\s*$",
    re.IGNORECASE,
)
LAST = 4  # rows at the end that are tested even without such a name


def _text(cell: str) -> str:
    return cell.partition("±")[0].partition("+/-")[0].strip().replace(",", ".")


def _number(row: list[str], index: int) -> float:
    try:
        return float(_text(row[index]))
    except ValueError, IndexError:
        return nan


def _column(rows: Sequence[Row], index: int) -> np.ndarray:
    return np.array([_number(row, index) for _, row in rows])


def _statistics(x: np.ndarray) -> np.ndarray:
    """A column's mean, sum and two standard deviations, and then its other usual summaries."""
    if not len(x := x[np.isfinite(x)]):
        return np.full(12, nan)
    with warnings.catch_warnings(action="ignore"):  # one row has no spread
        spread = x.std(ddof=1)
        others = [np.median(x), x.min(), x.max(), len(x), spread**2, spread / np.sqrt(len(x))]
        return np.array([x.mean(), x.sum(), spread, x.std(), *others, np.ptp(x), np.sqrt(np.mean(x**2))])


def _agreement(row: list[str], index: int, statistics: np.ndarray, strict: bool) -> np.ndarray:
    """Which statistics the cell shows, to its last digit. If `strict`, that digit must be a telling one."""
    try:
        digit = 10.0 ** int(Decimal(_text(row[index])).as_tuple().exponent)
    except InvalidOperation, ValueError, OverflowError:
        return np.zeros(len(statistics), bool)
    tolerance = min(digit / 2, 0.05 * statistics[2]) if strict else digit / 2
    return np.abs(_number(row, index) - statistics) <= 1.001 * tolerance + 1e-12 * np.abs(statistics)


def summary_lines(rows: list[Row], ours: Sequence[int], names: int | None) -> set[int]:
    """The lines of the summaries among `rows`, judged by the columns `ours` and the column of `names`.

    A row is one if it is named so, and either has gaps or its numbers bear that out. With only one of the
    two signs, it is an error.
    """
    sample = [row for _, row in rows[:50]]
    numeric = [i for i in ours if any(i < len(row) and cells.looks_numeric(row[i]) for row in sample)]
    words = set(ours) - set(numeric)  # categories, which may well be called `min` and `max`

    def name(row: list[str]) -> str:
        first = 0 if row[0] else next(i for i, cell in enumerate(row) if cell)
        own = (row[i] for i in (first, names) if i is not None and i < len(row) and i not in words)
        return next((cell for cell in own if cell[-1:] not in "0123456789" and SUMMARY.match(cell)), "")

    named = {line: found for line, row in rows if (found := name(row))}
    runs = [entry for entry in rows if entry[0] not in named]
    if not runs or not numeric:
        return set()
    for line, row in (entry for entry in rows if entry[0] in named):
        above = [entry for entry in runs if entry[0] < line]
        previous = max((x for x in named if above and x < above[-1][0]), default=0)
        groups = above, [entry for entry in above if entry[0] > previous], runs
        if all(i < len(row) and cells.looks_numeric(row[i]) for i in numeric) and not any(
            all(_agreement(row, i, _statistics(_column(own, i)), False).any() for i in numeric)
            for own in groups
        ):
            raise InputError(
                f"line {line} is either a run named {named[line].strip()!r}, or a summary whose numbers do "
                "not match the rows above. Rename the run, or remove the summary."
            )
    if named and (names or 0) not in numeric and (names or 0) not in words:
        _refuse_among_summaries(runs, min(named), names or 0)
    column = cache(partial(_column, runs))
    for count in range(max(2, len(runs) - LAST), len(runs)):
        _refuse_unnamed(runs[:count], runs[count], numeric, column)
    return set(named)


def _refuse_among_summaries(runs: list[Row], first: int, names: int) -> None:
    """A row under a summary, such as `N`, whose name has no digit although those of all runs above do."""
    numbered = [(line, row, any(map(str.isdigit, "".join(row[names : names + 1])))) for line, row in runs]
    above = [has_digit for line, _, has_digit in numbered if line < first]
    for line, row, has_digit in numbered if above and all(above) else ():
        if not has_digit:
            name = "".join(row[names : names + 1])
            raise InputError(
                f"line {line} is either a run named {name!r}, or a summary like that in line {first}. "
                "Remove it or, if it is a run, move it to the top."
            )


def _refuse_unnamed(
    above: list[Row], entry: Row, numeric: Sequence[int], column: Callable[[int], np.ndarray]
) -> None:
    """A row whose numbers are all the mean, sum or spread of those above. Few rows do that by chance."""
    (line, row), sample = entry, [own for _, own in above[:50]]
    texts = [i for i in range(len(row)) if i not in numeric and all(own[i : i + 1] > [""] for own in sample)]
    digits = (all(re.search(r"\d", own[i]) for own in sample) and not re.search(r"\d", row[i]) for i in texts)
    odd_name = any(digits) or any(not row[i] or SUMMARY.match(row[i]) for i in texts)
    if len(above) < 5 and not odd_name:
        return
    shown, varied = np.ones(4, bool), 0
    for index in (i for i in numeric if np.isfinite(_number(row, i))):
        statistics = _statistics(column(index)[: len(above)])[:4]
        shown, varied = shown & _agreement(row, index, statistics, True), varied + (statistics[2] > 0)
        if not shown.any():
            return
    if varied >= (1 if odd_name else 3):
        kind = ("mean", "sum", "standard deviation", "standard deviation")[shown.argmax()]
        raise InputError(
            f"line {line} is either a run or the {kind} of the rows above, which its numbers are. Remove it "
            "or, if it is a run, move it to the top."
        )
