"""Find a table's header, and make one label for each column from it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from icflib.data.readers import bars, cells
from icflib.data.readers.source import NAME_COLUMNS, key, numbered, split_unit
from icflib.data.readers.text import Row
from icflib.data.units import is_unit
from icflib.errors import InputError

WITHIN = 200  # lines
SAMPLE = 20  # rows that a header is tried on
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|!|%|//)")
_TAG = re.compile(r"\s*(?:#+|!|%|//)\s*(?:(?:columns|fields|variables)\b\s*[:=]?\s*)?", re.IGNORECASE)
_PROSE = {"vs", "vs.", "versus", "against", "of", "and", "the", "for", "with", "over", "from"}
_PLAINLY_A_BAR = re.compile(r"err|unc|std|dev|[±+\d]", re.IGNORECASE)
Rows = Callable[[str, int], Iterator[Row]]  # the rows under a separator, from the line with this index on


@dataclass
class Header:
    """A way to read a table. Its data, or its units, follow `line`."""

    labels: list[str]
    separator: str
    line: int
    rank: tuple[bool, int, bool] = (False, 0, False)  # fits the rows; names found; not a comment


def is_blank(row: list[str]) -> bool:
    """Whether a row is empty, or a rule."""
    return not "".join(row).strip(" \t\r\n\xa0-=_+|:*`")


def _filled(rows: Iterator[Row], count: int) -> list[Row]:
    return list(islice((row for row in islice(rows, WITHIN + count) if not is_blank(row[1])), count))


def labels_of(row: list[str], separator: str, join: bool = True) -> list[str]:
    """A row as labels: without a comment's mark, and with a bracketed unit kept beside its name."""
    labels = [" ".join(cell.split()) for cell in row]
    if labels and COMMENT.match(labels[0]):
        if separator == " ":
            labels = _TAG.sub("", "\n".join(labels), count=1).split("\n")
        else:
            labels[0] = _TAG.sub("", labels[0], count=1)
            labels = labels[separator == "  " and not labels[0] :]
    if separator == " " and join:
        joined = re.sub(r"\n(?=[(\[])|\n(?=[^(\[]*[)\]])", " ", "\n".join(labels))
        labels = joined.split("\n")
    return labels


def positions(labels: Sequence[str], keys: Collection[str]) -> dict[str, list[int]]:
    """Where each wanted name is among the labels, alone or as the name of numbered columns."""
    found: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        family = numbered(label) if label[-1:].isdigit() or not label.isalpha() else None
        for name in {key(label), key(split_unit(label)[0]), family and key(family[0])}:
            if name is not None and name in keys:
                found.setdefault(name, []).append(index)
    return found


def _fits(labels: list[str], ours: list[int], below: list[Row]) -> bool:
    """Whether most rows below have a cell for each label, and some have a value under a wanted one."""
    rows = [row for _, row in below if not COMMENT.match(row[0])] or [row for _, row in below]
    rows = [row for row in rows if any(map(cells.looks_numeric, row))] or rows
    width = max((index + 1 for index, label in enumerate(labels) if label), default=0)
    whole = [row for row in rows if len(row) >= width and not _surplus(row, len(labels))]
    return 2 * len(whole) > len(rows) and any(row[i].strip() not in ("", "=") for row in whole for i in ours)


def _surplus(row: list[str], width: int) -> bool:
    return bool("".join(row[width:]).strip()) and not ends_in_comment(row, width)


def ends_in_comment(row: list[str], width: int) -> bool:
    """Whether all that a row has after its first `width` cells is a remark that follows a number."""
    if len(row) <= width or not cells.looks_numeric(row[width - 1]):
        return False
    return row[width].startswith("#") or " #" in row[width - 1]


def is_prose(labels: list[str], keys: Collection[str]) -> bool:
    """Whether these are the words of a title, such as `yield against drive`."""
    return any(label.lower() in _PROSE and key(label) not in keys for label in labels)


def _candidates(
    rows: Rows, separators: Sequence[str], keys: Collection[str], starts: list[int]
) -> list[Header]:
    found = []
    for separator in separators:
        taken = 0  # the last line of a header whose cells hold line breaks
        for start in starts:
            line, row = next(rows(separator, start), (0, []))
            labels = labels_of(row, separator)
            if start < taken or not (ours := positions(labels, keys)):
                continue
            taken, comment = line, bool(COMMENT.match(row[0]))
            if is_prose(labels, keys):
                continue
            # A comment often has another separator than its rows, and aligned names two spaces for their one.
            others = separators if comment else [" "] * (separator == "  ")
            indices = [index for own in ours.values() for index in own]
            fitting = (
                x for x in [separator, *others] if _fits(labels, indices, _filled(rows(x, line), SAMPLE))
            )
            fit = next(fitting, None)
            found.append(Header(labels, fit or separator, line, (fit is not None, len(ours), not comment)))
    return found


def by_names(
    rows: Rows, separators: Sequence[str], keys: Collection[str], starts: list[int]
) -> Header | None:
    """The row that fits the data and has most of the wanted names, among the lines with these indices.

    A second header is an error if it puts the names elsewhere, or has rows of its own.
    """
    if not (found := _candidates(rows, separators, keys, starts)):
        return None
    best = max(found, key=lambda header: (header.rank, -header.line))
    repeats = (own for own in found if own.labels == best.labels and own.rank[0] >= best.rank[0])
    best = max(repeats, key=lambda own: (-own.line, own.rank))
    for other in found:
        if other.line == best.line or other.labels == best.labels or not other.rank[0]:
            continue
        is_names = not any(map(cells.looks_numeric, other.labels))
        if not is_names and other.line > best.line:  # a row of data, such as that of shot A beside an input a
            continue
        above = islice(rows(other.separator, other.line), max(0, best.line - other.line - 1))
        full = (row for _, row in above if len(row) >= len(other.labels) and not COMMENT.match(row[0]))
        has_rows = is_names and any(any(map(cells.looks_numeric, row)) for row in full)
        if (
            has_rows
            or other.rank == best.rank
            and positions(other.labels, keys) != positions(best.labels, keys)
        ):
            raise two_headers(*sorted([(best.line, best.labels), (other.line, other.labels)]))
    return best


def at(rows: Rows, separators: Sequence[str], start: int) -> Header | None:
    """The header in the line with index `start`, under the separator that gives most columns that fit."""
    found = []
    for separator in separators:
        line, row = next(rows(separator, start), (0, []))
        labels = labels_of(row, separator)
        if any(labels) and _fits(labels, [0], _filled(rows(separator, line), SAMPLE)):
            found.append(Header(labels, separator, line))
    return max(found, key=lambda header: len(header.labels), default=None)


def two_headers(first: Row, second: Row) -> InputError:
    lines = (f"line {line} ({', '.join(filter(None, labels))[:200]})" for line, labels in (first, second))
    return InputError(
        f"{' and '.join(lines)} could each be the header. Keep one table with one header in the file, or "
        "give the number of its line as `header`."
    )


def by_numbers(rows: Rows, separators: Sequence[str]) -> Header | None:
    """Where the numbers start, in a table with none of the wanted names. Its labels may be empty."""

    def share_of_numbers(separator: str) -> float:
        last = [row for _, row in heads[separator] if not COMMENT.match(row[0])][-SAMPLE:]
        found = [cells.looks_numeric(x) for row in last for x in row if x.strip()]
        return sum(found) / max(len(found), 1) * (1 + any(len(row) > 1 for row in last))

    heads = {separator: _filled(rows(separator, 0), 2 * SAMPLE) for separator in separators}
    separator = max(separators, key=share_of_numbers)
    head = _filled(rows(separator, 0), WITHIN)
    plain = [i for i, (_, row) in enumerate(head) if not COMMENT.match(row[0])]
    numeric = [i for i in plain if cells.looks_numeric(head[i][1][0])]
    numeric = numeric or [
        i for i in plain if cells.looks_numeric(head[i][1][-1]) and not _names_rows(head[i][1])
    ]
    if not numeric:
        return None
    first, width = numeric[0], len(head[numeric[0]][1])
    while first - 1 in plain and len(row := head[first - 1][1]) == width and not _names_rows(row):
        if not any(map(cells.looks_numeric, row)):
            break
        first -= 1  # a row with a slip in its first cell
    labels = labels_of(head[first - 1][1], separator) if first else []
    if len(labels) == width and not is_prose(labels, ()):
        return Header(labels, separator, head[first - 1][0])
    return Header([""] * width, separator, head[first][0] - 1)


def _names_rows(row: list[str]) -> bool:
    return key(row[0]) in map(key, NAME_COLUMNS)


def is_nameless(label: str) -> bool:
    """Whether a heading only makes sense for the column before it. A plain `sigma` may be a quantity."""
    return key(label) in ("unit", "units") or bars.is_heading(label) and bool(_PLAINLY_A_BAR.search(label))


def with_owners(labels: list[str]) -> list[str]:
    """Tell apart repeated headings such as `error`, by the name of the column that each follows."""
    count, owner, found = Counter(labels), "", []
    for label in labels:
        if not (nameless := count[label] > 1 and is_nameless(label)):
            owner = split_unit(label)[0]
        found.append(f"{owner} {label}" if nameless else label)
    return found


def _groups(row: Sequence[str]) -> list[str]:
    """A row of headings, each repeated over the empty cells to its right, as a merged cell spans them."""
    groups = [cell.strip() for cell in row]
    for index in range(1, len(groups)):
        groups[index] = groups[index] or groups[index - 1]
    return groups


def with_row_above(labels: list[str], above: list[str]) -> list[str]:
    """Fill empty labels from the row above, and tell twins apart by their groups there."""
    if len(above) != len(labels) or any(map(cells.looks_numeric, above)) or sum(map(bool, above)) < 2:
        return labels
    count = Counter(labels)
    return [
        f"{label} {group}".strip() if label and count[label] > 1 else label or upper.strip()
        for label, upper, group in zip(labels, above, _groups(above))
    ]


def with_row_below(
    labels: list[str], below: list[str], ours: list[int], keys: Collection[str]
) -> list[str] | None:
    """Add a row of units, or of headings under a shared one, to the labels. None if the row is data."""
    below = [cell.strip() for cell in below]
    words = {
        i: below[i] for i in range(min(len(labels), len(below))) if below[i].lower() not in cells.MISSING
    }
    if len(below) < len(labels) or any(
        re.match(r"\W*(\d(?![/e]|0[\^⁰¹²³⁴⁵⁶⁷⁸⁹⁻])|inf)|[#*=]", words.get(i, "")) for i in ours
    ):
        return None
    if any(cells.looks_numeric(word) and not re.match(r"1[0e]\D", word) for word in words.values()):
        return None
    groups = [group if labels[i] or i in words else "" for i, group in enumerate(_groups(labels))]
    count, merged, is_heading = Counter(groups), list(labels), False
    for i, word in words.items():
        shared, bracketed = count[groups[i]] > 1 and bool(groups[i]), word[0] + word[-1] in ("()", "[]")
        if word == labels[i] or split_unit(labels[i])[1] == word.strip("()[]"):
            is_heading = True
        elif shared and not bracketed or key(split_unit(word)[0]) in keys and not labels[i]:
            alone = key(split_unit(word)[0]) in keys and key(split_unit(groups[i])[0]) not in keys
            merged[i] = (
                word if alone else groups[i] if word.lower() in ("value", "mean") else f"{groups[i]} {word}"
            )
            is_heading = True
        else:
            merged[i] = f"{groups[i]} ({word[1:-1] if bracketed else word})"
            is_heading = is_heading or bracketed or i in ours and is_unit(word)
    return merged if is_heading else None
