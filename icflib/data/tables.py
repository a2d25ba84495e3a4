"""Read and write plain tables: named columns of numbers or text."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.readers.quantities import is_missing, refuse_rows
from icflib.data.readers.read import read_rows
from icflib.data.readers.table import ACTIVE, warn_of_skipped_rows
from icflib.data.readers.workbooks import write_sheet
from icflib.errors import InputError, some

_NEGATIVE = re.compile(r"-\d+\.?\d*(e[+-]?\d+)?", re.IGNORECASE)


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
    gives a unit is converted to the one in `units`. Other `options` are those of `read`.
    """
    options = {"genuine": ["*"], "names": False, **options}
    rows = read_rows(path, [*columns, *optional], optional=optional, text=text, target_units=units, **options)
    for name in columns:
        refuse_rows(Path(path), rows, name, is_missing(rows.values[name]))
    warn_of_skipped_rows(rows.notes)
    return rows.values | {name: np.array(own) for name, own in rows.text.items()}


def write_table(path: str | Path, columns: Mapping[str, Any]) -> None:
    """Write columns of numbers or text as CSV, TSV or xlsx, by the suffix. No text becomes a formula."""
    arrays = [np.asarray(values) for values in columns.values()]
    if len({a.shape for a in arrays}) != 1 or arrays[0].ndim != 1:
        shapes = some([f"{name} {a.shape}" for name, a in zip(columns, arrays)])
        raise InputError(f"Cannot write {path}: a table needs 1-D columns of one length, not {shapes}.")
    rows = [
        [
            "'" + cell
            if isinstance(cell, str) and ACTIVE.match(cell) and not _NEGATIVE.fullmatch(cell)
            else cell
            for cell in row
        ]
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
