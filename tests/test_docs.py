"""The docs' examples run, their links lead somewhere, and they name every parameter."""

import re
import runpy
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import icflib
from icflib.study import parameters

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


def code(markdown):
    return "\n".join(block for language, block in FENCED.findall(markdown) if language == "python")


def anchors(page):
    """As GitHub makes them from the headings: a repeat gets a number."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text(page)), re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)}


def keys_in_tables(page):
    """The names in the first column of the tables that give defaults."""
    tables = re.findall(r"^\| \w+ \| default \| meaning \|\n((?:\|.*\n)+)", text(page), re.MULTILINE)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


SETUP, *EXAMPLES = text(ROOT / "docs/extending.md").split("\n## ")
KEYS = parameters.catalogue(ROOT.glob("notebooks/*.ipynb")).keys()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.partition("\n")[0])
def test_an_example_of_extending_gives_a_model_of_its_data(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec(code(SETUP) + code(example), names)
    model, data = names["model"], names["shots" if "icflib.adapt" in code(example) else "sims"]
    prediction = model.predict(data)
    low, high = prediction.interval("thrust")
    assert (low < high).all()
    assert np.mean((prediction.mean["thrust"] - data.outputs["thrust"]) ** 2) < 0.3**2  # the gap is 0.5
    if "class Offset" not in example:
        model.save("model.h5")
        again = icflib.load("model.h5").predict(data)
        np.testing.assert_allclose(again.mean["thrust"], prediction.mean["thrust"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", text(page))):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_every_parameter_of_a_notebook_is_documented():
    missing = KEYS - set().union(*map(keys_in_tables, PAGES))
    assert not missing


def test_notebooks_that_share_a_parameter_give_it_one_type_and_default():
    """A study is checked against only one of the types."""
    first = {}
    for notebook in sorted(ROOT.glob("notebooks/*.ipynb")):
        for name, kind in parameters.declared(notebook).items():
            own = kind, parameters.defaults(notebook).get(name)
            assert first.setdefault(name, own) == own, f"{name} in {notebook.name}"


def test_the_page_of_parameters_lists_none_that_is_gone():
    assert not keys_in_tables(ROOT / "docs/parameters.md") - KEYS


def test_the_measured_figures_are_those_of_the_committed_summaries():
    figures = runpy.run_path(str(ROOT / "tests" / "doc_figures.py"))
    assert sum(len(figures["BLOCK"].findall(text(page))) for page in PAGES) >= 7
    stale = [page.name for page in PAGES if figures["rewritten"](page) != text(page)]
    assert not stale, "run python tests/doc_figures.py"
