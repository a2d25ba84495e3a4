from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import icflib
from icflib.data import checkpoints
from icflib.evaluation import plain_finetuning as reference
from icflib.evaluation.plain_finetuning import in_float64
from icflib.surrogate.transformer import Size
from icflib.transfer import protocols
from icflib.transfer.finetune import engine
from icflib.transfer.finetune import sweep as sweeping
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.selection import RULES, best_index
from icflib.transfer.finetune.sweep import subsets, sweep
from icflib.transfer.finetune.target import targets
from icflib.transfer.protocols import Split

SMALL = {"epochs": [2, 4], "rates": [1e-3, 1e-2], "losses": ["L2", "L1"], "alphas": [1.0]}


def assert_same_as_plain_loop(surrogate, shots, splits, axes, kind):
    exact = in_float64(surrogate)
    result, target = sweep(exact, shots, splits, axes, kinds=[kind]), targets(exact, shots)[kind]
    for split, fast in zip(splits, result.validation[kind]):
        plain = [
            reference.validation_error(exact, target, result.grid[i], split.train) for i in range(fast.size)
        ]
        np.testing.assert_allclose(fast.ravel(), plain, rtol=1e-8)
        for rule in RULES:
            assert best_index(fast, rule) == best_index(np.reshape(plain, fast.shape), rule)


@pytest.mark.parametrize("kind", ["scalars", "signals", "images"])
def test_the_sweep_is_the_plain_loop_for_every_layer_loss_and_correction(surrogate, ragged_shots, kind):
    axes = {"epochs": [3], "rates": [1e-2], "alphas": [1.0]}
    assert_same_as_plain_loop(surrogate, ragged_shots, [Split((0, 1, 2, 3), (4,))], axes, kind)


@pytest.mark.slow
def test_it_stays_so_with_shared_folds_and_several_rates_epochs_and_alphas(surrogate, ragged_shots):
    axes = {"epochs": [2, 15], "rates": [1e-4, 1e-3], "losses": ["L2", "L1"], "bias": True, "spread": False}
    assert_same_as_plain_loop(surrogate, ragged_shots, protocols.leave_out(5)[:2], axes, "scalars")


def test_it_stays_so_with_several_heads_and_five_folds(toy):
    surrogate = icflib.pretrain(
        toy(40), size=Size(8, 1, 64, 2), epochs=2, alphas=[1], gammas=[1], device="cpu"
    )
    axes = {"epochs": 3, "rates": 1e-3, "losses": "L2", "bias": False}
    assert_same_as_plain_loop(surrogate, toy(13, 1, 0.2), [Split(tuple(range(13)), ())], axes, "scalars")


def test_the_papers_sizes(surrogate):
    assert len(Grid([0.02, 1], range(1, 8))) == 6048
    uses = subsets(protocols.leave_out(10), score_tests=False)
    assert (len(uses), sum(map(len, uses.values()))) == (45, 90)
    assert len(protocols.leave_out(10, 3)) == 120
    assert Grid.of(surrogate, "quick").shape == (2, 3, 1, 3, 9, 2, 2)


def test_shards_executors_and_interruptions_leave_the_result_alone(
    surrogate, ragged_shots, tmp_path, monkeypatch
):
    arguments = in_float64(surrogate), ragged_shots, protocols.leave_out(5)[:2], SMALL
    options = {"kinds": ["scalars"], "score_tests": True}
    whole, scored, score = sweep(*arguments, **options), [], sweeping.score

    def counted(shard):
        scored.append(len(shard.runs))
        if len(scored) == 4:
            scored[-1] = 0
            raise KeyboardInterrupt
        return score(shard)

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(sweeping, "score", counted)
    monkeypatch.setattr(engine.Tail, "runs_at_once", lambda *_: 5)
    with pytest.raises(KeyboardInterrupt):
        sweep(*arguments, **options, checkpoints=tmp_path)
    monkeypatch.setattr(engine.Tail, "runs_at_once", lambda *_: 8)
    with ThreadPoolExecutor(2) as pool:
        resumed = sweep(*arguments, **options, checkpoints=tmp_path, executor=pool)
    assert sum(scored) == 3 * 2 * 2 * (7 + 2)  # no run was trained twice
    np.testing.assert_allclose(resumed.validation["scalars"], whole.validation["scalars"], rtol=1e-9)
    np.testing.assert_allclose(resumed.test["scalars"], whole.test["scalars"], rtol=1e-9)


def test_a_diverged_run_does_not_touch_those_stacked_with_it(surrogate, ragged_shots):
    def errors(rates):
        axes = {"epochs": 5, "rates": rates, "losses": "L2", "layers": 1, "alphas": 1.0}
        return sweep(surrogate, ragged_shots, [Split((0, 1, 2), ())], axes, kinds=["scalars"]).validation[
            "scalars"
        ]

    both = errors([1e-3, 1e30])
    assert np.isinf(both[:, :, :, :, 1]).all()
    np.testing.assert_allclose(both[:, :, :, :, :1], errors([1e-3]), rtol=1e-3)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"epoch": [1]}, "no axis 'epoch'"),
        ({"layers": [9]}, "layers 1 to 3"),
        ({"losses": ["L3"]}, "losses must be"),
        ({"epochs": range(1, 1000)}, "the limit is 100,000"),
    ],
)
def test_a_bad_grid_is_named(surrogate, axes, message):
    with pytest.raises(icflib.InputError, match=message):
        Grid.of(surrogate, axes)


def test_a_split_cannot_test_on_a_training_shot(surrogate, ragged_shots):
    with pytest.raises(icflib.InputError, match="each used once"):
        sweep(surrogate, ragged_shots, [Split((0, 1), (1,))])
