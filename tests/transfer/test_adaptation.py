import numpy as np
import pytest
import torch

import icflib
from icflib.model.metrics import mse
from icflib.transfer import controls, protocols
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models
from icflib.transfer.finetune.grid import cautious
from icflib.transfer.finetune.selection import RULES
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.protocols import Split

GRID = {"epochs": [2, 10], "rates": [1e-3, 1e-2], "losses": "L2", "alphas": 1.0, "layers": [2, 3]}


def study(surrogate, shots, splits):
    result = sweep(surrogate, shots, splits, GRID, score_tests=True)
    models = {rule: selected_models(surrogate, shots, result, rule) for rule in RULES}
    return result, models, compare(surrogate, shots, splits, models)


def test_a_test_shot_changes_nothing_that_is_selected_or_predicted_for_it(surrogate, ragged_shots):
    splits, changed = protocols.leave_out(5), ragged_shots[np.arange(5)]
    changed.outputs["power"][0] *= 1e3
    changed.outputs["level"][0] += 5
    changed.outputs["trace"][0] = np.nan
    changed.outputs["picture"][0] **= 3
    changed.errors["level"] = np.where(np.arange(5), changed.errors["level"], 40)
    (sweep_a, models_a, a), (sweep_b, models_b, b) = (
        study(surrogate, s, splits) for s in (ragged_shots, changed)
    )
    for kind, errors in sweep_a.validation.items():
        np.testing.assert_array_equal(errors[0], sweep_b.validation[kind][0])
        assert not np.allclose(errors[1], sweep_b.validation[kind][1])  # where it trains, it does matter
    assert all(models_a[rule][0].settings == models_b[rule][0].settings for rule in RULES)
    for method, shown in a.shown.items():
        for name, values in shown.items():
            np.testing.assert_array_equal(values[0], b.shown[method][name][0])


def test_the_refitted_model_is_the_one_that_the_sweep_scored(surrogate, toy):
    result, models, comparison = study(surrogate, toy(6, 1, 0.2), [Split((0, 1, 2, 3), (4, 5))])
    for kind, errors in result.test.items():
        index = [result.grid[i] for i in range(len(result.grid))].index(models["graph"][0].settings[kind])
        assert comparison.by_split("graph", kind)[0] == pytest.approx(errors[0].flat[index], rel=1e-3)


def test_adapting_closes_a_gap_and_leaves_the_surrogate_alone(trained, toy):
    fresh, grid = toy(100, 2, 0.3), {"epochs": [10, 100], "rates": [1e-3, 1e-2], "losses": "L2"}
    before = mse(trained.predict(fresh), fresh)
    after = mse(icflib.adapt(trained, toy(8, 1, 0.3), "graph", grid=grid).predict(fresh), fresh)
    assert max(after[name] / before[name] for name in fresh.outputs) < 1 / 3
    assert mse(trained.predict(fresh), fresh) == before


def test_a_shot_with_huge_error_bars_counts_for_nothing(surrogate, toy):
    def predicted(offset, bar):
        shots = toy(6, 1, 0.2, ["level"])
        shots.outputs["level"][0] += offset
        shots.errors["level"] = np.array([bar] + [0.01] * 5)
        return icflib.adapt(surrogate, shots, "graph", grid=GRID).predict(toy(20)).mean["level"]

    np.testing.assert_allclose(predicted(3, 1e4), predicted(0, 1e4), atol=1e-3)
    assert np.abs(predicted(3, 0.01) - predicted(0, 0.01)).max() > 0.1


def test_one_shot_gives_an_offset_and_unmeasured_outputs_stay_as_simulated(surrogate, toy):
    shot = toy(1, 1, 0.3, ["level"])
    model = icflib.adapt(surrogate, shot, "graph", grid=GRID)
    after, before = model.predict(shot), surrogate.predict(shot)
    assert set(model.settings.values()) == {cautious(surrogate)}
    assert after.mean["level"] == pytest.approx(shot.outputs["level"], abs=1e-5)
    np.testing.assert_allclose(after.mean["trace"], before.mean["trace"], atol=1e-5)
    assert (after.std["trace"] > 0.1).all() and np.isfinite(after.std["trace"]).all()


def test_the_controls_are_exact_where_they_should_be(surrogate, toy):
    split, shots = Split(tuple(range(6)), (6, 7)), toy(8, 1, 0.2)
    actual = surrogate.scaling.scale_outputs(shots)["power"][6:]
    torch.testing.assert_close(
        controls.shots_alone(surrogate, shots, split)["power"], actual, atol=1e-5, rtol=0
    )
    shots.outputs["power"] = 3 * surrogate.predict(shots).mean["power"]
    guess = surrogate.scaling.physical(controls.constant_offset(surrogate, shots, split))["power"]
    np.testing.assert_allclose(guess, shots.outputs["power"][6:], rtol=1e-5)


def test_shots_without_a_measurement_are_refused(surrogate):
    with pytest.raises(icflib.InputError, match="no measured value"):
        icflib.adapt(surrogate, icflib.Dataset({"a": [0], "b": [1], "fixed": [7]}, {"level": [np.nan]}))
