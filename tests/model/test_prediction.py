import copy

import numpy as np
import pandas as pd
import pytest
import torch

import icflib
from icflib.model import metrics
from icflib.model.prediction import Spread


def test_intervals_of_a_surrogate_cover_new_simulations(toy):
    sims = toy(600, outputs=["power", "level"])
    model = icflib.pretrain(sims, epochs=8, alphas=[1], held_out=300, device="cpu")
    fresh = toy(1000, seed=5)
    assert all(0.83 < share < 0.97 for share in metrics.coverage(model.predict(fresh), fresh).values())


@pytest.mark.parametrize("name", ["power", "trace", "picture"])
def test_samples_agree_with_intervals(surrogate, toy, name):
    prediction = surrogate.predict(toy(2))
    low, high = prediction.interval(name, 0.8)
    draws = prediction.sample(4000, seed=0)[name]
    assert np.mean((low <= draws) & (draws <= high)) == pytest.approx(0.8, abs=0.03)


def test_samples_are_correlated_as_the_residuals_were(surrogate, toy):
    residuals = torch.randn(100, generator=torch.Generator().manual_seed(0)) / 100
    model = copy.copy(surrogate)
    model.spread = {"power": Spread.from_residuals(residuals), "level": Spread.from_residuals(-residuals)}
    draws = model.predict(toy(1), ["power", "level"]).sample(200, seed=1)
    assert np.corrcoef(np.log(draws["power"][:, 0]), draws["level"][:, 0])[0, 1] < -0.999


def test_a_seed_draws_the_same_smooth_functions_at_any_points(surrogate):
    three = surrogate.predict({"a": [-0.9, 0.5, 0.501], "b": 10, "fixed": 7}).sample(200, 0, noise=False)
    one = surrogate.predict({"a": 0.5, "b": 10, "fixed": 7}, "level").sample(200, 0, noise=False)
    np.testing.assert_allclose(one["level"][:, 0], three["level"][:, 1], atol=1e-5)
    far, near = np.diff(three["level"]).std(0)
    assert near < far / 50


def test_noise_is_split_off_the_residuals():
    spread = Spread.from_residuals(torch.tensor([5.0, -5, 5, -5, torch.nan]), torch.full((5,), 3.0))
    assert (spread.model.item(), spread.noise.item(), spread.std(True).item(), spread.dof) == (4, 3, 5, 4)


def test_inputs_go_by_name_in_any_container(surrogate, toy):
    data = toy(300)
    frame = pd.DataFrame({"note": "x", **dict(reversed(data.inputs.items()))})
    expected = surrogate.predict(data).mean["picture"]
    np.testing.assert_array_equal(surrogate.predict(frame).mean["picture"], expected)
    np.testing.assert_allclose(
        surrogate.predict({**data.inputs, "fixed": 7}, "picture").mean["picture"], expected, 1e-4
    )
    with pytest.raises(icflib.InputError, match="Input 'b' is missing"):
        surrogate.predict({"a": 1})
    with pytest.raises(icflib.InputError, match="row 2: input 'b' must be positive"):
        surrogate.predict({"a": 0, "b": [1, -1], "fixed": 7})


def test_forward_is_predict_with_gradients(surrogate):
    x = torch.tensor([[0.1, 10.0, 7.0]], dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(surrogate(x)["level"].sum(), x)
    low, high = surrogate.predict({"a": [0.09, 0.11], "b": 10, "fixed": 7}).mean["level"]
    assert slope[0, 0].item() == pytest.approx((high - low) / 0.02, rel=1e-2)


def test_errors_are_in_simulation_variances(surrogate, toy):
    data = toy(200)
    prediction = surrogate.predict(data)
    expected = (
        np.mean(np.log(prediction.mean["power"] / data.outputs["power"]) ** 2)
        / np.log(data.outputs["power"]).var()
    )
    assert metrics.mse(prediction, data)["power"] == pytest.approx(expected)
    assert metrics.r_squared(prediction, data)["power"] == pytest.approx(1 - expected)
    guess, actual = (
        x / x.mean((1, 2), keepdims=True) for x in (prediction.mean["picture"], data.outputs["picture"])
    )
    assert metrics.mse(prediction, data)["picture"] == pytest.approx(np.mean((guess - actual) ** 2), rel=0.2)


def test_crps_is_the_closed_form_of_a_normal(surrogate, toy):
    data = toy(1, outputs=["level"])
    unit, std = surrogate.scaling.fields["level"].variance ** 0.5, torch.tensor([0.1])
    centre = {"level": surrogate.scaling.scale_outputs(data)["level"] + 0.1}
    prediction = icflib.Prediction(
        surrogate, surrogate.scaled_inputs(data), centre, {"level": Spread(std, 0 * std, std)}
    )
    assert metrics.crps(prediction, data)["level"] == pytest.approx(0.6024 * 0.1 / unit, rel=0.005)
