"""xlsx workbooks as rows of text."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from icflib.data.readers import cells
from icflib.errors import InputError


def _cell_text(cell: Any, formula: Any) -> str:
    value = formula.value if cell.value is None and cell.data_type == "n" else cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    text, sign = (
        (f"{value * 100:.15g}", "%") if re.search(r"[0#] ?%", cell.number_format) else (repr(value), "")
    )
    return text + "0" * bool(cells.AMBIGUOUS.fullmatch(text)) + sign  # a stored number is never ambiguous


def read_sheets(path: Path) -> dict[str, list[tuple[int, list[str]]]]:
    """Every sheet's rows. A formula that was never calculated stays a formula, and so is not a number."""
    import openpyxl

    try:
        with path.open("rb") as stream:
            books = [openpyxl.load_workbook(stream, read_only=True, data_only=x) for x in (True, False)]
            sheets = {}
            for values, formulas in zip(*(book.worksheets for book in books)):
                values.reset_dimensions(), formulas.reset_dimensions()
                rows = [list(map(_cell_text, *pair)) for pair in zip(values.rows, formulas.rows)]
                width = max(map(len, rows), default=0)
                sheets[values.title] = list(enumerate((row + [""] * (width - len(row)) for row in rows), 1))
            return sheets
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{path} is not a whole xlsx workbook ({error}). Save it as xlsx or CSV.") from None


def write_sheet(path: Path, rows: list[list[Any]]) -> None:
    """Write finite numbers with every digit (openpyxl itself keeps 16), and everything else as text."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def typed(value: Any) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        cell.data_type = "n" if type(value) in (int, float) and math.isfinite(value) else "s"
        return cell

    for row in rows:
        sheet.append([typed(value) for value in row])
    book.save(path)
