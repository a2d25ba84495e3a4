"""Calibration averages an explanation with shifted inputs and one without."""

from dataclasses import replace

import numpy as np
import pytest

import icflib
from icflib.model.metrics import coverage, mse

from .conftest import Thruster


class Capsule(Thruster):
    """A synthetic simulator whose yield and temperature both fall with asymmetry of either sign."""

    @staticmethod
    def formula(drive, asymmetry, mix=0):
        loss = 2 * asymmetry**2 / (0.5 + asymmetry**2) + mix
        return {"yield": drive - loss, "temperature": 0.5 * drive - 2 * loss, "radius": 0.3 * loss - drive}


def shots(count, seed, mix=0.0, shift=0.0):
    """Mix sets in at high drive. It acts as asymmetry does, but has no sign."""
    rng = np.random.default_rng(seed)
    drive, asymmetry = rng.uniform(-1, 1, (2, count))
    truth = Capsule.formula(drive, asymmetry + shift, mix / (1 + np.exp(3 - 6 * drive)))
    measured = {name: y + rng.normal(0, 0.01, count) for name, y in truth.items()}
    errors = {name: np.full(count, 0.01) for name in truth}
    return icflib.Dataset({"drive": drive, "asymmetry": asymmetry}, measured, errors, synthetic=True)


def fit(data):
    return icflib.adapt(Capsule(icflib.Scaling.fit(shots(300, 0))), data, validate=False)


def with_shifts_only(model):
    return replace(model, explanations=[replace(model.explanations[0], weight=1.0)])


@pytest.mark.slow
def test_a_true_shift_is_found_and_usually_takes_all_the_weight():
    models = [fit(shots(9, seed, shift=0.2)) for seed in range(1, 6)]
    assert [model.shifts["asymmetry"]["shift"] for model in models] == pytest.approx([0.2] * 5, abs=0.03)
    assert np.median([model.weights[0] for model in models]) == 1


@pytest.mark.slow
def test_missing_physics_that_a_shift_can_mimic_is_predicted_better_by_the_average():
    fresh, scores = shots(200, 99, mix=1), []
    for model in (fit(shots(8, seed, mix=1)) for seed in range(1, 7)):
        predictions = [own.predict(fresh) for own in (model, with_shifts_only(model))]
        scores.append([[mse(p, fresh)["yield"], coverage(p, fresh, 0.9)["yield"]] for p in predictions])
    (error, held), (error_alone, held_alone) = np.mean(scores, 0)
    assert error < 0.9 * error_alone and held > max(held_alone, 0.8)


def test_the_mean_the_spread_the_draws_and_the_file_are_those_of_one_mixture(tmp_path):
    fitted, fresh = fit(shots(4, 2, mix=1)), shots(5, 3)
    model = replace(
        fitted, explanations=[replace(e, weight=w) for e, w in zip(fitted.explanations, (0.3, 0.7))]
    )
    first, second = (
        replace(model, explanations=[replace(own, weight=1.0)]).predict(fresh) for own in model.explanations
    )
    both, apart = model.predict(fresh), first.centre["yield"] - second.centre["yield"]
    np.testing.assert_allclose(both.mean["yield"], 0.3 * first.mean["yield"] + 0.7 * second.mean["yield"])
    within = 0.3 * first.spread["yield"].model ** 2 + 0.7 * second.spread["yield"].model ** 2
    np.testing.assert_allclose(both.spread["yield"].model ** 2, within + 0.21 * apart**2)
    (low, high), draws = both.interval("yield", 0.9), both.sample(4000, 0)["yield"]
    assert np.mean((low < draws) & (draws < high)) == pytest.approx(0.9, abs=0.04)
    model.save(tmp_path / "model.h5")
    np.testing.assert_allclose(
        icflib.load(tmp_path / "model.h5").predict(fresh).interval("yield"), (low, high)
    )


def test_shots_whose_only_input_is_a_category_are_calibrated():
    labels = np.resize(list("ABCDEFGH"), 24)
    sims = icflib.Dataset({"wall": labels}, {"y": np.arange(24.0) % 8})
    measured = icflib.Dataset({"wall": labels[:5]}, {"y": np.arange(5.0) + 2})
    model = icflib.adapt(icflib.emulate(sims), measured, validate=False)
    fired, new = model.predict({"wall": ["B", "G"]}).mean["y"]
    assert fired == pytest.approx(3, abs=0.3) and 7 < new < 8.3  # simulated as 1 and 6
