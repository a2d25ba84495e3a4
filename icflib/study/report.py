"""Join executed notebooks into one HTML page that needs no network.

Its first screen has every warning, and the outputs of the cells tagged `summary`, the last notebook's first.
A passage of prose tagged `optional` is left out, with its code, if that code showed nothing.
"""

import base64
import json
import re
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import nbformat
import ziamath
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from icflib.data.files import replacing
from icflib.study.parameters import Study, bundled, listed

MATHS = re.compile(r"`[^`]*`|\$\$(.+?)\$\$|\$(\S.*?)\$", re.DOTALL)
PYTHON_WARNING = re.compile(
    r"^\S.*?:\d+: UserWarning: (.*)\n(?:  .*\n)?", re.MULTILINE
)  # as Python prints it
STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #1c1c1c }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
section { border-top: 2px solid #ddd; margin-top: 3rem }
pre { font-size: 13px; overflow-x: auto; margin: .5rem 0 }
.input pre { background: #f6f6f6; padding: .6rem }
.prompt, .anchor-link { display: none }
img { max-width: 100%; height: auto }
img.display { display: block; margin: 1rem auto }
.warning { background: #fff4ec; border-left: 4px solid #D55E00; margin: .4rem 0; padding: .3rem .6rem }
.output_html { overflow-x: auto }
table { border-collapse: collapse; border: 0; font-size: 14px; margin: .6rem 0 }
th, td { padding: .2rem .7rem; border: 0; border-bottom: 1px solid #ddd; text-align: left }
"""


def equation(match: re.Match[str]) -> str:
    """LaTeX as an embedded picture. Code spans are left as they are."""
    if not (latex := match[1] or match[2]):
        return match[0]
    drawn = ziamath.Latex(latex, size=17, inline=not match[1])
    source = base64.b64encode(drawn.svg().encode()).decode()
    place = 'class="display"' if match[1] else f'style="vertical-align: {drawn.getyofst():.1f}px"'
    return f'<img {place} alt="{escape(" ".join(latex.split()))}" src="data:image/svg+xml;base64,{source}">'


def write_report(study: Study, notebooks: Sequence[Path], target: Path) -> list[str]:
    """Write the page, and return its warnings."""
    exporter, folders = HTMLExporter(template_name="basic"), _folders(study)
    sections, contents, summary, warnings = [], [], list[str](), []

    def render(cells: list[Any], code: bool) -> str:
        exporter.exclude_input = not code
        return exporter.from_notebook_node(nbformat.v4.new_notebook(cells=cells))[0]

    for path in notebooks:
        cells = [*_shown(nbformat.read(path, as_version=4).cells)]
        for cell in cells:
            _strip_folders(cell, folders)
            warnings += _warnings(cell)
        prose = [cell for cell in cells if cell.cell_type == "markdown"]
        heading = prose[0].source.partition("\n")[0].lstrip("# ") if prose else path.stem
        for cell in prose:
            cell.source = MATHS.sub(equation, cell.source)
        contents.append(f'<li><a href="#{escape(path.stem)}">{escape(heading)}</a></li>')
        # A report on a user's data is about the data. The code is in the notebooks beside it.
        body = render(cells, code=not study.own_problem)
        sections.append(f'<section id="{escape(path.stem)}">{body}</section>')
        if tagged := [cell for cell in cells if "summary" in cell.metadata.get("tags", ())]:
            for cell in tagged:
                cell.outputs = [
                    out for out in cell.outputs if "icflib_warning" not in out.get("metadata", {})
                ]
            summary.insert(0, re.sub(r' id="cell-id=[^"]*"', "", render(tagged, code=False)))
    warnings = list(dict.fromkeys(warnings))
    alerts = "".join(f'<p class="warning">{escape(text)}</p>' for text in warnings)
    page = (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{escape(study.name)}</title>'
        f"<style>{STYLE}{HtmlFormatter().get_style_defs('.highlight')}</style></head>"
        f"<body><h1>Study: {escape(study.name)}</h1><header>{alerts}{''.join(summary)}</header>"
        f"<nav><ul>{''.join(contents)}</ul></nav>{''.join(sections)}</body></html>"
    )
    with replacing(target) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return warnings


def _shown(cells: list[Any]) -> Iterator[Any]:
    """The cells, without the `optional` passages whose code showed nothing."""
    starts = [index for index, cell in enumerate(cells) if index == 0 or cell.cell_type == "markdown"]
    for start, stop in zip(starts, [*starts[1:], None]):
        passage = cells[start:stop]
        if "optional" not in passage[0].metadata.get("tags", ()) or any(c.get("outputs") for c in passage):
            yield from passage


def _warnings(cell: Any) -> list[str]:
    """What a cell showed with `warn`, and Python's warnings to the user, which this takes out of it."""
    found = []
    for output in cell.get("outputs", ()):
        if output.get("name") == "stderr":
            found += PYTHON_WARNING.findall(output.text)
            output.text = PYTHON_WARNING.sub("", output.text)
        elif text := output.get("metadata", {}).get("icflib_warning"):
            found.append(text)
    if found:
        cell.outputs = [output for output in cell.outputs if output.get("text") != ""]
    return found


def _folders(study: Study) -> re.Pattern[str]:
    """Matches the folders of the study's files, as text, HTML and code spell them."""
    paths = [Path(p) for value in study.parameters.values() for p in listed(value) if isinstance(p, str)]
    places = [*(path.parent for path in paths if path.is_absolute()), study.path.parent, Path.cwd()]
    names = {
        str(place / "_")[:-1] for place in [*places, bundled(), Path(sys.prefix)] if place.parent != place
    }
    spelt = {each for name in names for each in (name, escape(name), json.dumps(name)[1:-1])}
    return re.compile(rf"(?<![\w/])(?:{'|'.join(map(re.escape, sorted(spelt, key=len, reverse=True)))})")


def _strip_folders(node: Any, folders: re.Pattern[str]) -> None:
    """Shorten absolute paths in a cell, so that a report can be passed on."""
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        if isinstance(value, dict | list):
            _strip_folders(value, folders)
        elif isinstance(value, str) and key != "image/png":
            node[key] = folders.sub("", value)
