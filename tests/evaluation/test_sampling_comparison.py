import numpy as np
import pytest

from icflib.evaluation import sampling_problems as problems
from icflib.evaluation.sampling_comparison import (
    SamplingComparison,
    findings,
    runs_to_match,
    summarise,
    verdicts,
)


def result(emulator, points, errors, **more):
    shared = {"emulator": emulator, "points": points, "seed": 0, "coverage": 0.9, "seconds": 1, **more}
    return {"rows": [{**shared, "runs": runs, "mse": mse} for runs, mse in errors.items()]}


def test_runs_to_match_interpolates_in_the_logarithms():
    answers = [runs_to_match([100, 400], [1e-2, 1e-4], target) for target in (1, 1e-3, 1e-5)]
    assert answers == ["at most 100", "about 200", "more than 400"]


def test_findings_are_medians_and_a_loss_is_called_one():
    results = [result("paper", "chosen", {200: mse}) for mse in (1, 4, 100)]
    results += [result("paper", "random", {200: 8, 800: 2}), result("paper", "sobol", {200: 1})]
    results += [result("default", "random", {100: 16, 400: 1}), result("default", "sobol", {100: 6})]
    found = findings(summarise([*results, result("default", "chosen", {100: 2}, estimate=3)]), 200)
    assert (found["gain_over_paper"], found["gain_over_random"], found["estimate_over_mse"]) == (2, 8, 1.5)
    assert (found["random_to_match_paper"], found["random_to_match_default"]) == ("about 200", "about 280")
    assert "2 times higher than its network's on 800 random points, 2 times lower" in verdicts(found)[0]


@pytest.mark.parametrize("problem", [problems.scattering, problems.emission])
def test_no_design_holds_a_test_run(problem):
    problem = problem()
    test = problem.random(5, stream=problems.TEST)
    others = [problem.random(5), problem.sobol(5), problem.random(5, stream=problems.VALIDATION)]
    assert len(np.unique([problem.space.matrix(data) for data in (test, *others)])) == 20 * len(problem.space)


@pytest.mark.slow
def test_chosen_points_beat_random_ones_on_the_pool(reference_data, tmp_path):
    pool, _ = problems.beryllium_pool(reference_data / "xrts-beryllium" / "pool.h5")
    comparison = SamplingComparison(
        problems.Pool(pool.space, pool.simulate[:4000]), pool.simulate[4000:], folder=tmp_path
    )
    results = [comparison.curve(points, [200], 0) for points in ("chosen", "random")]
    chosen, random = (row for _, row in summarise(results).iterrows())
    assert chosen.mse < min(6e-7, random.mse / 2)
    assert 0.85 < chosen.coverage < 0.95
    assert comparison.curve("chosen", [200], 0)["rows"] == results[0]["rows"]  # resumed: the same seconds
