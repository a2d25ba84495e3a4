"""`emulate` on synthetic tables."""

import h5py
import numpy as np
import pytest
import torch

import icflib
from icflib import Dataset, InputError, emulate
from icflib.data import stored
from icflib.emulator import fitting, targets
from icflib.model.metrics import coverage, r_squared

GRID = np.linspace(0, 1, 30)


def table(count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, count))
    return Dataset({"a": a, "b": b}, {"y": np.sin(4 * a) + b * b + noise * rng.normal(size=count)})


def lines(count, seed):
    data = table(count, seed)
    a, b = (x[:, None] for x in data.inputs.values())
    return Dataset(data.inputs, {**data.outputs, "line": (1 + b) * np.cos(3 * GRID + 2 * a) + a * GRID})


def rms(model, data, name="y"):
    return np.sqrt(np.mean((model.predict(data).mean[name] - data.outputs[name]) ** 2))


def spread(model, inputs, name="y"):
    own, span = model.predict(inputs).spread[name], model.scaling.fields[name].span
    return own.model.numpy() * span, own.noise.numpy() * span


@pytest.fixture(scope="module")
def smooth():
    return emulate(table(80, 0), effort=0.3)


def test_a_smooth_formula_is_near_exact_and_the_intervals_hold(smooth):
    test = table(1000, 1)
    assert rms(smooth, test) < 1e-3
    assert 0.8 < coverage(smooth.predict(test), test)["y"] < 0.99


def test_error_bars_grow_away_from_the_runs_and_cover_the_error_there(smooth):
    a = np.array([0.5, 1.1, 1.3, 2.0, 5.0])
    assert (np.diff(spread(smooth, {"a": a, "b": 0.5})[0]) > 0).all()
    low, high = smooth.predict({"a": a, "b": 0.5}).interval("y", 0.99)
    assert ((low < np.sin(4 * a) + 0.25) & (np.sin(4 * a) + 0.25 < high)).all()


def test_the_record_holds_predictions_of_the_rows_that_it_names(smooth):
    held_out = smooth.record["held_out"]
    errors = held_out["mean"]["y"] - table(80, 0).outputs["y"][held_out["rows"]]
    assert 1 - smooth.record["r2"]["y"] == pytest.approx(np.mean(errors**2) / table(80, 0).outputs["y"].var())
    assert held_out["error"]["y"] * smooth.scaling.fields["y"].span == pytest.approx(-errors, abs=1e-12)
    assert np.mean(errors**2) > 10 * rms(smooth, table(80, 0)) ** 2


def test_a_saved_model_is_the_same(smooth, tmp_path):
    smooth.save(tmp_path / "e.h5")
    again, test = icflib.load(tmp_path / "e.h5"), table(5, 2)
    assert np.array_equal(again.predict(test).interval("y"), smooth.predict(test).interval("y"))
    assert (again.error, again.record["chosen"]) == (smooth.error, smooth.record["chosen"])
    assert torch.equal(again.coordinates(torch.eye(2)), smooth.coordinates(torch.eye(2)))


def test_a_seed_gives_the_same_model():
    with torch.no_grad():
        first, second, other = (emulate(table(20, 0), seed=seed, effort=0.05) for seed in (3, 3, 4))
    assert rms(first, table(50, 1)) == rms(second, table(50, 1)) != rms(other, table(50, 1))


def test_a_power_law_is_exact_far_outside_and_needs_only_the_trend():
    a, b = 10 ** np.random.default_rng(0).uniform(0, 3, (2, 40))
    model = emulate(Dataset({"a": a, "b": b}, {"y": a**1.5 / b}))
    assert model.predict({"a": 1e4, "b": 0.1}).mean["y"] == pytest.approx(1e7, rel=1e-6)
    assert not model.networks.layers and not model.groups[0].processes


def test_noise_is_told_from_the_error_of_the_mean():
    model, truth, noisy = emulate(table(300, 0, 0.1), effort=0.1), table(1000, 1), table(1000, 1, 0.1)
    own, noise = (np.median(part) for part in spread(model, truth))
    assert rms(model, truth) < 0.03 and 0.01 < own < 0.04 and noise == pytest.approx(0.1, rel=0.25)
    assert 0.85 < coverage(model.predict(noisy), noisy)["y"] < 0.95


@pytest.mark.parametrize("noise", [0, 0.1])
def test_repeated_runs_neither_shrink_the_intervals_nor_hide_the_noise(noise):
    sims, test = table(40, 0)[np.tile(np.arange(40), 5)], table(1000, 1, noise)
    sims.outputs["y"] += noise * np.random.default_rng(0).normal(size=200)
    model = emulate(sims, effort=0.1)
    assert model.runs == 40 and rms(model, table(1000, 1)) < 0.01 + 0.4 * noise
    assert 0.76 < coverage(model.predict(test), test)["y"] <= 0.995  # 40 runs fix it only to 0.9 ± 0.047


def test_missing_scalars_runs_and_parts_of_signals():
    sims, test, rng = lines(100, 0), lines(200, 1), np.random.default_rng(0)
    sims.outputs["y"][::2] = sims.outputs["line"][::5] = sims.outputs["line"][:, 0] = np.nan
    sims.outputs["line"][rng.random((100, 30)) < 0.2] = np.nan
    prediction = emulate(sims, effort=0.1).predict(test)
    assert abs(prediction.mean["y"] - test.outputs["y"]).mean() < 0.005
    assert abs(prediction.mean["line"] - test.outputs["line"])[:, 1:].mean() < 0.005
    assert prediction.std["line"][:, 0].min() > 0.5 > 10 * prediction.std["line"][:, 1:].mean()


def test_constant_columns_and_a_rare_category():
    sims = table(60, 0)
    wall = np.array(["Au"] * 30 + ["U"] * 27 + ["Pb"] * 3)
    outputs = {"y": sims.outputs["y"] + (wall == "U") + 2 * (wall == "Pb"), "fixed": np.full(60, 7.0)}
    model = emulate(Dataset({**sims.inputs, "c": np.ones(60), "wall": wall}, outputs), effort=0.2)
    prediction = model.predict({"a": 0.5, "b": 0.5, "c": 1, "wall": ["Au", "U", "Pb"]})
    assert prediction.mean["y"] == pytest.approx(np.sin(2) + 0.25 + np.arange(3), abs=0.1)
    assert prediction.std["y"][2] > prediction.std["y"][0]
    assert np.allclose(prediction.interval("fixed"), 7) and "fixed unknown" in repr(model)


def test_a_point_in_an_empty_corner_is_flagged_and_uncertain():
    """Like nuclei, the runs lie along a diagonal."""
    a, b = table(100, 0).inputs.values()
    b = a + 0.1 * b
    prediction = emulate(Dataset({"a": a, "b": b}, {"y": np.sin(4 * a) + b * b}), effort=0.1).predict(
        {"a": [0.5, 0.1], "b": [0.55, 0.9]}
    )
    assert prediction.outside["combination of inputs"].tolist() == [False, True]
    assert prediction.std["y"][1] > 100 * prediction.std["y"][0]


def test_a_sparse_process_predicts_as_the_whole_one_does(monkeypatch):
    sims, test = table(450, 0, 0.01), table(1000, 1)
    sparse = emulate(sims, effort=0.05)
    monkeypatch.setattr(fitting, "FEW_RUNS", 450)
    whole = emulate(sims, effort=0.05)
    assert 0 < len(sparse.groups[0].processes[0].u) < 0.5 * len(whole.groups[0].processes[0].u)
    moved = sparse.predict(test).mean["y"] - whole.predict(test).mean["y"]
    assert moved.std() < 0.25 * spread(whole, test)[0].mean()


def test_a_signal_keeps_a_process_that_the_scalars_beside_it_do_not_need(monkeypatch):
    monkeypatch.setattr(targets, "MAX_KERNELS", 1)
    sims, test = lines(60, 0), lines(100, 1)
    sims.outputs["y"] = sims.inputs["a"] + 1
    model = emulate(sims, effort=0.1)
    assert model.targets.shared and rms(model, test, "line") < 0.01
    monkeypatch.delattr(type(model.groups[0].processes[0]), "mean")
    assert model.predict(test, "y").mean["y"] == pytest.approx(test.inputs["a"] + 1)


def test_a_cliff_spoils_only_its_neighbourhood():
    def cliff(count, seed):
        a, b = table(count, seed).inputs.values()
        return Dataset({"a": a, "b": b}, {"y": b * b + (a + b > 1)})

    model, test = emulate(cliff(200, 0), effort=0.2), cliff(1000, 1)
    prediction, gap = model.predict(test), abs(sum(test.inputs.values()) - 1)
    assert np.median(abs(prediction.mean["y"] - test.outputs["y"])[gap > 0.2]) < 0.01
    assert np.median(prediction.std["y"][gap < 0.03]) > 5 * np.median(prediction.std["y"][gap > 0.3])


def test_a_long_table_on_disk_is_read_in_blocks_and_keeps_a_rare_output(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_SCORED", 100)
    monkeypatch.setattr(targets, "MOST_VALUES", 2**13)
    sims, test = lines(2000, 0), lines(100, 1)
    sims.outputs["y"][40:] = np.nan
    with h5py.File(tmp_path / "s.h5", "w") as file:
        line = stored.Stored(file.create_dataset("line", data=sims.outputs["line"]), np.arange(2000))
        model = emulate(Dataset(sims.inputs, {**sims.outputs, "line": line}), effort=0.05)
    assert model.runs == 2000 and min(r_squared(model.predict(test), test).values()) > 0.999


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sims": table(5, 0)[[0, 1, 2, 3, 4] * 4]}, "'y' has values at 5 distinct inputs"),
        ({"sims": {"a": [1]}}, "takes a Dataset"),
        ({"sims": table(20, 0), "effort": 0}, "effort"),
        ({"sims": table(20, 0), "seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        emulate(**arguments)


def test_the_networks_disagree_most_beyond_the_runs():
    x = np.random.default_rng(0).uniform(-1, 1, (4, 60))
    sims = icflib.Dataset(dict(zip("abcd", x)), {"y": np.tanh(6 * x.sum(0)), "z": abs(x[0] - x[1])})
    model = icflib.emulate(sims, effort=0.5)
    u = model.scaled_inputs(sims)
    among, beyond = (model.disagreement(own, ["y", "z"]).median(0).values for own in (u, 4 * u - 1.5))
    assert (among > 0).all() and (among < 0.1).all() and (beyond > 3 * among).all()
