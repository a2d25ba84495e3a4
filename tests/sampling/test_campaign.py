import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from icflib import Campaign, Dataset, InputError
from icflib.data import files

BOUNDS = {"a": (0, 1), "b": (0, 1)}


def wave(point):
    return {"y": np.sin(4 * point["a"]) + point["b"] ** 2}


def first_candidates(campaign, candidates, count):
    return np.arange(count)


def matrix(points):
    return np.stack(list(points.values()), axis=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "campaign.h5"


def test_batches_are_spread_out_and_avoid_pending_points():
    campaign = Campaign(None, BOUNDS).run(wave, 16)
    first, second = matrix(campaign.ask(6)), matrix(campaign.ask(6))
    assert pdist(first).min() > 0.08 and cdist(first, second).min() > 0.04


def test_points_go_where_the_function_is_hard():
    campaign = Campaign(None, BOUNDS).run(lambda p: np.tanh(25 * (p["a"] - 0.7)) * (1 + p["b"]), 48)
    assert np.mean(abs(campaign.data.inputs["a"][16:] - 0.7) < 0.15) > 0.55  # 0.3 at random


def test_failures_are_recorded_and_steer_away():
    def fragile(point):
        if point["a"] + point["b"] > 1.2:  # 32% of the box
            raise ArithmeticError("no convergence")
        return wave(point)

    campaign = Campaign(None, BOUNDS).run(fragile, 56)
    assert {reason for _, reason in campaign.failures} == {"ArithmeticError: no convergence"}
    assert campaign.store.read().status[16:].count("failed") <= 6
    campaign.retry()
    assert len(campaign.run(wave, 56, keep_runs=True).data) == 56


def test_every_kind_of_bad_result_costs_one_run():
    good = {"y": [1, 2]}
    results = iter(
        [{"y": np.nan}, good, {"y": [1, np.inf]}, {"y": [1]}, None, {**good, "z": "text"}, SystemExit, good]
    )

    def simulator(point):
        return sys.exit(3) if (result := next(results)) is SystemExit else result

    with pytest.warns(UserWarning, match="most runs.*run 4"):
        campaign = Campaign(None, BOUNDS).run(simulator, 8)
    assert len(campaign.data) == 2 and campaign.runs[6]["outputs"]["y"].tolist() == [1, 2]
    expected = ["NaN", "1 of 2 values", "shapes", "None", "not an array", "SystemExit"]
    assert [word in reason for word, (_, reason) in zip(expected, campaign.failures)] == [True] * 6


def test_a_broken_simulator_does_not_spend_the_budget():
    campaign = Campaign(None, BOUNDS)
    with pytest.raises(InputError, match="All 16 runs failed.*KeyError"):
        campaign.run(lambda point: point["c"], 500)


def test_a_simulator_that_breaks_midway_does_not_spend_the_budget():
    campaign, licences = Campaign(None, BOUNDS), iter(range(20))
    with pytest.raises(InputError, match="The last 2. runs failed.*StopIteration"):
        campaign.run(lambda point: next(licences), 500, acquisition=first_candidates)
    assert len(campaign.data) == 20


def test_runs_of_one_value_never_meet_a_tolerance():
    with pytest.warns(UserWarning, match="same 'yield'"):
        campaign = Campaign(None, BOUNDS, log_outputs=["yield"])
        campaign.run(lambda point: {"yield": 0, "radius": point["a"]}, 32, tolerance=0.5)
    assert len(campaign) == 32


@pytest.mark.parametrize("other", [{}, {"radius": lambda point: point["a"]}])
def test_runs_go_on_looking_for_a_cliff(other):
    def simulator(point):
        return {"yield": max(0, point["a"] + point["b"] - 1.7), **{k: f(point) for k, f in other.items()}}

    campaign = Campaign(None, BOUNDS, seed=1).run(simulator, 40, tolerance=0.01)
    yields = campaign.data.outputs["yield"]
    assert not yields[:16].any() and yields.any()


def test_a_placeholder_is_not_learned():
    campaign = Campaign(None, BOUNDS)
    points = campaign.ask(20)
    campaign.tell(points, {"y": np.where(points.ids == 5, -999, 1 + points["a"])})
    with pytest.warns(UserWarning, match="-999.*run 5"):
        assert campaign.fit(0.1).predict(points).mean["y"] == pytest.approx(1 + points["a"], abs=0.01)
        assert len(campaign.ask(3).ids) == 3


def test_a_batch_has_no_twins_even_at_a_jump():
    campaign = Campaign(None, {"a": (0, 1)}).run(lambda point: float(point["a"] > 0.3), 12)
    campaign.ask(30)
    assert pdist(campaign.store.read().inputs).min() >= 0.002


def test_starting_points_are_not_asked_for_again_after_rounding():
    campaign = Campaign(None, BOUNDS)
    first = campaign.ask(4)
    campaign.tell({name: values.round(1) for name, values in first.items()}, {"y": first["a"]}, ids=first.ids)
    assert cdist(matrix(first), matrix(campaign.ask(4))).min() > 0.05


def test_ones_own_acquisition_rule():
    def largest(campaign, candidates, count):
        return np.argsort(-campaign.fit(0.1).predict(candidates).mean["y"])[:count]

    campaign = Campaign(None, BOUNDS).run(lambda p: {"y": p["a"] - p["b"]}, 20, acquisition=largest)
    assert campaign.data.outputs["y"][16:].min() > 0.9
    for wrong in ([0, 0], [10**6], [0.5], None, [0, 1, 2]):
        with pytest.raises(InputError, match="indices of up to 2"):
            campaign.ask(2, acquisition=lambda *_, wrong=wrong: wrong)


def test_categories_and_whole_numbers(path):
    def capsule(point):
        assert type(point["layers"]) is int
        return {"y": {"Be": 1, "CH": 3, "HDC": -2}[point["ablator"]] * point["T"] + point["layers"]}

    bounds = {"ablator": ["CH", "Be", "HDC"], "layers": range(1, 5), "T": (0, 1)}
    Campaign(path, bounds).run(capsule, 32)
    campaign = Campaign(path, bounds)
    assert set(campaign.data.inputs["layers"]) == {1, 2, 3, 4} and not campaign.failures
    predicted = campaign.fit(0.3).predict({"ablator": ["Be", "HDC"], "layers": 2, "T": 0.5}).mean["y"]
    assert predicted == pytest.approx([2.5, 1], abs=0.1)
    for wrong in ({"ablator": "Au"}, {"layers": 2.5}):
        with pytest.raises(InputError, match="Au|whole numbers"):
            campaign.tell({"ablator": "Be", "layers": 2, "T": 0.5} | wrong, {"y": 1})
    with pytest.warns(UserWarning, match="8 runs lie outside|1. runs lie outside|9 runs lie outside"):
        Campaign(path, bounds | {"ablator": ["HDC", "Au", "Be"]})
    assert set(campaign.data.inputs["ablator"]) == {"Be", "HDC"}
    assert all(run["outputs"]["y"] == capsule(run["point"])["y"] for run in campaign.runs.values())
    assert "Au" in (asked := campaign.ask(6)["ablator"]) and "CH" not in asked


def test_a_finite_space_is_run_once_through():
    campaign = Campaign(None, {"n": (1, 11), "wall": ["Au", "U"]}, whole=["n"])
    campaign.run(lambda point: point["n"] ** 2, 100)
    assert len(campaign) == len({tuple(run["point"].values()) for run in campaign.runs.values()}) == 22


def test_bounds_can_be_narrowed_and_widened_again(path):
    campaign, narrow = Campaign(path, BOUNDS).run(wave, 16), {"b": (0, 1), "a": (0, 0.5)}
    everything, late = campaign.data, campaign.ask(4)
    with pytest.warns(UserWarning, match="outside"):
        Campaign(path, narrow)
        other = Campaign(None, narrow)
        other.tell(everything)
    assert len(campaign.data) == len(other.data) == 8
    with pytest.warns(UserWarning, match="outside"):
        campaign.tell(late, wave(late))
    assert campaign.run(wave, 26).data.inputs["a"].max() <= 0.5
    with pytest.warns(UserWarning, match="0 runs lie outside"):
        assert len(Campaign(path, BOUNDS).data) == 26


def test_a_budget_too_large_for_the_outputs_is_refused_after_one_batch():
    campaign = Campaign(None, BOUNDS)
    with pytest.raises(InputError, match="within 1250 runs"):
        campaign.run(lambda point: np.ones((200, 200)), 2000, batch=2)
    assert len(campaign.data) == 2


def test_constraint_holds_and_cannot_be_forgotten(path):
    campaign = Campaign(path, BOUNDS, constraint=lambda p: p["a"] < p["b"]).run(wave, 24)
    assert (campaign.data.inputs["a"] < campaign.data.inputs["b"]).all()
    with pytest.raises(InputError, match="constraint"):
        Campaign(path).ask()


def test_pool_rows_are_used_once_until_they_run_out():
    points = dict(zip(BOUNDS, np.random.default_rng(0).random((2, 26))))
    pool = Dataset(points, wave(points), units={"y": "m"})
    data = Campaign(None, BOUNDS).run(pool[[*range(26), 0, 1]], 100).data
    assert sorted(data.outputs["y"]) == sorted(pool.outputs["y"]) and data.units == {"y": "m"}


def test_thirty_inputs():
    campaign = Campaign(None, {f"x{k}": (0, 1) for k in range(30)})
    points = campaign.ask(128)
    campaign.tell(points, {"y": np.sin(3 * points["x4"]) + points["x17"]})
    assert np.unique(matrix(campaign.ask(5)), axis=0).shape == (5, 30)


@pytest.mark.slow
def test_stops_at_a_tolerance_that_it_has_met():
    campaign = Campaign(None, BOUNDS).run(wave, 200, tolerance=0.002)
    points = dict(zip(BOUNDS, np.random.default_rng(0).random((2, 1000))))
    error = campaign.fit().predict(points).mean["y"] - wave(points)["y"]
    assert 16 < len(campaign) < 100 and np.sqrt(np.mean(error**2)) < 0.004 * wave(points)["y"].std()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda c: c.tell({"a": [0.1, 7], "b": [0.1, 0.2]}, {"y": [1, 2]}), "Row 2: 'a' is 7"),
        (lambda c: c.tell({"a": [0.1], "b": [0.1]}, {"y": [1, 2]}), "a row for each"),
        (lambda c: c.tell({"a": [0.1, 0.5], "b": [0.1, 0.5]}, {"y": [1, 2]}), "Row 2: run 1 .*`replace`"),
        (lambda c: c.tell({"a": 0.1, "b": 0.1}, {"a": 1}), "both an input and an output"),
        (lambda c: c.tell({"a": 0.1, "b": 0.1}), "`outputs`"),
        (lambda c: c.tell(ids=7, outputs={"y": 1}), "no run with the id 7"),
        (lambda c: c.tell({"a": 0.1, "b": 0.5, "id": 1}, {"y": 1}), "'a' is 0.1, but run 1 has 0.5"),
        (lambda c: c.tell(Dataset({"a": [5.0], "b": [0.5]}, {"y": [1.0]})), "Check its unit"),
        (lambda c: c.withdraw({"a": 0.1, "b": 0.1}), "no finished run"),
        (lambda c: c.ask(acquisition="best"), "a function"),
        (lambda c: c.ask(aim="model.h5"), "from `adapt`"),
        (lambda c: c.ask(aim=Dataset({"c": [1.0]}, {"y": [1.0]})), "simulator of"),
        (lambda c: c.run(wave, 9, designs={"a": 0.5}), "'b' is missing"),
        (lambda c: c.run(wave, 9, depends_on=["no-such-deck"]), "no-such-deck"),
        (lambda c: Campaign(c.store.path, device="tpu").run(wave, 9), "Unknown device"),
        (lambda c: c.tell({"a": 0.1}, {"y": 1}), "'b' is missing"),
        (lambda c: c.tell({"a": 0.1, "b": 0.1}, [1]), "by name"),
        (lambda c: c.ask(0), "whole number"),
        (lambda c: c.ask(10**9), "5000"),
        (lambda c: c.ask(5000), "would have 5001"),
        (lambda c: c.run(Dataset({"a": [5.0], "b": [0.5]}, {"y": [1.0]}), 9), "None of the pool's 1 runs"),
        (lambda c: c.run(wave, 2.5), "budget"),
        (lambda c: c.run(wave, 5, time_limit=-1), "time_limit"),
        (lambda c: c.fit(), "takes 6"),
        (lambda c: Campaign(c.store.path, {"a": (10, 20), "b": (0, 1)}), "does not overlap"),
        (lambda c: Campaign(c.store.path, {"a": (0, 1)}), "started with bounds"),
        (lambda c: Campaign(c.store.path, {"a": ["x", "y"], "b": (0, 1)}), "started with categories"),
        (lambda c: Campaign(c.store.path, seed=5), "started with seed"),
    ],
)
def test_refusals_leave_the_file_alone(path, call, message):
    campaign = Campaign(path, BOUNDS)
    campaign.tell({"a": 0.5, "b": 0.5}, {"y": 1})
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        call(campaign)
    assert path.read_bytes() == before


def test_another_file_is_never_overwritten(path):
    Dataset({"a": [1.0]}).save(path)
    with pytest.raises(InputError, match="holds 'dataset'"):
        Campaign(path, BOUNDS)


def test_the_first_stored_format_opens(path):
    tree = {"bounds": {"a": [1.0, 9.0]}, "log": ["a"], "log_outputs": [], "seed": 0, "constrained": False}
    tree |= {"inputs": np.array([[2.0], [3.0], [4.0]]), "outputs": {"y": np.array([5, np.nan, np.nan])}}
    tree |= {"status": ["done", "failed", "pending"], "reasons": ["", "why", ""], "units": {}, "axes": {}}
    files.write(path, "campaign", tree)
    campaign = Campaign(path)
    assert campaign.data.outputs["y"].tolist() == [5] and campaign.failures == [({"a": 3.0}, "why")]
    assert campaign.pending.ids.tolist() == [3]
    with pytest.warns(UserWarning, match="Runs 1 have finished"):
        campaign.cancel({"a": [2.0, 4.0]})
    assert repr(Campaign(path)) == "Campaign(1 done, 1 failed, 0 pending)"
    assert campaign.ask(1).ids.tolist() == [4] and Campaign(path).data.outputs["y"].tolist() == [5]


def test_only_one_process_runs_a_campaign(path):
    with Campaign(path, BOUNDS).store.lock("run"), pytest.raises(InputError, match="another process"):
        Campaign(path).run(wave, 4)


def test_processes_that_tell_at_once_lose_nothing(path):
    Campaign(path, BOUNDS)
    script = (
        "import sys, icflib\ncampaign = icflib.Campaign(sys.argv[1])\n"
        "for k in range(15): campaign.tell({'a': float(sys.argv[2]), 'b': k / 15}, {'y': k})"
    )
    jobs = [subprocess.Popen([sys.executable, "-c", script, path, a]) for a in ("0.1", "0.5", "0.9")]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert sorted(Campaign(path).data.outputs["y"]) == sorted([*range(15)] * 3)


@pytest.mark.slow
def test_a_killed_campaign_resumes_as_if_nothing_had_happened(path):
    script = (
        "import os, sys, icflib\ncalls = []\n"
        "def simulator(p):\n    calls.append(p)\n    if len(calls) == 20: os.kill(os.getpid(), 9)\n"
        "    return {'y': p['a'] * p['b']}\n"
        "icflib.Campaign(sys.argv[1], {'a': (0, 1), 'b': (0, 1)}).run(simulator, 30)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    calls = []

    def simulator(point):
        calls.append(point)
        return {"y": point["a"] * point["b"]}

    with ThreadPoolExecutor(3) as executor, pytest.warns(UserWarning, match="came from simulator"):
        resumed = Campaign(path).run(simulator, 30, executor=executor)
    assert len(calls) == 11
    assert np.array_equal(
        matrix(resumed.data.inputs), matrix(Campaign(None, BOUNDS).run(simulator, 30).data.inputs)
    )
