import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from scipy.stats import kstest, norm, t

import icflib
from icflib import InputError
from icflib.analysis.inference import infer
from icflib.analysis.measurement import Measured
from icflib.analysis.sampler import Chain
from icflib.evaluation import known_truth as rehearsal
from icflib.model.space import ascending
from icflib.physics import xrts
from icflib.plots import analysis as plots

SQUARE = dict.fromkeys("ab", (-1, 1))


def test_a_linear_model_has_the_exact_normal_posterior(formula):
    model = formula(lambda a, b: {"sum": a + b, "twice": 2 * b}, SQUARE)
    posterior = infer(model, {"sum": Measured(0.5, 0.01), "twice": Measured(0.4, 0.1)})
    a, b = posterior.samples.values()
    assert posterior.cautions == []
    assert [a.mean(), b.mean()] == pytest.approx([0.3, 0.2], abs=0.005)
    assert [b.std(), (a + b).std()] == pytest.approx([0.05, 0.01], rel=0.07)
    assert posterior.summary()["b"]["width / prior's"] == pytest.approx(2 * 1.645 * 0.05 / 1.8, rel=0.1)


def test_an_error_that_every_value_shares_does_not_average_away(formula):
    shared = {"y": np.full((128, 50), 0.1)}
    model = formula(lambda a: {"y": a[:, None].expand(-1, 50)}, {"a": (-1, 1)}, error=shared)
    assert infer(model, {"y": Measured(np.zeros(50), 0.01)}).samples["a"].std() == pytest.approx(0.1, rel=0.1)


def test_a_logged_scalar_has_students_t_of_the_models_spread(formula):
    error = {"y": np.full(5, 0.3)}
    model = formula(lambda a: {"y": a}, {"a": (1e-4, 1e4)}, log=["a", "y"], error=error, dof=3)
    interval = infer(model, {"y": 2.0}).interval("a", 0.9)
    assert np.log(interval) - np.log(2) == pytest.approx(t.interval(0.9, 3, scale=0.3), rel=0.13)


def test_separate_modes_get_their_exact_weights(formula):
    model = formula(lambda a, b: {"y": torch.where(a > 0, a, -2 * a), "z": b**2}, SQUARE)
    samples = infer(model, {"y": Measured(0.6, 0.01), "z": Measured(0.25, 0.01)}).samples
    assert [np.mean(samples[name] > 0) for name in "ab"] == pytest.approx([2 / 3, 1 / 2], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("others", [[], ["twice", "constant"]])
def test_a_thin_curved_ridge_is_sampled_exactly_and_in_few_steps(formula, others):
    """Both branches of a hyperbola have equal weight, and along each log |a| is even."""

    def function(a, b, c, d, e):
        return {"y": a * b, "z": c - a * d / 2, "twice": 2 * a * b, "constant": 0 * a}

    values = {"y": 0.1, "z": 0, "twice": 0.2, "constant": 0}
    measured = {name: Measured(values[name], 1e-4) for name in ["y", "z", *others]}
    samples = infer(formula(function, dict.fromkeys("abcde", (-1, 1))), measured, max_steps=1500).samples
    a, b, c, d, _ = samples.values()
    assert np.mean(a > 0) == pytest.approx(0.5, abs=0.05)
    for even in (-np.log10(abs(a)), (d + 1) / 2):
        assert kstest(even, "uniform").statistic < 0.05
    assert np.mean(abs(a) > 10**-0.1) == pytest.approx(0.1, abs=0.025)  # the far ends
    assert np.std(c - a * d / 2) == pytest.approx(1e-4, rel=0.1)


@pytest.mark.slow
def test_a_thin_ridge_may_depend_on_a_category(pulsed):
    posterior = infer(pulsed, {"mixed": Measured(3.75, 5e-3)}, max_steps=1500)
    assert posterior.probabilities("ablator")["CH"] == pytest.approx(1 / 3, abs=0.05)


def test_an_order_cuts_the_prior(formula):
    model = formula(lambda a, b: {"y": 0 * a}, SQUARE)
    a, b = infer(model, {"y": Measured(0, 1)}, constraint=ascending([["a", "b"]], "ab")).samples.values()
    assert (a < b).all() and [a.mean(), b.mean()] == pytest.approx([-1 / 3, 1 / 3], abs=0.04)
    with pytest.raises(InputError, match="allows 0 of"):
        infer(model, {"y": Measured(0, 1)}, constraint=lambda p: False)
    with pytest.raises(InputError, match="order names 'c'"):
        ascending([["a", "c"]], model.inputs)


def test_an_unconverged_chain_is_never_passed_off(formula):
    model, measured = formula(lambda a, b: {"y": a * b}, SQUARE), {"y": Measured(0.1, 0.01)}
    with pytest.raises(InputError, match="have not converged"):
        infer(model, measured, max_steps=20)
    first, again = (infer(model, measured, max_steps=20, strict=False) for _ in range(2))
    assert "not converged" in repr(first) and "NOT CONVERGED" in plots.corner(first, {}).get_suptitle()
    np.testing.assert_array_equal(first.samples["a"], again.samples["a"])


def test_walkers_that_disagree_or_drift_have_not_converged():
    z = np.random.default_rng(0).normal(size=(300, 16, 1))
    assert Chain.of(z).converged
    assert not Chain.of(z + 3 * (np.arange(16) == 0)[:, None]).converged
    assert not Chain.of(z.cumsum(0)).converged


def test_a_measurement_that_the_model_cannot_reach_is_flagged(formula):
    cautions = infer(formula(lambda a: {"y": a}, {"a": (0, 1)}), {"y": Measured(1.2, 0.01)}).cautions
    assert "misses by more" in cautions[0] and cautions[1] == "a is pressed against its upper bound."


def test_a_feature_that_the_model_lacks_is_flagged(peak):
    at = np.linspace(-5, 5, 60)
    posterior = infer(peak, {"line": Measured(norm.pdf(at, 0, 1.3) + 0.01 * np.sin(at), at=at)})
    assert any("are correlated" in caution for caution in posterior.cautions)


@pytest.mark.slow
def test_nuisance_parameters_are_recovered(peak):
    rng = np.random.default_rng(0)
    at = rng.uniform(-6, 6, 80)
    values = 40 * norm.pdf(at, 0.5, np.hypot(1.2, 1)) + 3 + rng.normal(0, 0.1, 80)
    measured = Measured(values, at=at, instrument=2.35482, amplitude=True, background=True, shift=(-1, 1))
    posterior = infer(peak, {"line": measured})
    truth = {"width": 1.2, "line amplitude": 40, "line background": 3, "line shift": 0.5, "line noise": 0.1}
    for name, value in truth.items():
        low, high = posterior.interval(name, 0.995)
        assert 0.7 * value < low < value < high < 1.4 * value, name
    assert posterior.cautions == []
    assert posterior.misses("line")["RMS"] == pytest.approx(0.1, rel=0.25)
    even, mean, low, high = posterior.curves["line"]
    fit = posterior.fits["line"].mean(0)
    assert np.interp(np.sort(at), even, mean) == pytest.approx(fit, abs=0.01 * fit.max())
    assert ((low < mean) & (mean < high)).all()
    top, _ = plots.fitted_signal({"fit": posterior}, "line", "x", "y", True).axes
    np.testing.assert_array_equal(top.lines[0].get_xdata(), np.sort(at))


@pytest.mark.slow
def test_a_ragged_shot_with_an_image_gives_back_the_surrogates_inputs(trained):
    point = {"a": [0.3], "b": [10.0], "fixed": [7.0]}
    outputs = trained.predict(point).mean
    outputs["level"][0] = outputs["picture"][0, :2] = np.nan
    shot = icflib.Dataset(point, outputs, {name: 0.02 * abs(y) + 0.01 for name, y in outputs.items()})
    posterior = infer(trained, shot)
    assert list(posterior.detectors) == ["power", "trace", "picture"]
    for name in "ab":
        low, high = posterior.interval(name)
        assert low < point[name][0] < high
    assert posterior.summary()["a"]["width / prior's"] < 0.3
    with pytest.raises(InputError, match="one shot at a time"):
        infer(trained, shot[[0, 0]])


@pytest.mark.slow
def test_truths_lie_within_the_posteriors_of_synthetic_xrts_spectra():
    campaign = icflib.Campaign(None, xrts.BOUNDS, xrts.LOG, device="cpu")
    points = campaign.ask(60)
    campaign.tell(icflib.Dataset(points, xrts.simulate(points), axes={"spectrum": [xrts.ENERGY]}))
    ranks = rehearsal.ranks(campaign.fit(), range(3))
    assert ranks.pop("converged").all()
    scores = norm.ppf(np.clip(list(ranks.values()), 1e-4, 1 - 1e-4))  # standard normal, if all is well
    assert 0.3 < np.sqrt(np.mean(scores**2)) < 1.9


def test_a_pulse_comes_back_as_curves_and_a_category_as_odds(pulsed):
    posterior = infer(
        pulsed, {"early": Measured(1.3, 0.02), "material": Measured(0.5 + 0.04 * np.log(6), 0.2)}
    )
    assert posterior.probabilities("ablator") == pytest.approx(
        {"Be": 1 / 8, "CH": 3 / 4, "HDC": 1 / 8}, abs=0.06
    )
    (low, high), height = posterior.interval("pulse"), pulsed.bumps.max(1)
    early, late = pulsed.bumps.argmax(1)
    assert np.array([low[early], high[early]]) / height[0] == pytest.approx([1.267, 1.333], abs=0.01)
    assert np.array([low[late], high[late]]) / height[1] == pytest.approx([1.05, 1.95], abs=0.1)
    assert list(posterior.summary()) == ["pulse", "ablator = Be", "ablator = CH", "ablator = HDC", "r"]
    assert len(plots.signals_and_categories(posterior, pulsed.scaling).axes) == 2
    assert len(plots.corner(posterior).axes) == 1


def test_a_shot_in_other_units_is_converted(formula):
    model = formula(lambda a: {"y": a}, {"a": (0, 1)})
    model.scaling.units["y"] = "m"
    posterior = infer(model, icflib.Dataset({}, {"y": [40]}, {"y": [1]}, units={"y": "cm"}))
    assert posterior.interval("a") == pytest.approx([0.3836, 0.4164], abs=0.004)


@pytest.mark.slow
def test_the_models_posterior_is_the_prior_of_the_inputs_that_its_shots_lack(calibrated):
    rng = np.random.default_rng(0)
    a = rng.uniform(-1, 1, 4000)
    model = calibrated(lambda x, a, b: {"y": x + b - a**2, "z": a}, a=a, b=a**2 + rng.normal(0, 0.05, 4000))
    posterior = infer(model, {"y": Measured(0.5, 0.01)})  # which says nothing of a and b
    for name in "ab":
        assert posterior.interval(name) == pytest.approx(model.posterior.interval(name), abs=0.06)
    assert posterior.samples["x"].std() == pytest.approx(0.051, rel=0.2)
    b = infer(model, {"z": Measured(0.7, 0.01)}).samples["b"]
    assert [b.mean(), b.std()] == pytest.approx([0.49, 0.052], abs=0.015)
    assert len(plots.corner(model.posterior).axes) == 3


def test_errors_go_together_as_in_the_models_own_draws(formula):
    """Three outputs share one error of 0.1, which the residuals in their spreads do not show."""
    outputs = "abc"
    unrelated = {name: 0.1 * hadamard(256)[k].astype(float) for k, name in enumerate(outputs)}
    model = formula(lambda x: dict.fromkeys(outputs, x), {"x": (-1, 1)}, error=unrelated)
    measured = dict.fromkeys(outputs, Measured(0.2, 0.001))
    assert infer(model, measured).samples["x"].std() == pytest.approx(0.1 / 3**0.5, rel=0.12)

    def shared(u, fields, count, seed):
        z = np.random.default_rng(seed).normal(0, 0.1, (count, len(u)))
        return dict.fromkeys(fields, torch.from_numpy(z))

    model.error_draws = shared
    assert infer(model, measured).samples["x"].std() == pytest.approx(0.1, rel=0.12)


def test_scatter_from_shot_to_shot_counts_beside_a_shots_own_error_bar(formula):
    model = formula(lambda x: {"y": x}, {"x": (-1, 1)})
    model.spread["y"].noise = torch.full((1,), 0.05).double()  # bars of 0.04, and a scatter of 0.03
    model.shots = icflib.Dataset({"x": [0, 1]}, {"y": [0, 1]}, {"y": [0.04, 0.04]})
    found = infer(model, {"y": Measured(0.2, 0.01)}).samples["x"].std()
    assert found == pytest.approx(np.hypot(0.03, 0.01), rel=0.12)
