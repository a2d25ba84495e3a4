from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icflib
from icflib.model.metrics import coverage, mse
from icflib.transfer.calibrate.evidence import Direct, ThroughShifts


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
def test_both_factorisations_are_the_textbook_gaussian(seed, n, components, directions):
    rng = torch.Generator().manual_seed(seed)
    y, jacobian, c, g = (
        torch.randn(1, *shape, generator=rng, dtype=torch.float64)
        for shape in [(components, n), (components, n, directions), (directions, n, n), (components, n, n)]
    )
    c, g = ((x @ x.mT + torch.eye(n)).requires_grad_() for x in (c, g))
    design = torch.einsum("pik,ij->pikj", jacobian[0], torch.eye(n).double()).reshape(components * n, -1)
    covariance = design @ torch.block_diag(*c[0]) @ design.T + torch.block_diag(*g[0])
    solved = torch.linalg.solve(covariance, y.flatten())
    covariance.logdet().backward()
    for kind in (Direct, ThroughShifts):
        system = kind(jacobian[0], c.detach(), g.detach())
        torch.testing.assert_close(system.log_determinant[0], covariance.logdet())
        torch.testing.assert_close(
            system.solve(y[..., None]).flatten(), torch.cat([design.T @ solved, solved])
        )
        torch.testing.assert_close(system.precisions(), torch.cat([c.grad, g.grad], 1))


def test_a_shifted_input_is_found_and_every_output_follows(trained, toy):
    model, fresh = fit(trained, misrecorded(toy(5, 1))), misrecorded(toy(100, 2))
    assert model.shifts["a"]["shift"] == pytest.approx(0.2, abs=0.03) and model.shifts["a"]["std"] < 0.03
    assert model.shifts["b"]["inferred"] == pytest.approx(model.shifts["b"]["recorded"], rel=0.1)
    assert max(mse(model.predict(fresh), fresh).values()) < 0.005
    assert "fixed" not in model.shifts


@pytest.mark.slow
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


def test_validation_has_the_controls_changes_no_prediction_and_is_saved(thruster, fired, tmp_path):
    shots, fresh = fired(5, 1), fired(20, 2)
    icflib.adapt(thruster, shots).save(tmp_path / "m.h5")
    model, plain = icflib.load(tmp_path / "m.h5"), fit(thruster, shots).predict(fresh)
    errors = {method: own["thrust"] for method, own in model.validation.items()}
    assert list(errors) == ["no adaptation", "constant offset", "shots alone", "residual GP", "auto"]
    assert errors["auto"] < errors["no adaptation"] / 10
    np.testing.assert_allclose(model.predict(fresh).interval("thrust"), plain.interval("thrust"), 1e-12)


def test_noise_follows_the_value_where_the_error_bars_do(thruster, fired):
    fresh = fired(2000, 9, 0.1)
    top = fresh[np.argsort(fresh.inputs["flow"] * fresh.inputs["voltage"] ** 0.5)[-400:]]
    shares = [coverage(fit(thruster, fired(10, seed, 0.1)).predict(top), top)["thrust"] for seed in range(6)]
    assert 0.85 < np.mean(shares) < 0.98
    spread = fit(thruster, fired(10, 0, 0.1)).predict({"flow": [5, 11], "voltage": 250}).spread["thrust"]
    assert float(spread.noise[1] / spread.noise[0]) == pytest.approx(2.1, abs=0.3)


@pytest.mark.slow
def test_draws_match_the_intervals_and_cover_differences_of_nearby_designs(thruster, fired):
    truth, inside, widths = fired(30, 5, 0), [], []
    moved = {**truth.inputs, "flow": truth.inputs["flow"] + 0.1}
    both = {name: np.concatenate([truth.inputs[name], moved[name]]) for name in moved}
    real = 0.9 * 0.07 * 0.95 * 0.1 * truth.inputs["voltage"] ** 0.5
    for seed in range(12):
        prediction = fit(thruster, fired(9, seed)).predict(both, "thrust")
        draws = prediction.sample(400, seed, noise=False)["thrust"]
        low, high = np.quantile(draws[:, 30:] - draws[:, :30], [0.05, 0.95], axis=0)
        inside.append((low < real) & (real < high))
        widths.append((high - low) / real)
    assert np.mean(inside) > 0.85
    assert np.median(widths) < 0.25  # 2.8 if the two designs were drawn independently
    for noise in (False, True):
        (low, high), draws = (
            prediction.interval("thrust", 0.8, noise),
            prediction.sample(3000, 0, noise)["thrust"],
        )
        assert np.mean((low < draws) & (draws < high)) == pytest.approx(0.8, abs=0.03)


def test_an_adapted_model_adapts_again_and_carries_its_uncertainty(thruster, fired, tmp_path):
    middle = fired(60, 1, 0.002)
    middle = fit(thruster, middle[middle.inputs["flow"] < 7])
    real = fired(40, 2, 0.002)
    real.outputs["thrust"] += 0.2
    fit(middle, real[np.argsort(real.inputs["flow"])[:4]]).save(tmp_path / "m.h5")
    model, far = icflib.load(tmp_path / "m.h5"), {"flow": 12, "voltage": 350}
    assert np.std(model.predict(real).mean["thrust"] - real.outputs["thrust"]) < 0.1
    assert model.predict(far).spread["thrust"].model >= middle.predict(far).spread["thrust"].model * 0.9


@pytest.mark.parametrize("name", ["thrust", "flow"])
@pytest.mark.parametrize("factor", [100, 1000, 0.01])
def test_an_undeclared_unit_stops_the_fit_unless_it_is_vouched_for(thruster, fired, name, factor):
    shots = fired(4, 1, bars=False)
    (shots.inputs | shots.outputs)[name][:] *= factor
    with pytest.raises(icflib.InputError, match=f"'{name}' is about .* other units"):
        fit(thruster, shots)
    assert np.isfinite(
        fit(thruster, shots, same_units=["flow", "thrust", "current"]).predict(shots).mean["thrust"]
    ).all()


def test_a_factor_near_ten_is_named(thruster, fired):
    shots = fired(5, 1, bars=False)
    shots.outputs["current"] *= 10
    with pytest.warns(UserWarning, match="'current' is about 10 times"):
        assert "Check its unit" in fit(thruster, shots).notes[0]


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
