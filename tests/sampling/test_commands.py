"""`icflib ask`, `icflib tell` and the input-deck example."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import icflib
from icflib.study.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "input_deck"


def command(line):
    return main(line.split())


@pytest.fixture
def points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("ask c.h5 -n 5 -o points.csv --bounds T=1:100 Z=-1:4 --log T") == 0
    return pd.read_csv("points.csv")


def test_a_half_filled_table(points):
    points.assign(y=[1, "", "nan", "", 5], failure=["", "", "", "node lost", ""])[::-1].to_csv("results.csv")
    assert command("tell c.h5 results.csv --outputs y") == command("tell c.h5 results.csv") == 0
    campaign = icflib.Campaign("c.h5")
    assert campaign.data.outputs["y"].tolist() == [1, 5] and len(campaign) == 5
    assert [reason for _, reason in campaign.failures][1] == "node lost"
    assert command("ask c.h5 --pending -o left.csv") == 0
    assert pd.read_csv("left.csv").to_numpy() == pytest.approx(points[1:2].to_numpy())
    assert command("tell c.h5 left.csv --failed cancelled") == 0
    assert len(campaign.failures) == 3


def test_one_file_a_run_and_a_bad_file_holds_up_no_other(points, capsys):
    Path("cut.npz").write_bytes(b"PK")
    np.savez("one.npz", **points.iloc[3], spectrum=np.arange(7.0))
    np.savez("two.npz", **points[:2], spectrum=np.ones((2, 7)))
    np.savez("short.npz", **points.iloc[4], spectrum=np.ones(6))
    assert command("tell c.h5 short.npz one.npz cut.npz two.npz --outputs spectrum") == 1
    printed = capsys.readouterr()
    assert "cut.npz" in printed.err and "shapes {'spectrum': (7,)}: run 5" in printed.out
    assert icflib.Campaign("c.h5").data.outputs["spectrum"].sum(1).tolist() == [7, 7, 21]


def test_ids_alone_find_the_runs_and_a_correction_must_be_asked_for(points, capsys):
    def tell(rows, flags=""):
        Path("results.csv").write_text("id,y\n" + rows)
        return command(f"tell c.h5 results.csv --outputs y {flags}")

    campaign = icflib.Campaign("c.h5")
    assert tell("4,40\n2,2000\n") == 0 and tell("1,10\n2,20\n") == 1
    assert "line 3" in capsys.readouterr().err and len(campaign.data) == 2
    assert tell("1,10\n2,20\n", "--replace") == 0 and campaign.data.outputs["y"].tolist() == [10, 20, 40]
    assert tell("4,40\n", "--failed typo") == 1 and tell("4,40\n", "--failed typo --replace") == 0
    assert command("tell c.h5 points.csv --failed expired") == 0
    assert repr(campaign) == "Campaign(2 done, 2 failed, 0 pending, 1 withdrawn)"


def test_tell_converts_units_and_takes_the_options_of_read(points, capsys):
    assert command("ask u.h5 -n 1 -o u.csv --bounds T=1:5000:eV") == 0
    Path("a.csv").write_text("T [keV],y [kJ]\n2,3\n")
    Path("b.csv").write_text("temp;y\n40,5;500,0\n")
    Path("c.csv").write_text("T,y [m]\n7,1\n")
    assert command("tell u.h5 a.csv --outputs y") == 0
    assert "keV" in capsys.readouterr().out
    assert command("tell u.h5 b.csv --rename T=temp --units y=J --decimal ,") == 0
    assert command("tell u.h5 c.csv") == 1
    data = icflib.Campaign("u.h5").data
    assert data.inputs["T"] == pytest.approx([2000, 40.5]) and data.outputs["y"] == pytest.approx([3, 0.5])


def test_categories_and_whole_numbers_pass_through_tables(points):
    assert command("ask m.h5 -n 6 -o m.csv --bounds ablator=Be,CH layers=1:4 T=0:1 --whole layers") == 0
    table = pd.read_csv("m.csv")
    assert set(table.ablator) == {"Be", "CH"} and table.layers.dtype == int
    table.drop(columns="id").round(3).assign(y=table.id)[::-1].to_csv("results.csv", index=False)
    assert command("tell m.h5 results.csv --outputs y") == 0
    assert icflib.Campaign("m.h5").data.outputs["y"].tolist() == [1, 2, 3, 4, 5, 6]


def test_ask_obeys_and_prints_its_device(points, capsys):
    assert command("ask c.h5 -n 1 -o a.csv --device cuda:99") == 1 and len(icflib.Campaign("c.h5")) == 5
    assert command("ask c.h5 -n 1 -o a.csv --device cpu") == 0 and "on cpu" in capsys.readouterr().out


def test_tell_needs_neither_flock_nor_torch(points):
    points.assign(y=1).to_csv("results.csv", index=False)
    script = (
        "import errno, fcntl, sys\nfrom icflib.study.cli import main\n"
        "def flock(*_): raise OSError(errno.ENOSYS, 'no locks')\nfcntl.flock = flock\n"
        "sys.exit(main('tell c.h5 results.csv --outputs y'.split()) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
    assert len(icflib.Campaign("c.h5").data) == 5


def test_refusals_ask_for_nothing(points):
    before = Path("points.csv").read_text()
    lines = ["ask c.h5 -n 2 -o points.csv", "ask other.h5 -n 2 -o p.csv", "tell c.h5 points.csv"]
    assert [command(line) for line in lines] == [1, 1, 1]
    assert Path("points.csv").read_text() == before and len(icflib.Campaign("c.h5")) == 5


def test_constraint_from_a_file(points, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("rule.py").write_text("def hot(point):\n    return point['T'] > 50\n")
    assert command("ask c.h5 -n 4 -o hot.csv --constraint rule.py:hot") == 0
    assert (pd.read_csv("hot.csv")["T"] > 50).all()


@pytest.mark.slow
def test_input_deck_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLE / "wrapper.py"))
    example["main"](28)
    point = {"temperature": 1.5, "density": 1.0, "thickness": 20.0}
    predicted = icflib.load("slab-emulator.h5").predict(point).mean["spectrum"][0]
    assert predicted == pytest.approx(example["simulate"](point)["spectrum"], rel=0.1)
    with pytest.raises(RuntimeError, match="did not converge"):
        example["simulate"]({"temperature": 0.6, "density": 8.0, "thickness": 20.0})
