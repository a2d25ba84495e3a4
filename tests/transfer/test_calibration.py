from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icflib
from icflib.model.metrics import coverage, mse
from icflib.transfer.calibrate import calibration
from icflib.transfer.calibrate.evidence import Posterior
from icflib.transfer.calibrate.process import Process

SCALARS = ["power", "level"]


@pytest.fixture(autouse=True)
def few_members(monkeypatch):
    monkeypatch.setattr(calibration, "MEMBERS", {120: 8, 8200: 2})


def fit(surrogate, shots, **options):
    return icflib.adapt(surrogate, shots, **{"validate": False, **options})


def misrecorded(shots, by=0.2):
    return replace(shots, inputs={**shots.inputs, "a": shots.inputs["a"] - by})


def noisy(shots, seed, std=0.03):
    level = shots.outputs["level"] + np.random.default_rng(seed).normal(0, std, len(shots))
    return replace(
        shots, outputs={**shots.outputs, "level": level}, errors={"level": np.full(len(shots), std)}
    )


@given(st.integers(0, 2**31), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_the_posterior_and_its_gradients_are_those_of_the_dense_model(seed, n, features, directions):
    rng = torch.Generator().manual_seed(seed)
    y, jacobian, c, g = (
        torch.randn(1, *shape, generator=rng, dtype=torch.float64)
        for shape in [(features, n), (features, n, directions), (directions, n, n), (features, n, n)]
    )
    c, g = ((x @ x.mT + torch.eye(n)).requires_grad_() for x in (c, g))
    design = torch.einsum("pik,ij->pikj", jacobian[0], torch.eye(n).double()).reshape(features * n, -1)
    prior = torch.block_diag(*c[0])
    covariance = design @ prior @ design.T + torch.block_diag(*g[0])
    solved = torch.linalg.solve(covariance, y.flatten())
    ((y.flatten() @ solved + covariance.logdet()) / 2).backward()
    spread = prior - prior @ design.T @ torch.linalg.solve(covariance, design @ prior)
    with torch.no_grad():
        posterior = Posterior(y, jacobian, c, g)
        torch.testing.assert_close(posterior.mean.flatten(), prior @ design.T @ solved)
        torch.testing.assert_close(posterior.gradients(), (c.grad, g.grad))
        torch.testing.assert_close(posterior.variance_of_average()[0, 0], spread[:n, :n].mean())


def test_a_process_is_the_textbook_one_without_its_missing_values():
    x, one = torch.tensor([0.0, 0.4, 0.7, 1.0, 0.5]).double(), torch.ones(1).double()
    k, values = (
        torch.exp(-((x[:, None] - x) ** 2))[None, None],
        torch.tensor([1.0, 2, torch.nan, -1]).double(),
    )
    noise = torch.tensor([0.1, 0.2, 0.3, 0.4]).double()
    process = Process.fit(
        k[..., :4, :4], one[None], 0 * one, 2 * one, values[None, :, None], noise[None, :, None]
    )
    seen, new = [0, 1, 3], k[..., 4:, :4]
    gain = torch.linalg.solve(2 * k[0, 0, seen][:, seen] + noise[seen].diag(), 2 * k[0, 0, 4, seen])
    assert process.mean(new).item() == pytest.approx(gain @ values[seen])
    assert process.variance(new, one[None, None]).item() == pytest.approx(2 - 2 * gain @ k[0, 0, 4, seen])


def test_a_shifted_input_is_found_and_every_output_follows(trained, toy):
    model, fresh = fit(trained, misrecorded(toy(5, 1))), misrecorded(toy(100, 2))
    assert model.shifts["a"]["shift"] == pytest.approx(0.2, abs=0.03) and model.shifts["a"]["std"] < 0.03
    assert model.shifts["b"]["inferred"] == pytest.approx(model.shifts["b"]["recorded"], rel=0.1)
    assert max(mse(model.predict(fresh), fresh).values()) < 0.005
    assert "fixed" not in model.shifts


def test_intervals_hold_and_widen_away_from_the_shots(trained, toy):
    shots = noisy(toy(40, 1, 0.2), 0)
    near = shots[np.argsort(shots.inputs["b"])[:8]]
    widths = fit(trained, near).predict({"a": 0, "b": [1.5, 100], "fixed": 7}).interval("level", noise=False)
    assert np.diff(widths, axis=0)[0, 1] > 2 * np.diff(widths, axis=0)[0, 0]
    fresh = noisy(toy(400, 2, 0.2), 1)
    shares = [
        coverage(fit(trained, shots[k::4]).predict(fresh, "level"), fresh, 0.7)["level"] for k in range(3)
    ]
    assert 0.55 < np.mean(shares) < 0.9


def test_the_noise_of_a_signal_without_error_bars_is_estimated(trained, toy):
    shots, fresh = toy(6, 1, 0.1), toy(100, 2, 0.1)
    for seed, data in enumerate((shots, fresh)):
        data.outputs["trace"] += np.random.default_rng(seed).normal(0, 0.2, data.outputs["trace"].shape)
    prediction = fit(trained, shots).predict(fresh, "trace")
    assert 0.8 < coverage(prediction, fresh)["trace"] < 0.98
    assert np.std(prediction.mean["trace"] - toy(100, 2, 0.1).outputs["trace"]) < 0.15


@pytest.mark.parametrize("method", ["auto", "graph"])
def test_an_input_that_was_never_measured_is_not_asked_for(trained, toy, tmp_path, method):
    pool = toy(3000, 1)
    shots = pool[np.argsort(abs(pool.inputs["a"] - 0.4))[:5]]
    del shots.inputs["a"]
    fit(trained, shots, method=method, grid={"epochs": 2, "rates": 1e-5}).save(tmp_path / "m.h5")
    model = icflib.load(tmp_path / "m.h5")
    assert model.inputs == ["b", "fixed"] and model.unmeasured.nominal["a"] == pytest.approx(0, abs=0.01)
    level = model.predict({"b": 10, "fixed": 7}).mean["level"]
    assert level == pytest.approx(0.65, abs=0.05)
    assert model(torch.tensor([[10.0, 7.0]]))["level"].item() == pytest.approx(level[0])
    if method == "auto":
        assert model.shifts["a"]["inferred"] == pytest.approx(0.4, abs=0.04)
        stubborn = fit(trained, shots, unmeasured={"a": (-0.5, 1e-4)})
        assert stubborn.shifts["a"]["inferred"] < 0.3


@pytest.mark.parametrize(
    ("inputs", "beliefs", "message"),
    [
        ({"A": [0], "b": [2], "fixed": [7]}, {}, "lack the input 'a' and have 'A'"),
        ({"b": [2], "fixed": [7]}, {"b": 3}, "names 'b'"),
        ({"b": [2], "fixed": [7]}, {"a": 300}, "in the units of the simulations"),
        ({"b": [2], "fixed": [7]}, {"a": [0, -1]}, "standard deviation"),
    ],
)
def test_doubtful_inputs_are_refused(trained, inputs, beliefs, message):
    with pytest.raises(icflib.InputError, match=message):
        fit(trained, icflib.Dataset(inputs, {"level": [1]}), unmeasured=beliefs)


@pytest.mark.slow
def test_a_wild_value_is_flagged_and_validation_changes_no_prediction(trained, toy, tmp_path):
    shots, fresh = noisy(misrecorded(toy(7, 1, outputs=SCALARS)), 0), misrecorded(toy(100, 2))
    shots.outputs["level"][3] += 3
    icflib.adapt(trained, shots).save(tmp_path / "m.h5")
    model = icflib.load(tmp_path / "m.h5")
    assert (model.outliers[0]["shot"], model.outliers[0]["output"]) == ("row 4", "level")
    assert model.validation["auto"]["power"] < model.validation["no adaptation"]["power"] / 10
    np.testing.assert_array_equal(
        model.predict(fresh).mean["level"], fit(trained, shots).predict(fresh).mean["level"]
    )


def test_ragged_and_repeated_shots_give_finite_differentiable_predictions(trained, ragged_shots, toy):
    model, fresh = fit(trained, ragged_shots[[0, 0, 1, 2, 3, 4]]), toy(50, 2, 0.2)
    after, before = model.predict(fresh), mse(trained.predict(fresh), fresh)
    assert all(error < before[name] / 3 for name, error in mse(after, fresh).items())
    assert all(np.isfinite(draws).all() for draws in after.sample(3, seed=0).values())
    x = torch.tensor([[0.1, 10, 7], [0.11, 10, 7], [0.09, 10, 7]], dtype=torch.float64, requires_grad=True)
    level = model(x)["level"]
    assert torch.autograd.grad(level[0], x)[0][0, 0] == pytest.approx(
        (level[1] - level[2]).item() / 0.02, rel=0.02
    )
    assert list(model.predict({"a": [0, 3], "b": 10, "fixed": 7}).outside) == ["a"]


@pytest.mark.slow
def test_two_hundred_shots_work_and_too_many_are_refused(trained, toy):
    fresh = toy(100, 2, 0.2)
    assert mse(fit(trained, noisy(toy(200, 1, 0.2), 0)).predict(fresh), fresh)["level"] < 0.002
    with pytest.raises(icflib.InputError, match="too many to calibrate"):
        fit(trained, toy(501))
