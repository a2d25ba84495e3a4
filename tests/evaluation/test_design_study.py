import json

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from icflib.evaluation import design_shots, design_study
from icflib.evaluation.design_problems import DesignProblem


def test_the_gain_is_a_paired_t_interval_of_log_ratios():
    ratios = [0.5, 0.8, 1.1, 0.4]
    rows = [{"random": 3.0**k, "informative": 3.0**k * ratio} for k, ratio in enumerate(ratios)]
    low, high = np.exp(ttest_1samp(np.log(ratios), 0).confidence_interval())
    expected = {"series": 4, "ratio": np.prod(ratios) ** 0.25, "low": low, "high": high, "wins": 3}
    assert design_shots.informative_summary(rows) == pytest.approx(expected)


def test_reliability_tells_true_odds_from_overconfident_ones():
    rng = np.random.default_rng(0)
    odds = rng.random((10, 1000))
    happened = rng.random(odds.shape) < odds
    true, bold = (
        design_shots.pooled_reliability(list(map(design_shots.reliability, stated, happened)))
        for stated in (odds, (2 * odds - 0.5).clip(0, 1))
    )
    assert true["worst gap"] < 0.03 < 0.1 < bold["worst gap"] and sum(bold["count"]) == 10_000
    assert true["brier"] == pytest.approx(1 / 6, abs=0.01) and bold["brier"] > true["brier"]


def test_a_problems_limits_bind_and_its_optimum_beats_every_random_run():
    problem = DesignProblem(1002)
    assert 0.1 < np.isfinite(problem.feasible(problem.pooled)).mean() < 0.71
    assert 0.3 < problem.share(problem.feasible(problem.pooled).max()) < 0.9


def test_a_measurement_goes_on_from_where_it_stopped(tmp_path, monkeypatch):
    calls = []

    def each(seed):
        calls.append(seed)
        if calls == [0, 1]:
            raise KeyboardInterrupt
        return {"square": seed**2}

    monkeypatch.setitem(design_study.MEASUREMENTS, "toy", (each, lambda rows: {"rows": len(rows)}, range(3)))
    with pytest.raises(KeyboardInterrupt):
        design_study.measure_design("toy", folder=tmp_path)
    assert design_study.measure_design("toy", folder=tmp_path)["rows"] == 3 and calls == [0, 1, 1, 2]
    assert json.loads((tmp_path / "toy.json").read_text())["rows"][2] == {"seed": 2, "square": 4}
