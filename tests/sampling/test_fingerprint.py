"""Which edits to a simulator stop a campaign from going on, and which do not."""

import runpy
import sys
from pathlib import Path

import pytest

from icflib import Campaign, InputError

SCRIPT = '''
import os, tempfile
import opacities

GAIN = {"y": 2.0}
JOB = os.environ["JOB"] + tempfile.mktemp()
calls = []

def scaled(a, power=1):
    return GAIN["y"] * a**power

def simulate(point):
    """Old words."""
    calls.append(JOB)
    y = scaled(point["a"]) + opacities.gold()
    return {"y": y} if point["a"] > 0.5 else None

budget = 4
y = "analysis"
'''


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def launch(budget, old="", new="", **options):
        texts = {"mine.py": SCRIPT, "opacities.py": "def gold():\n    return 0.25\n", "deck": "zones = 100"}
        assert any(old in text for text in texts.values())
        for name, text in texts.items():
            Path(name).write_text(text.replace(old, new) if old else text)
        monkeypatch.setenv("JOB", str(budget))
        sys.modules.pop("opacities", None)
        simulator = runpy.run_path(str(tmp_path / "mine.py"))["simulate"]
        return Campaign("c.h5", {"a": (0, 1)}).run(simulator, budget, depends_on=["deck"], **options)

    launch(4)
    yield launch
    sys.modules.pop("opacities", None)


@pytest.mark.parametrize(
    "old, new, named",
    [
        ("+ opacities", "- opacities", "simulate"),
        ("2.0", "3.0", "simulate"),
        ("power=1", "power=2", "simulate"),
        ("calls = []", "calls = []\nGAIN['y'] *= 2", "simulate"),
        ("0.25", "0.5", "module opacities"),
        ("zones = 100", "zones = 200", "deck"),
    ],
)
def test_an_edit_is_refused_until_the_runs_are_vouched_for(launch, old, new, named):
    with pytest.raises(InputError, match=f"2 runs from before an edit to .*{named}"):
        launch(6, old, new)
    launch(6, old, new, keep_runs=True)
    assert len(launch(8, old, new)) == 8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "old, new",
    [
        ("budget = 4", "budget = 6"),
        ('"analysis"', "calls, GAIN"),
        ("Old words", "New and\n    longer words"),
        ("    return 0.25", "    # from the tables\n    return (0.25)"),
        ("import os, tempfile", "import os, json, tempfile\n\n\n"),
    ],
)
def test_other_changes_are_not_edits(launch, old, new):
    assert len(launch(6, old, new)) == 6


def test_mending_and_retrying_keeps_the_finished_runs(launch):
    Campaign("c.h5").retry()
    with pytest.warns(UserWarning, match="kept from before the edit"):
        assert len(launch(4, "> 0.5", "> -1").data) == 4
    with pytest.raises(InputError, match="edit"):
        launch(6)
