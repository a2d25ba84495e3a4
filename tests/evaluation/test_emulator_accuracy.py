import json

import numpy as np

from icflib.evaluation import emulator_accuracy
from icflib.evaluation.outside_data import load_task


def write_task(folder):
    """A synthetic task whose output is linear in a pulse of two shapes."""
    folder.mkdir()
    time = np.linspace(0, 1, 12)
    pulse = np.random.default_rng(0).random((50, 2)) @ np.array([time, time**2])
    arrays = {"in/pulse": pulse, "out/y": 20 + pulse.sum(1), "axis": time}
    np.savez(folder / "sims.npz", **arrays)
    np.savez(folder / "shots.npz", **arrays, **{"err/y": np.full(50, 0.1), "group": np.arange(50) // 5})
    return arrays


def test_a_task_has_its_axis_error_bars_and_groups(tmp_path):
    arrays = write_task(tmp_path / "task")
    sims, shots, groups = load_task(tmp_path / "task")
    assert np.array_equal(sims.axes["pulse"][0], arrays["axis"]) and not sims.errors
    assert shots.errors["y"].tolist() == [0.1] * 50 and groups[-1] == 9


def test_the_command_scores_runs_that_the_model_never_saw(tmp_path, monkeypatch):
    write_task(tmp_path / "task")
    train, test = emulator_accuracy.split(tmp_path, "task", 0, raw=True)
    assert len(test) == 10 and not np.isin(test.outputs["y"], train.outputs["y"]).any()
    monkeypatch.setattr(emulator_accuracy, "DESIGNS", 10)
    emulator_accuracy.main([str(tmp_path), str(tmp_path / "results.json")])
    assert json.loads((tmp_path / "results.json").read_text())["task, emulate, split 0"]["error"] < 1e-12
