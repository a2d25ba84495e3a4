import copy
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from icflib.evaluation import claims
from icflib.evaluation.kustowski import Baseline
from icflib.evaluation.trials import Trial, ratio
from icflib.transfer import protocols
from icflib.transfer.finetune.finetuning import tune
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.target import targets


def test_the_baseline_learns_and_its_stacked_tuning_is_the_plain_loops(trained, toy):
    baseline, shots = Baseline(trained, toy(400)), toy(5, 1, 0.2)
    fresh = toy(50, 3)
    assert (
        baseline.unadapted(fresh)["level"] - trained.scaling.scale_outputs(fresh)["level"]
    ).abs().mean() < 0.02
    target, grid = targets(trained, shots)["scalars"], Grid([1], [2], "L2", 1e-3, 5, False, False)
    trunk, head = copy.deepcopy(baseline.trunk), baseline.heads[target.span.start]
    optimiser = torch.optim.Adam(trunk[1].requires_grad_().parameters(), 1e-3)
    for _ in range(5):
        optimiser.zero_grad()
        F.mse_loss(head(trunk(baseline.latent(target.u[1:4])))[0], target.values[1:4]).backward()
        optimiser.step()
    (fast,) = tune(baseline.tail, {"scalars": target}, [(1, 2, 3)], [{"scalars": grid[0]}]).values()
    torch.testing.assert_close(fast.weights, dict(trunk[1].state_dict()), atol=1e-5, rtol=0)

    shifted = toy(5, 1)  # barely trained, it can follow an offset only through the correction
    shifted.outputs["level"] += 1
    (guess,) = baseline.guesses(shifted, protocols.leave_out(5)[:1], Grid([1], [1], "L2", 1e-9, 1))
    assert abs(guess["level"] - trained.scaling.scale_outputs(shifted)["level"][0]) < 0.03

    grid, splits = (
        Grid.of(trained, {"epochs": [2, 20], "rates": 1e-3, "losses": "L2"}),
        protocols.leave_out(5)[:2],
    )
    before = baseline.guesses(shots, splits, grid)
    shots.outputs["level"][0] += 5
    after = baseline.guesses(shots, splits, grid)
    assert torch.equal(before[0]["level"], after[0]["level"]) and not torch.equal(
        before[1]["level"], after[1]["level"]
    )


def test_a_paired_ratio_sees_through_the_spread_between_campaigns():
    rng = np.random.default_rng(0)
    others = rng.lognormal(size=20)
    found = ratio(others * 0.8 * rng.lognormal(0, 0.05, 20), others)
    assert 0.75 < found["low"] < 0.8 < found["high"] < 0.85 and found["p"] < 1e-6
    assert ratio(others, others) == {"ratio": 1, "low": 1, "high": 1, "medians": 1, "p": 1}


@pytest.mark.parametrize(
    ("low", "high", "p", "verdicts"),
    [
        (0.3, 0.6, 0.01, ["holds", "fails", "fails"]),
        (0.85, 0.98, 0.37, ["not shown", "not shown", "holds"]),
        (0.9, 1.1, 0.01, ["not shown", "not shown", "holds"]),
        (1.0, 1.0, 1.0, ["tie", "tie", "holds"]),
        (1.1, 2.0, 0.01, ["fails", "holds", "not shown"]),
    ],
)
def test_verdicts(low, high, p, verdicts):
    assert [claims.verdict(low, high, p, direction) for direction in ("lower", "higher", "same")] == verdicts


def test_confounded_claims_are_untested_and_shared_splits_say_so():
    rng = np.random.default_rng(0)
    sizes = defaultdict(lambda: 1.0, {"baseline": 3.0, "graph, masked": 2.0})
    methods = {name for claim in claims.CLAIMS for name in (claim.method, claim.other)} | {"no adaptation"}
    scores = {
        m: dict.fromkeys(["scalars", "images", "CKA"], sizes[m] * rng.lognormal(0, 0.1, 9))
        for m in sorted(methods)
    }
    poor, fair = (
        {
            (row["claim"], row["experiment"]): row["verdict"]
            for row in claims.judge(defaultdict(lambda: scores), r2)
        }
        for r2 in (0.95, 0.995)
    )
    assert [own["masking helps", "synthetic, 9 shots"] for own in (poor, fair)] == ["untested", "fails"]
    assert poor["beats the baseline", "synthetic, 9 shots"] == "holds"
    assert poor["beats the baseline", "leave one out"] == "holds in one series"


def test_a_trial_tests_on_other_shots_than_it_trains_on():
    trial = Trial("physics", 3, 0, tests=4, bounds={"preheat": (10, 11)}, test_bounds={"preheat": (30, 31)})
    preheat = trial.measured.inputs["preheat"]
    assert preheat[list(trial.split.train)].max() < 11 < 30 < preheat[list(trial.split.test)].min()
    np.testing.assert_array_equal(trial.measured.outputs["image"][:3], trial.train.outputs["image"])
