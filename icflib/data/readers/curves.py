"""A measured curve in a text file, whose columns are known by their order and need no names."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from icflib.data.readers import cells
from icflib.errors import InputError

MAX_BYTES = 10_000_000
_NUMBER = re.compile(r"""\W*(\d|nan\b)""", re.IGNORECASE)


def read_columns(path: str | Path) -> np.ndarray:
    """Rows of (coordinate, value) or (coordinate, value, error bar), under any titles and headings."""
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: no such file, or it is over {MAX_BYTES:,} bytes.")
    lines = enumerate(path.read_text("utf-8-sig", errors="replace").replace('"', "").splitlines(), 1)
    filled = [(n, text) for n, line in lines if (text := line.partition("#")[0]).strip(" \t,;|-=")]
    starts = (i for i, (_, text) in enumerate(filled) if _NUMBER.match(text))
    if not (filled := filled[next(starts, len(filled)) :]):
        raise InputError(f"{path} holds no rows of numbers. Save it as UTF-8 text.")
    whole = "\n".join(text.strip() for _, text in filled)
    commas = re.fullmatch(r"[^\s,]*(\s*,\s*[^\s,]*)+", filled[0][1].strip())
    separator = next(
        (mark for mark in ";|" if mark in whole), "," if commas else "\t" if "\t" in whole else None
    )
    marks = {"."} if separator == "," or "," not in whole else cells.decimal_marks(whole)
    rows: list[list[float]] = []
    for number, text in filled:
        try:
            own = text.strip(" ").split(separator)
            rows.append(
                [cells.parse(cell, min(marks) if len(marks) == 1 else None, False)[0] for cell in own]
            )
        except ValueError:
            rows.append([])
        if len(rows[-1]) != len(rows[0]) or len(rows[0]) < 2:
            raise InputError(
                f"{path}, line {number}: every row needs two numbers, or three, with no thousands "
                f"separator; got {text!r:.60}. If it is a title, start it with #."
            )
    found = np.array(rows)
    found = found[:, : max(2, np.flatnonzero(~np.isnan(found).all(0)).max(initial=0) + 1)]
    if found.shape[1] > 3:
        raise InputError(f"{path} has {found.shape[1]} columns; give coordinate, value and any error bar.")
    return found
