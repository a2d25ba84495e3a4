from types import SimpleNamespace

import numpy as np
import pytest

import icflib
from icflib.evaluation.known_parameters import posterior_coverage
from icflib.evaluation.outside_data import Task, load_task
from icflib.evaluation.outside_tasks import geometric_ratio, run_tasks, task_means


def test_a_split_keeps_a_group_on_one_side():
    shots = icflib.Dataset({"x": np.arange(12.0)}, {"y": np.arange(12.0)})
    task = Task(shots, shots, np.arange(12) // 2)
    for seed in range(10):
        train, test = task.split(3, seed)
        assert len(train) == 3 and set(task.groups[test]) == set(range(6)) - set(task.groups[train])


def test_the_scores_are_those_worked_by_hand():
    shots = icflib.Dataset({"x": [0, 1]}, {"y": [0, 4]})  # a standard deviation of 2
    guess = SimpleNamespace(mean={"y": np.ones(2)}, interval=lambda *_: (np.full(2, -1), np.full(2, 3)))
    found = Task(shots, shots, np.arange(2)).scores(guess, np.arange(2))
    assert found == pytest.approx({"error": 5 / 4, "held": 0.5, "interval score": (4 + 20 * 0.5) / 2})


def test_the_geometric_ratio_leaves_out_what_a_rival_did_not_run():
    found = {
        "a": {"icflib": {"error": [1, 1, 9]}, "rival": {"error": [8, 8, np.nan]}},
        "b": {"icflib": {"error": [2, 4, 6]}, "rival": {"error": [1, 2, 3]}},
        "c": {"icflib": {"error": [5, 5, 5]}},
    }
    expected = {"ratio": 0.5, "low": 0.5, "high": 0.5, "wins": 1, "tasks": 2}
    assert geometric_ratio(found, "rival") == pytest.approx(expected)


@pytest.mark.slow
def test_a_task_is_scored_and_its_test_shots_change_no_prediction(tmp_path):
    (tmp_path / "line").mkdir()
    x, at = np.linspace(1, 2, 30), np.linspace(1.1, 1.9, 12)
    np.savez(tmp_path / "line/sims.npz", **{"in/x": x, "out/y": x**2})
    np.savez(tmp_path / "line/shots.npz", **{"in/x": at, "out/y": 1.1 * at**2 + 0.2})
    (before,) = task_means(run_tasks(tmp_path, [5], [0])["5 shots"]).values()
    assert before["icflib"] < before["constant offset"] / 10 < before["no adaptation"] / 100

    task = load_task(tmp_path / "line")
    y, (_, test) = task.shots.outputs["y"], task.split(5, 0)
    y[test] += 1  # a model that had seen them would follow
    np.savez(tmp_path / "line/shots.npz", **{"in/x": at, "out/y": y})
    (after,) = task_means(run_tasks(tmp_path, [5], [0])["5 shots"]).values()
    assert after["icflib"] * y.var() == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_the_posteriors_hold_known_parameters_unless_a_discrepancy_is_wrongly_ruled_out():
    found = posterior_coverage(range(6))
    wrong = found.pop("one, but none allowed")
    assert wrong["held"] < 0.75 <= min(own["held"] for own in found.values())
    assert found["none, and none allowed"]["width"] < 0.25
