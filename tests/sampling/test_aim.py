"""Aimed runs go where the shots really lie, which is not where they were recorded."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import icflib
from icflib import Campaign, Dataset
from icflib.study.cli import main

BOUNDS = {"drive": (0, 1), "preheat": (0, 1)}
PREHEAT = 0.8  # of every shot, which none records


def simulator(point):
    drive, preheat = point["drive"], point["preheat"]
    return {
        "yield": np.sin(7 * drive + 2 * preheat) + 3 * preheat,
        "radius": np.cos(5 * drive) - 2 * preheat**2,
    }


def shots():
    drive = np.linspace(0.1, 0.4, 6)
    outputs = simulator({"drive": drive, "preheat": PREHEAT})
    return Dataset({"drive": drive}, outputs, errors=dict.fromkeys(outputs, np.full(6, 0.005)))


def near(points, drive, preheat):
    return np.mean((abs(points["drive"] - drive) < 0.2) & (abs(points["preheat"] - preheat) < 0.15))


def test_designs_alone_draw_the_runs():
    designs = {"drive": np.linspace(0.6, 0.8, 9), "preheat": 0.3}
    campaign = Campaign(None, BOUNDS).run(simulator, 24, designs=designs)
    assert near(campaign.data[16:].inputs, 0.7, 0.3) >= 0.75  # 0.12 at random


def test_designs_beyond_the_bounds_are_named():
    with pytest.warns(UserWarning, match="bounds of \\['drive'\\]"):
        Campaign(None, BOUNDS).run(simulator, 17, designs={"drive": 300, "preheat": 0.3})


@pytest.mark.slow
def test_runs_go_to_the_shots_and_the_designs_at_the_value_that_the_shots_lack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    designs = {"drive": np.linspace(0.7, 0.9, 9)}
    campaign, *others = (
        Campaign(path, BOUNDS, seed=seed).run(simulator, 32, batch=16, aim=shots(), designs=designs)
        for seed, path in enumerate(["c.h5", None, None])  # one batch alone is a small sample
    )
    for drive in (0.8, 0.25):  # 0.12 at random
        assert np.mean([near(own.data[16:].inputs, drive, PREHEAT) for own in (campaign, *others)]) >= 0.25

    icflib.adapt(campaign.fit(0.2), shots(), validate=False).save("model.h5")
    pd.DataFrame({**shots().inputs, **shots().outputs}).to_csv("shots.csv", index=False)
    Path("designs.csv").write_text("drive\n0.5\n0.55\n0.6\n")
    for name, flags in {"a.csv": "--aim model.h5", "b.csv": "--shots shots.csv"}.items():
        assert main(f"ask c.h5 -n 4 -o {name} {flags} --designs designs.csv".split()) == 0
        assert near(pd.read_csv(name), 0.55, PREHEAT) >= 0.25
        assert np.median(abs(pd.read_csv(name)["preheat"] - PREHEAT)) < 0.15
        campaign.cancel(campaign.pending)
