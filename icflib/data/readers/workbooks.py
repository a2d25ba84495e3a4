"""xlsx workbooks as rows of text."""

import math
import re
from pathlib import Path
from typing import Any

from icflib.data.readers import cells
from icflib.errors import InputError


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return "" if cell.data_type == "n" else " "  # the latter is a formula that gave no text
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    text, sign = (
        (f"{value * 100:.15g}", "%") if re.search(r"[0#] ?%", cell.number_format) else (repr(value), "")
    )
    return text + "0" * bool(cells.AMBIGUOUS.fullmatch(text)) + sign  # a stored number is never ambiguous


def read_sheets(path: Path) -> dict[str, list[tuple[int, list[str]]]]:
    """Every sheet's rows. A cell that is merged down several rows counts in each of them."""
    import openpyxl

    try:
        sheets = {}
        with path.open("rb") as stream:
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                rows = [list(map(_cell_text, row)) for row in sheet.rows]
                while rows and not any(rows[-1]):
                    rows.pop()
                width = max((i + 1 for row in rows for i, cell in enumerate(row) if cell), default=0)
                sheets[sheet.title] = [(row + [""] * width)[:width] for row in rows]
            if not all(all(row) for rows in sheets.values() for row in rows):
                for sheet in openpyxl.load_workbook(stream).worksheets:
                    _fill_empty_cells(sheets[sheet.title], sheet)
        return {title: list(enumerate(rows, 1)) for title, rows in sheets.items()}
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{path} is not a whole xlsx workbook ({error}). Save it as xlsx or CSV.") from None


def _fill_empty_cells(rows: list[list[str]], sheet: Any) -> None:
    """Fill in merged cells, and formulas that were never calculated, which so are refused as numbers."""
    for number, row in enumerate(rows, 1):
        for index in (index for index, text in enumerate(row) if not text):
            if (cell := sheet.cell(number, index + 1)).data_type == "f":
                row[index] = str(cell.value)
    for merged in sheet.merged_cells.ranges:
        column = slice(merged.min_col - 1, merged.min_col)
        for row in rows[merged.min_row : merged.max_row]:
            row[column] = rows[merged.min_row - 1][column]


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
