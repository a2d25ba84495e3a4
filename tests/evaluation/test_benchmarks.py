"""That each benchmark measures what it says. No test here asserts a time."""

import json

import numpy as np
import pytest

import icflib
from icflib.evaluation import interface_benchmark as benchmark
from icflib.evaluation import network_benchmark as networks
from icflib.evaluation import sweep_benchmark as sweeps
from icflib.surrogate.transformer import Size
from icflib.transfer import protocols
from icflib.transfer.benchmark import paper_study
from icflib.transfer.finetune.grid import Grid


def test_a_process_has_its_own_peak_memory_and_a_failure_is_not_a_time(tmp_path):
    ballast = np.ones(2**26)  # half a gigabyte in the parent
    small, large = (benchmark.watched(["-c", f"b'x' * {size}"], tmp_path)[1] for size in (1, 300_000_000))
    assert small < 0.1 and 0.3 < large < ballast.nbytes / 1e9
    with pytest.raises(icflib.InputError, match="ZeroDivisionError"):
        benchmark.watched(["-c", "1 / 0"], tmp_path)


def test_computing_leaves_out_the_cells_that_import_or_draw(tmp_path, monkeypatch):
    def cell(source, seconds, **data):
        return {
            "source": [source],
            "metadata": {"papermill": {"duration": seconds}},
            "outputs": [{"data": data}],
        }

    cells = [cell("from icflib import a", 1), cell("fit()", 20), cell("plot()", 2, **{"image/png": ""})]
    (tmp_path / "01.ipynb").write_text(json.dumps({"cells": cells}))
    monkeypatch.setattr(benchmark, "watched", lambda *_: (25.0, 1.0))
    assert benchmark.overhead(tmp_path / "study.yaml", tmp_path)["ratio"] == 1.25


def test_a_small_scale_keeps_enough_shots_and_runs(tmp_path):
    assert list(benchmark.interfaces(tmp_path / "small", 0.05, "read", ["Python"])) == ["read"]
    rows = [len((tmp_path / f"small/{name}.csv").read_text().splitlines()) - 1 for name in benchmark.COUNTS]
    assert rows == [250, 5, 500, 20]


def test_pretraining_is_timed_only_once_it_is_as_good(toy, monkeypatch):
    monkeypatch.setattr(networks, "ADAM_RATES", [1e-9, 1e-3])
    found = networks.pretrain_vs_plain(toy(200), 1, 10, "cpu")
    assert found["plain rate"] == 1e-3
    assert found["error"] <= found["plain error"] and found["ratio"] > 0
    monkeypatch.setattr(networks, "SHARES", [0.05])
    assert np.isnan(networks.pretrain_vs_plain(toy(200), 1, 10, "cpu")["ratio"])


def test_the_plain_loop_trains_once_for_all_epoch_counts_and_corrections(
    surrogate, ragged_shots, monkeypatch
):
    monkeypatch.setattr(sweeps, "seconds_for", lambda *_: 3.0)  # one second a run, for three layers
    grid, splits = Grid.of(surrogate, "full"), protocols.leave_out(5)
    assert sweeps.plain_seconds(surrogate, ragged_shots, splits, grid) == len(grid) / (12 * 4) * 5 * 4
    assert sweeps.runs_saved(protocols.leave_out(10)) == 2


def test_the_papers_study_is_one_call():
    found = paper_study("cpu", Size(8, 1, 8, 1), {"losses": "L2", "rates": 1e-3, "epochs": 1})
    assert (found["device"], found["settings"]) == ("cpu", 16)
