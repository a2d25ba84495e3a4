"""A measured curve, whose columns are known by their order and need no names."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.placeholders import cleaned
from icflib.data.readers import bars
from icflib.data.readers.table import Table, warn_of_skipped_rows
from icflib.data.units import convert
from icflib.errors import InputError

MAX_BYTES = 10_000_000


def read_columns(path: str | Path, units: tuple[str, str] = ("", ""), **options: Any) -> np.ndarray:
    """Rows of (coordinate, value) or (coordinate, value, error bar), from a text file or workbook.

    Where the header gives a unit for the coordinate or the value, it is converted to that in `units`, if any.
    `options` are `sheet`, `decimal`, `encoding` and `missing`.
    """
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: no such file, or it is over {MAX_BYTES:,} bytes.")
    table = Table(path, (), **options)
    labels = [label for label in table.labels if label]
    labels[2:] = [label for label in labels[2:] if not table.holds_words(label)]
    if misplaced := [x for x in labels[:2] if re.search(r"(?i)err|unc|std", x) and bars.is_heading(x)]:
        raise InputError(f"{path} has {misplaced[0]!r} too early; give coordinate, value and any error bar.")
    columns = [table.column(label) for label in labels]
    if len(columns) == 3 and np.isnan(columns[2].values).all():
        columns.pop()
    if not 2 <= len(columns) <= 3:
        raise InputError(f"{path} has {len(columns)} columns; give coordinate, value and any error bar.")
    measured = {label: column.values for label, column in zip(labels[1:], columns[1:])}
    found = cleaned(measured, (), None, table.place, crashes=False)[0]
    for label, column in zip(labels, columns):
        column.values = found.get(label, column.values)
    warn_of_skipped_rows(table.notes)
    (x, y), errors = columns[:2], columns[1].bars
    if len(columns) == 3:
        heading = bars.heading(labels[2])
        scale = np.abs(y.values) * np.where(columns[2].percent, 0.01, heading.share)
        own = convert(
            y.values, columns[2].values, heading.unit, y.unit or heading.unit, f"{path}, {labels[2]!r}"
        )[1]
        errors = (own * scale if heading.share or np.any(columns[2].percent) else own) / heading.sigmas
    at = convert(x.values, None, x.unit, units[0] or x.unit, f"{path}, {labels[0]!r}")[0]
    values, errors = convert(y.values, errors, y.unit, units[1] or y.unit, f"{path}, {labels[1]!r}")
    return np.column_stack([at, values] if errors is None else [at, values, errors])
