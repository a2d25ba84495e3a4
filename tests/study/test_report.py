import json
import re

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from icflib.study.parameters import Study, bundled
from icflib.study.report import write_report


def shows(text, tags=(), **metadata):
    output = new_output("display_data", {"text/plain": text}, metadata=metadata)
    return new_code_cell("the_code()", outputs=[output], metadata={"tags": list(tags)})


def report(folder, cells, **parameters):
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Title"), *cells]), folder / "01_a.ipynb")
    warnings = write_report(
        Study(folder / "s.yaml", [], parameters), [folder / "01_a.ipynb"], folder / "r.html"
    )
    return warnings, *(folder / "r.html").read_text().split("</header>")


def test_the_first_screen_has_each_warning_once_and_then_the_summaries(tmp_path):
    printed = "/lib/read.py:12: UserWarning: Took -999 for <missing>.\n  data = clean(data)\n"
    python = new_code_cell("", outputs=[new_output("stream", name="stderr", text=printed * 2)])
    cells = [shows("the verdict", ["summary"]), shows("a detail"), python, shows("odd", icflib_warning="odd")]
    warnings, top, rest = report(tmp_path, cells)
    assert warnings == ["Took -999 for <missing>.", "odd"]
    assert top.index("Took -999 for &lt;missing&gt;.") < top.index(">odd<") < top.index("the verdict")
    assert "a detail" not in top and "the_code" not in top and "the_code" in rest and "read.py" not in rest


def test_the_first_screen_puts_figures_and_their_captions_beside_the_words(tmp_path):
    cell = shows("the verdict", ["summary"])
    cell.outputs += [
        new_output("display_data", {"image/png": "AAAA"}),
        new_output("display_data", {"text/plain": "the caption"}, metadata={"icflib_caption": True}),
    ]
    _, top, _ = report(tmp_path, [cell, shows("odd", ["summary"], icflib_warning="Set `genuine`.")])
    figures, words = top.split('<div class="figures">')[1].split('<div class="words">')
    assert "base64,AAAA" in figures and "the caption" in figures and "the verdict" not in figures
    assert "the verdict" in words and "odd" not in words
    assert "<code>genuine</code>" in top and 'name="viewport"' in top


def test_the_terminals_line_on_the_device_is_left_out(tmp_path):
    printed = new_output("stream", name="stderr", text="  on cpu (1 thread)\nRuntimeWarning: overflow\n")
    _, _, rest = report(tmp_path, [new_code_cell("", outputs=[printed])])
    assert "on cpu" not in rest and "overflow" in rest


def test_the_prose_of_a_users_report_has_nothing_on_the_built_in_problems():
    for path in bundled().glob("notebooks/0[129]_*.ipynb"):
        for cell in nbformat.read(path, as_version=4).cells:
            if cell.cell_type == "markdown" and "demo" not in cell.metadata.get("tags", ()):
                assert not re.search("synthetic|implosion", cell.source, re.IGNORECASE), path.name


def test_a_users_report_has_no_code_and_no_passage_that_showed_nothing(tmp_path):
    unused, used = (new_markdown_cell(text, metadata={"tags": ["optional"]}) for text in ("Unused", "Needed"))
    cells = [unused, new_code_cell("pass"), used, new_code_cell("pass"), shows("a figure")]
    _, _, rest = report(tmp_path, cells, simulations="sims.csv")
    assert "Needed" in rest and "a figure" in rest and "Unused" not in rest and "the_code" not in rest


def test_the_report_has_no_absolute_path(tmp_path):
    data = "/scratch/me & µ/runs/sims.csv"
    cells = [
        new_code_cell(f"x = {json.dumps(data)}"),
        shows(f"Read {data} into {tmp_path}/out.", ["summary"]),
    ]
    _, top, rest = report(tmp_path, cells, simulations_arrays=[data])
    assert "Read sims.csv into out." in top and "scratch" not in rest and str(tmp_path) not in rest
