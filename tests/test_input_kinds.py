"""A pulse, a material and an unrecorded number, from synthetic simulations through every step."""

from dataclasses import replace

import numpy as np
import pytest

import icflib
from icflib import plots
from icflib.errors import InputError
from icflib.parts import Measured, Size, infer, sobol
from icflib.study.cli import main

TIME = np.linspace(0, 10, 41)
FACTORS = {"Be": 0.0, "CH": 1.0, "HDC": -1.0, "B4C": 2.0}  # of which B4C has four simulations
UNITS = {"pulse": "TW", "pulse axes": "ns"}
PREHEAT = 0.7


def bumps(time):
    return np.exp(-(((time - np.array([[2.5], [7.0]])) / 0.9) ** 2))


def runs(ablators, seed, time=TIME, preheat=None, unseen=0.0):
    """The capsule feels `unseen` TW more in the peak of the pulse than is recorded."""
    rng, count = np.random.default_rng(seed), len(ablators)
    heights, radius = rng.uniform(1, 2, (count, 2)), rng.uniform(0, 1, count)
    inputs = {"pulse": heights @ bumps(time), "ablator": np.array(ablators), "radius": radius}
    if preheat is None:
        inputs["preheat"] = preheat = rng.uniform(0, 1, count)
    foot, peak = (heights + np.array([0, unseen])).T
    outputs = {
        "adiabat": foot**2 + preheat,
        "speed": peak**2,
        "bang": 1 / peak + radius / 5,
        "gain": peak * radius + np.array([FACTORS[name] for name in ablators]),
        "glow": preheat + 0 * foot,
    }
    errors = {} if "preheat" in inputs else {name: np.full(count, 0.01) for name in outputs}
    noisy = {name: y + rng.normal(size=count) * errors.get(name, 0) for name, y in outputs.items()}
    return icflib.Dataset(inputs, noisy, errors, units=UNITS, axes={"pulse": time}, synthetic=True)


def experiments(ablators, seed):
    """Their pulses are on a finer and longer grid, in other units."""
    time = np.linspace(-1, 11, 200)
    shots = runs(ablators, seed, time, PREHEAT, unseen=0.1)
    inputs, units = shots.inputs | {"pulse": 1e3 * shots.inputs["pulse"]}, {"pulse": "GW", "pulse axes": "ps"}
    return replace(shots, inputs=inputs, units=units, axes={"pulse": 1e3 * time})


def rms(model, data, name):
    return np.sqrt(np.mean((model.predict(data).mean[name] - data.outputs[name]) ** 2))


@pytest.fixture(scope="module")
def sims():
    return runs(["Be", "CH", "HDC"] * 50 + ["B4C"] * 4, 0)


@pytest.fixture(scope="module")
def emulator(sims):
    return icflib.emulate(sims, effort=0.2, device="cpu")


@pytest.fixture(scope="module")
def model(emulator):
    return icflib.adapt(emulator, experiments(["Be", "CH"] * 5, 1), validate=False)


def test_an_emulator_learns_a_pulse_and_a_category_that_has_few_runs(emulator):
    common, rare = runs(["Be", "CH", "HDC"] * 20, 2), runs(["B4C"] * 60, 2)
    assert rms(emulator, common, "gain") < 0.02
    prediction = emulator.predict(rare)
    low, high = prediction.interval("gain", 0.9)
    assert rms(emulator, rare, "gain") < 0.05  # the nearest other material is 1 away
    assert np.mean((low <= rare.outputs["gain"]) & (rare.outputs["gain"] <= high)) > 0.55
    assert prediction.std["gain"].mean() > 5 * emulator.predict(common).std["gain"].mean()


@pytest.mark.slow
def test_a_transformer_learns_them_and_adapts_by_either_method():
    options = {"epochs": 100, "rate": 1e-2, "alphas": [1], "gammas": [1], "device": "cpu"}
    surrogate = icflib.pretrain(runs(["Be", "CH", "HDC"] * 130, 0), size=Size(16, 1, 16, 1), **options)
    fresh = runs(["Be", "CH", "HDC"] * 20, 2)
    assert all(rms(surrogate, fresh, name) < 0.15 * y.std() for name, y in fresh.outputs.items())
    shots, fresh = experiments(["Be", "CH"] * 3, 1), experiments(["Be", "CH"] * 20, 3)
    for method in ("auto", "graph"):
        adapted = icflib.adapt(surrogate, shots, method, validate=False)
        assert rms(adapted, fresh, "speed") < 0.15  # the gap is 0.31
    with pytest.warns(UserWarning, match="'preheat' is held at"):
        assert "preheat" not in sobol(adapted, points=64).total["glow"]


def test_pulses_on_another_grid_close_the_gap(model):
    fresh = experiments(["Be", "CH"] * 20, 3)
    assert model.inputs == ["pulse", "ablator", "radius"]
    assert all(rms(model, fresh, name) < 0.03 for name in model.outputs)


def test_the_shift_of_a_pulse_is_a_curve(model):
    found = model.shifts["pulse"]
    assert abs(found["shift"] - 0.1 * bumps(TIME)[1]).max() < 0.03
    assert found["std"].shape == TIME.shape and "ablator" not in model.shifts


def test_a_category_that_no_shot_had_gets_wider_intervals(model):
    design = model.scaling.conformed(experiments(["Be"] * 20, 3)).inputs
    widths = {name: model.predict(design | {"ablator": name}).std["gain"].mean() for name in FACTORS}
    assert min(widths["HDC"], widths["B4C"]) > 1.5 * max(widths["Be"], widths["CH"])


def test_a_category_that_no_simulation_had_is_an_error(emulator, model):
    shots = experiments(["Be", "CH", "Be"], 1)
    shots = replace(shots, inputs=shots.inputs | {"ablator": ["Be", "CH", "Al"]})
    for call in (
        lambda: model.predict(shots),
        lambda: icflib.adapt(emulator, shots),
        lambda: sobol(model, bounds={"ablator": ["Be", "Al"]}),
        lambda: infer(model, {"gain": 1}, {"ablator": "Al"}),
    ):
        with pytest.raises(InputError, match="'ablator' is 'Al'"):
            call()


def test_the_command_line_predicts_from_a_saved_model(model, tmp_path, capsys):
    designs = experiments(["Be", "HDC", "B4C"], 4)
    model.save(tmp_path / "saved.h5")
    designs.save(tmp_path / "designs.h5")
    command = ["predict", *(str(tmp_path / name) for name in ("saved.h5", "designs.h5")), "--device", "cpu"]
    assert main(command) == 0, capsys.readouterr().err
    found = icflib.read(tmp_path / "designs_predictions.csv", ["ablator", "radius"], ["gain"])
    assert found.inputs["ablator"].tolist() == ["Be", "HDC", "B4C"]
    np.testing.assert_allclose(found.outputs["gain"], model.predict(designs).mean["gain"], rtol=1e-5)


def test_a_pulse_has_one_index_and_the_times_that_matter(model):
    found = sobol(model, points=256)
    assert list(found.total["speed"]) == ["pulse", "ablator", "radius", "preheat"]
    assert found.total["speed"]["pulse"] == pytest.approx(1, abs=0.1)
    assert found.total["gain"]["ablator"] == pytest.approx(0.85, abs=0.1)
    # Over its whole range preheat would cause a tenth of this variance, but the shots have pinned it down.
    assert 0 < found.total["adiabat"]["preheat"] < 0.02
    for name, when in {"adiabat": 2.5, "speed": 7.0}.items():
        assert np.average(TIME, weights=found.times[name]["pulse"]) == pytest.approx(when, abs=0.2)
    assert plots.times_that_matter(found, model.scaling).axes[1].get_xlabel() == "axis of pulse [ns]"


@pytest.mark.slow
def test_a_new_shot_gives_back_its_pulse_and_material(model):
    shot = model.scaling.conformed(experiments(["CH"], 5))
    posterior = infer(model, shot)
    low, high = posterior.interval("pulse", 0.99)
    truth, peaks = shot.inputs["pulse"][0], [10, 28]
    assert abs(np.array([low, high]) - truth)[:, peaks].max() < 0.06  # the shift that was learned is 0.1
    assert posterior.probabilities("ablator")["CH"] > 0.9
    assert posterior.interval("preheat", 0.99)[0] < PREHEAT < posterior.interval("preheat", 0.99)[1]


@pytest.mark.slow
def test_inference_agrees_with_the_models_posterior(model):
    low, high = model.posterior.interval("preheat")
    assert low < model.shifts["preheat"]["inferred"] < high and high - low < 0.4
    design = {name: values[0] for name, values in runs(["Be"], 6, preheat=PREHEAT).inputs.items()}
    posterior = infer(model, {"speed": Measured(2.5, 10)}, design)  # which says nothing of preheat
    assert posterior.interval("preheat") == pytest.approx((low, high), abs=0.1 * (high - low))
