import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

import icflib
from icflib import InputError
from icflib.model.prediction import Spread
from icflib.model.scatter import Scatter

TIME = np.linspace(0, 4, 41)


class Linear(icflib.Model):
    """Exact but for its spreads: a + energy, the pulse's mean time, and a logged 10^a."""

    def __init__(self, error=0.0, noise=0.0, dof=np.inf):
        rng = np.random.default_rng(0)
        height, middle = rng.uniform(0.5, 1.5, (60, 1)), rng.uniform(1.6, 2.4, (60, 1))
        inputs = {"a": np.linspace(-2, 2, 60), "pulse": height * np.exp(-(((TIME - middle) / 0.5) ** 2))}
        inputs |= {"wall": np.array(["Au", "U"] * 30), "same": np.ones(60)}
        outputs = {
            k: y.numpy() for k, y in self.law(*(torch.tensor(inputs[k]) for k in ("a", "pulse"))).items()
        }
        self.scaling = icflib.Scaling.fit(icflib.Dataset(inputs, outputs, axes={"pulse": [TIME]}))
        self.device, self.spread = torch.device("cpu"), {}
        residuals = {"sum": [1.0, 0], "time": [0.8, 0.6], "power": [0, 1.0]}
        for name, own in residuals.items():
            unit = torch.ones(1).double() / self.scaling.fields[name].span
            self.spread[name] = Spread(error * unit, noise * unit, torch.tensor(own), dof)

    @staticmethod
    def law(a, pulse):
        time = pulse @ torch.tensor(TIME) / pulse.sum(1)
        return {
            "sum": a + 0.1 * pulse.sum(1),
            "time": time,
            "power": 10**a,
            "trace": a[:, None] * pulse[:, 18:21],
        }

    def scaled(self, u, fields):
        x = self.scaling.physical_inputs(u)
        return {name: self.scaling.fields[name].scale(y) for name, y in self.law(x["a"], x["pulse"]).items()}

    def at(self, a):
        return self.predict({"a": a, "pulse": np.exp(-(((TIME - 2) / 0.5) ** 2)), "wall": "U", "same": 1})


ENERGY = 0.5 * np.pi**0.5


@given(
    st.floats(0.05, 0.99), st.sampled_from([3.0, np.inf]), st.booleans(), st.sampled_from(["sum", "power"])
)
def test_the_odds_of_an_interval_are_its_level(level, dof, noise, name):
    prediction = Linear(0.3, 0.2, dof).at([-1, 0.5])
    low, high = prediction.interval(name, level, noise)
    assert prediction.probability(name, above=low, below=high, noise=noise) == pytest.approx(level)
    assert prediction.probability(name, above=high, noise=noise) == pytest.approx((1 - level) / 2)


def test_an_exact_model_is_certain_and_a_logged_output_is_positive():
    assert Linear().at([-1, 1]).probability("power", above=1).tolist() == [0, 1]
    prediction = Linear(1.0).at(0)
    assert prediction.probability("power", above=-5) == 1 and prediction.probability("power", below=0) == 0
    assert prediction.probability("sum", above=ENERGY + 9) == pytest.approx(norm.sf(9), rel=0.01, abs=0)


def test_a_signal_has_odds_at_each_point():
    assert Linear().at([0.5, 1]).probability("trace", above=0.9).tolist() == [[0, 0, 0], [0, 1, 1]]


def test_several_conditions_follow_the_correlation_of_the_errors():
    prediction = Linear(0.2, 0.1).at([0, 0.2])
    found = prediction.probability(above={"sum": ENERGY}, below={"time": 2})
    law = multivariate_normal(cov=[[0.05, -0.032], [-0.032, 0.05]])
    assert found == pytest.approx(law.cdf([[0, 0], [0.2, 0]]), abs=0.02)
    assert found[0] < 0.2  # independent errors would give 0.25


@pytest.mark.parametrize(
    ("scatter", "name", "mean", "std"),
    [
        ({"a": 0.3}, "sum", 1 + ENERGY, 0.3),
        ({"a": "30%"}, "sum", 1 + ENERGY, 0.3),
        ({"pulse": "10%", "a": 0.1}, "sum", 1 + ENERGY, np.hypot(0.1, 0.1 * ENERGY)),
        ({"pulse": {"delay": 0.1}}, "time", 2, 0.1),
        ({"pulse": {"ripple": 0.1, "length": 0.5}}, "sum", 1 + ENERGY, 0.1 * ENERGY / 2**0.25),
    ],
)
def test_scatter_adds_to_the_models_error(scatter, name, mean, std):
    prediction, total = Linear(0.05).at([1, 1]), np.hypot(std, 0.05)
    found = prediction.probability(name, above=mean + np.array([1, -0.5]) * total, scatter=scatter)
    assert found == pytest.approx(norm.sf([1, -0.5]), abs=0.01)


def test_scatter_is_shared_by_several_conditions_and_may_be_past_errors():
    prediction = Linear().at(0)
    both = prediction.probability(above={"sum": ENERGY}, below={"power": 10**0.3}, scatter={"a": 0.3})
    assert both == pytest.approx(norm.cdf(1) - 0.5, abs=0.01)
    past = np.array([[0.1], [-0.1], [0.2], [0.3]]) * np.exp(-(((TIME - 2) / 0.5) ** 2))
    assert prediction.probability("sum", above=ENERGY, scatter={"pulse": past}) == 0.75


def test_scatter_that_the_model_cannot_judge_is_reported():
    with pytest.warns(UserWarning, match="far outside the simulated range"):
        Linear().at(0).probability("sum", above=0, scatter={"a": 5})
    with pytest.warns(UserWarning, match="no simulation had"):
        Linear().at(0).probability("sum", above=0, scatter={"pulse": 0.1 * np.eye(41)[:2]})


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("sum", {}, "Give a threshold"),
        (None, {"above": 1}, "which output"),
        ("sum", {"above": {"sum": 1}}, "Name one output"),
        ("yield", {"above": 1}, "no output 'yield'"),
        ("sum", {"above": 2, "below": 1}, "cannot be above"),
        ("sum", {"above": np.nan}, "not a number"),
        ("sum", {"above": [1, 2, 3]}, "has shape"),
        (None, {"above": {"sum": 1, "trace": 1}}, "not a scalar"),
        ("sum", {"above": 1, "scatter": 0.1}, "by input"),
        ("sum", {"above": 1, "scatter": {"b": 0.1}}, "names 'b'"),
        ("sum", {"above": 1, "scatter": {"a": -0.1}}, "0 or more"),
        ("sum", {"above": 1, "scatter": {"wall": 0.1}}, "category"),
        ("sum", {"above": 1, "scatter": {"same": 0.1}}, "never varied"),
        ("sum", {"above": 1, "scatter": {"pulse": 0.1}}, "such as '2%'"),
        ("sum", {"above": 1, "scatter": {"pulse": {"gain": 2}}}, "shares"),
        ("sum", {"above": 1, "scatter": {"pulse": {"jitter": 2}}}, "any of"),
    ],
)
def test_bad_conditions_are_refused(output, options, message):
    with pytest.raises(InputError, match=message):
        Linear().at([0, 1]).probability(output, **options)


def test_no_scatter_delivers_what_was_asked():
    inputs = {"x": np.linspace(0, 1, 9)}
    scatter = Scatter(icflib.Scaling.fit(icflib.Dataset(inputs, {"y": inputs["x"] ** 2})), {}, 0)
    np.testing.assert_array_equal(scatter.sample(inputs, 0)["x"], inputs["x"])
