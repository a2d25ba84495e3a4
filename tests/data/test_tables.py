import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icflib.data.tables import read_table, write_table
from icflib.errors import InputError

COLUMNS = ["flow", "bang time"]
LAYOUTS = {
    "clean": "flow,bang time\n1.5,2e16\n-3,4\n",
    "byte-order mark and CRLF": "\ufeffflow,bang time\r\n1.5,2e16\r\n-3,4",
    "case, spaces and order": " Bang_Time , note, FLOW\n2e16, a, 1.5\n4, b, -3\n",
    "titles and metadata": "Campaign 7\nflow,5\n\nflow,bang time\n1.5,2e16\n\n,\n# late\n-3,4\nTotal,9\n",
    "semicolons": "sep=;\nflow;bang time\n1,5;2,0e16\n-3;4\n",
    "tabs": "flow\tnote\tbang time\n1.5\t\t2e16\n-3\tx y\t4\n",
    "savetxt": "# flow bang_time\n 1.5  2.0D+16\n−3 4\n",
    "aligned": "flow    bang time\n----    ---------\n1.5     2e16\n-3      4\n",
    "markdown": "| flow | bang time |\n|---|---|\n| 1.5 | 2e16 |\n| -3 | 4 |\n",
    "units row": "flow,bang time\nmg/s,s\n1.5,2e16\n-3,4\n",
    "repeated header": "flow,bang time\n1.5,2e16\nflow,bang time\n-3,4\n",
    "trailing separators": "flow,bang time\n1.5,2e16,\n-3,4,\n",
}


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_clean_result(table, text):
    found = read_table(table(text), COLUMNS)
    assert {name: list(values) for name, values in found.items()} == {
        "flow": [1.5, -3],
        "bang time": [2e16, 4],
    }


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "4,5"], {}, [1.234, 4.5]),
        (["1.234", "4.5"], {}, [1.234, 4.5]),
        (["0,125", "2,125"], {}, [0.125, 2.125]),
        (["1,234", "7"], {"decimal": "."}, [1234, 7]),
        (["1,234", "7"], {"decimal": ","}, [1.234, 7]),
        (["1.234", "4,5"], {"decimal": ","}, [1234, 4.5]),
        (["1.234,5", "1.234.567", "1 234"], {}, [1234.5, 1234567, 1234]),
        (["1,234.5", "1,234,567"], {}, [1234.5, 1234567]),
        (["93,742,000", "982,000 ± 1"], {"decimal": "."}, [93742000, 982000]),
        (["1.0D+16", "0.25-100", "2.5 x 10^3", "5%"], {}, [1e16, 0.25e-100, 2500, 0.05]),
        (["n/a", "", "#N/A", "Failed"], {"missing": ["failed"]}, [np.nan] * 4),
    ],
)
def test_spellings_of_numbers(table, cells, options, expected):
    path = table("x;y\n" + "".join(f"1;{cell}\n" for cell in cells))
    np.testing.assert_array_equal(read_table(path, ["x"], ["y"], **options)["y"], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('flow,bang time\n2.5,"1,234"\n', "line 2, column 'bang time': '1,234'.*`decimal`"),
        ("flow;bang time\n1.234;7\n", "line 2.*`decimal`"),
        ("flow\tbang time\n2,5\t1.234\n", "line 2.*`decimal`"),
        ("flow\tbang time\n3.196.000\t726.000\n", "line 2.*`decimal`"),
        ("flow,bang time\n1,2\n3,4\n1,234,5\n", "line 4 has 3 cells"),
        ("flow,bang time\n1,2\n3", "line 3 has 1 cells"),
        ('flow,bang time,note\n1,2,"open\n3,4,x\n', "line 2.*quotes"),
        ("flow,bang time\n1,about 2\n", "line 2.*not a number"),
        ("flow,bang time\n1,4.5 ± 0.2e16\n", "exponent"),
        ("flow,bang time\n1,\n", "line 2: 'bang time' is missing"),
        ("flow,bang time,flow\n1,2,3\n", "could be any of"),
        ("flow,bang tme\n1,2\n", "Is it 'bang tme'"),
        ("flow,bang time\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("", "empty"),
    ],
)
def test_faults_name_their_cause(table, text, message):
    with pytest.raises(InputError, match=message):
        read_table(table(text), COLUMNS)


def test_names_that_differ_only_in_case_stay_apart(table):
    assert list(read_table(table("T,x\n1,2\n"), ["T"], ["t"])) == ["T"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
def test_what_excel_saves_needs_no_option(table, encoding):
    path = table("Été\r\nflow\tbang time (µs)\tnote\r\n1\t2 ± 0.1\tgrößer\r\n", encoding)
    found = read_table(path, COLUMNS, text=["note"], units={"bang time": "ns"})
    assert found == {"flow": [1], "bang time": pytest.approx([2000]), "note": ["größer"]}


def test_a_header_unit_is_converted(table):
    found = read_table(table("bang time [ns]\n2\n"), ["bang time"], units={"bang time": "s"})
    assert found["bang time"] == pytest.approx([2e-9], rel=1e-14, abs=0)


def test_workbook_sheets_and_uncalculated_formulas(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me"])
    for title, value in [("2024", 1.234), ("2025", "=1+1")]:
        sheet = book.create_sheet(title)
        sheet.append(COLUMNS), sheet.append([value, "2,5"])
    book.save(path)
    assert read_table(path, COLUMNS, sheet="2024") == {"flow": [1.234], "bang time": [2.5]}
    with pytest.raises(InputError, match="Set `sheet`"):
        read_table(path, COLUMNS)
    with pytest.raises(InputError, match="'=1\\+1' is not a number"):
        read_table(path, COLUMNS, sheet="2025")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@given(values=st.lists(st.floats(), min_size=9, max_size=9))
def test_tables_round_trip_exactly(tmp_path_factory, suffix, values):
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    names = ["=1+1", "#1", "Total", "'=x", "007", 'a,"b";c', "@µ", "-3", "#N/A"]
    write_table(path, {"name": names, "+x": np.arange(9), "y": values})
    found = read_table(path, ["+x"], ["y"], text=["name"])
    assert list(found["name"]) == names and list(found["+x"]) == list(range(9))
    np.testing.assert_array_equal(found["y"], values)


def test_written_text_is_never_a_formula(tmp_path):
    for suffix in ("csv", "xlsx"):
        write_table(tmp_path / f"t.{suffix}", {"=a": ["=1+1"], "x": [-1.5]})
    assert (tmp_path / "t.csv").read_text() == '"\'=a","x"\n"\'=1+1",-1.5\n'
    rows = openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows
    assert [cell.data_type for row in rows for cell in row] == ["s", "s", "s", "n"]


def test_a_refused_write_keeps_the_old_file(tmp_path):
    write_table(tmp_path / "t.csv", {"x": [1.0]})
    with pytest.raises(InputError, match="one length"):
        write_table(tmp_path / "t.csv", {"x": [1, 2], "y": [1]})
    assert read_table(tmp_path / "t.csv", ["x"]) == {"x": [1.0]}
