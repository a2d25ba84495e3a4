"""Random tables, written in every supported spelling, read back exactly or are refused."""

import csv
import io
import os
from decimal import Decimal

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icflib.data.readers.read import read
from icflib.errors import InputError

EXAMPLES = int(os.environ.get("ICFLIB_TABLES", 150))
NAMES = [("drive", "radius", "yield"), ("T", "t", "bang time"), ("x1", "x2", "x3"), ("a", "max", "C")]
UNITS = ["", "ns", "µm", "g/cm^3", "10^13"]
NUMBERS = {
    "plain": "{:f}".format,
    "signed": "{:+f}".format,
    "exponent": "{:e}".format,
    "fortran": lambda x: f"{x:.8e}".replace("e", "D"),
    "times ten": lambda x: f"{x:e}".replace("e", "x10^"),
    "grouped": "{:,f}".format,
}
TITLES = [
    "Series 7",
    "# {2} vs {0}",
    "# {2} {1} {0} scan of 2026",
    "scan of {2} against {0}",
    "{0}",
    "",
    "% v2",
]
EXTRAS = ["blank", "comment", "header", "rule", "mean", "std", "ditto", "other header"]
numbers = st.builds(lambda m, e: Decimal(m).scaleb(e), st.integers(-99999, 99999), st.integers(-6, 3))
bars = numbers.map(abs)


@st.composite
def tables(draw):
    """The true columns, and the choices that spell them."""

    def one(*options):
        return draw(st.sampled_from(options))

    count = draw(st.integers(1, 7))

    def column(cells):
        return draw(st.lists(cells, min_size=count, max_size=count))

    return {
        "names": one(*NAMES),
        "values": [column(numbers), column(numbers), column(numbers)],
        "errors": column(bars),
        "ablator": column(st.sampled_from(["Be", "CH", "C", "Na", "max"])),
        "units": [one(*UNITS) for _ in range(3)],
        "unit style": one("{} ({})", "{} [{}]", "row"),
        "bar style": one("none", "cell", "std", "2σ"),
        "number": one(*NUMBERS),
        "separator": one(",", ";", "\t", "|", "   ", " ", "xlsx"),
        "decimal": one(".", ".", ","),
        "quoting": one(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        "encoding": one("utf-8", "utf-8-sig", "utf-16", "cp1252"),
        "newline": one("\n", "\r\n"),
        "mark": one("", "# "),
        "order": draw(st.permutations(range(4))),
        "named": one(False, True),
        "titles": draw(st.lists(st.sampled_from(TITLES), max_size=2)),
        "extras": draw(st.lists(st.sampled_from(EXTRAS), max_size=2, unique=True)),
    }


def rows_of(t):
    """The rows of cells. A plain string is a line of its own."""
    spaced = t["separator"] == " "

    def spelt(x):
        text = NUMBERS[t["number"]](x)
        return text.translate(str.maketrans(".,", ",.")) if t["decimal"] == "," else text

    names = [name.replace(" ", "_") if spaced else name for name in t["names"]]
    in_row = t["unit style"] == "row"
    heads = [
        t["unit style"].format(x, unit) if unit and not in_row else x for x, unit in zip(names, t["units"])
    ]
    columns = [
        [head, unit or "-", *map(spelt, own)] for head, unit, own in zip(heads, t["units"], t["values"])
    ]
    columns.append(["ablator", "-", *t["ablator"]])
    if t["bar style"] == "cell":
        columns[2][2:] = [
            f"{value} ± {spelt(bar).lstrip('+')}" for value, bar in zip(columns[2][2:], t["errors"])
        ]
    columns = [columns[index] for index in t["order"]]
    if t["bar style"] in ("std", "2σ"):
        suffix, factor = ("std", 1) if t["bar style"] == "std" else ("err_2sigma", 2)
        columns.append([f"{names[2]}_{suffix}", "-", *(spelt(factor * bar) for bar in t["errors"])])
    if t["named"]:
        columns.insert(0, ["shot", "-", *(f"N{row}" for row in range(len(t["errors"])))])
    header, units, *rows = map(list, zip(*columns))

    def summary(label, statistic):
        cells = {
            head: spelt(Decimal(f"{statistic(np.float64(x)):.4g}")) for head, x in zip(heads, t["values"])
        }
        return [[label, *(cells.get(head, "-") for head in header[1:])]] * t["named"]

    if "ditto" in t["extras"] and len(rows) > 1:
        rows[-1][-1] = '"'
    between = {"blank": "", "comment": "# 3 more, 4 lost", "rule": "-" * 20, "header": header}
    between["other header"] = header[::-1]
    rows[1:1] = [between[extra] for extra in t["extras"] if extra in between]
    rows += summary("Mean", np.mean) * ("mean" in t["extras"]) + summary("StdDev", np.std) * (
        "std" in t["extras"]
    )
    titles = [title.format(*names) for title in t["titles"]]
    return [*titles, [t["mark"] + header[0], *header[1:]], *[units] * (in_row and any(t["units"])), *rows]


def write(t, folder):
    if t["separator"] == "xlsx":
        book = openpyxl.Workbook()
        for row in rows_of(t):
            book.active.append([row] if isinstance(row, str) else row)
        book.save(folder / "table.xlsx")
        return folder / "table.xlsx"
    text = io.StringIO()
    for row in rows_of(t):
        if isinstance(row, str) or not t["separator"].strip(" "):
            text.write((row if isinstance(row, str) else t["separator"].join(row)) + t["newline"])
        else:
            options = {"delimiter": t["separator"], "quoting": t["quoting"], "lineterminator": t["newline"]}
            csv.writer(text, **options).writerow(row)
    (folder / "table.txt").write_bytes(text.getvalue().encode(t["encoding"]))
    return folder / "table.txt"


def is_plain(t):
    """Whether nothing in the table is open to two readings, so that it must not be refused."""
    doubtful = {"ditto", "other header", "mean", "std"} & set(t["extras"])
    return not doubtful and t["number"] != "grouped" and (t["decimal"] == ",") == (t["separator"] == ";")


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=EXAMPLES, derandomize=True, deadline=None)
@given(tables())
def test_a_table_reads_back_exactly_or_is_refused(tmp_path_factory, t):
    path, names = write(t, tmp_path_factory.getbasetemp()), t["names"]
    try:
        data = read(path, [*names[:2], "ablator"], names[2:], genuine=["*"])
    except InputError as error:
        assert not is_plain(t) or "`decimal`" in str(error) or "exponent" in str(error), rows_of(t)
        return
    found = data.inputs | data.outputs
    assert [found[name].tolist() for name in names] == np.float64(t["values"]).tolist(), rows_of(t)
    assert found["ablator"].tolist() == t["ablator"], rows_of(t)
    assert [data.units.get(name, "") for name in names] == t["units"], rows_of(t)
    expected = [] if t["bar style"] == "none" else [np.float64(t["errors"]).tolist()]
    assert [own.tolist() for own in data.errors.values()] == expected, rows_of(t)
