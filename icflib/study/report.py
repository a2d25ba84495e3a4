"""Join executed notebooks into one HTML page that needs no network.

Its first screen has every warning, and the outputs of the cells tagged `summary`, the last notebook's first:
figures on the left, and words and tables on the right.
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
from icflib.study.display import marked_up
from icflib.study.parameters import Study, bundled, listed

MATHS = re.compile(r"`[^`]*`|\$\$(.+?)\$\$|\$(\S.*?)\$", re.DOTALL)
PYTHON_WARNING = re.compile(
    r"^\S.*?:\d+: UserWarning: (.*)\n(?:  .*\n)?", re.MULTILINE
)  # as Python prints it
DEVICE = re.compile(r"^  on (?:cpu|cuda|mps).*\n", re.MULTILINE)  # meant for the terminal
STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #1c1c1c; background: white }
body { max-width: 88rem; margin: .6rem auto 2rem; padding: 0 1rem; overflow-wrap: break-word }
nav, section { max-width: 60rem; margin: 2rem auto 0; border-top: 2px solid #ddd }
header { font-size: 14px; line-height: 1.35 }
header h1 { font-size: 22px; margin: 0 0 .3rem }
header p, header ul { margin: .4rem 0 }
header ul { padding-left: 1.2rem }
header table { font-size: 13px }
header th, header td { padding: .1rem .4rem }
header td { white-space: nowrap }
.summary { display: flex; flex-wrap: wrap; gap: 0 1.5rem; margin-top: .5rem }
.figures { flex: 0 1 auto; width: min-content; min-width: min(100%, 32rem); max-width: 48rem }
.figures img { max-width: min(48rem, 100vw - 2rem) }
.words { flex: 1 1 24rem; min-width: 0 }
pre { font-size: 13px; overflow-x: auto; margin: .5rem 0 }
.input pre { background: #f6f6f6; padding: .6rem }
.prompt, .anchor-link { display: none }
img { max-width: 100%; height: auto }
img.display { display: block; margin: 1rem auto }
.warning { background: #fff4ec; border-left: 4px solid #D55E00; margin: .2rem 0; padding: .15rem .6rem }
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
    sections, contents, summary, warnings = [], [], list[Any](), []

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
        tagged = [cell for cell in cells if "summary" in cell.metadata.get("tags", ())]
        summary[:0] = [output for cell in tagged for output in cell.get("outputs", ())]
    warnings = list(dict.fromkeys(warnings))
    alerts = "".join(f'<p class="warning">{marked_up(text)}</p>' for text in warnings)
    columns = "".join(
        f'<div class="{name}">{render([nbformat.v4.new_code_cell(outputs=outputs)], code=False)}</div>'
        for name, outputs in _columns(summary).items()
        if outputs
    )
    page = (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{escape(study.name)}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{STYLE}{HtmlFormatter().get_style_defs('.highlight')}</style></head>"
        f"<body><header><h1>Study: {escape(study.name)}</h1>{alerts}"
        f'<div class="summary">{columns}</div></header>'
        f"<nav><ul>{''.join(contents)}</ul></nav>{''.join(sections)}</body></html>"
    )
    with replacing(target) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return warnings


def _columns(outputs: list[Any]) -> dict[str, list[Any]]:
    """The figures with their captions, and everything else but warnings."""
    columns: dict[str, list[Any]] = {"figures": [], "words": []}
    for output in outputs:
        if "icflib_warning" not in (marks := output.get("metadata", {})):
            drawn = "icflib_caption" in marks or "image/png" in output.get("data", {})
            columns["figures" if drawn else "words"].append(output)
    return columns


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
            output.text = DEVICE.sub("", PYTHON_WARNING.sub("", output.text))
        elif text := output.get("metadata", {}).get("icflib_warning"):
            found.append(text)
    if "outputs" in cell:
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
