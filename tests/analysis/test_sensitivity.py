import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from icflib import InputError
from icflib.analysis.sensitivity import sobol
from icflib.plots.analysis import sensitivities, times_that_matter


def test_ishigamis_function_has_its_exact_indices(formula):
    def ishigami(a, b, c):
        return {"y": a.sin() * (1 + 0.1 * c**4) + 7 * b.sin() ** 2, "flat": 0 * a}

    found = sobol(formula(ishigami, dict.fromkeys("abc", (-np.pi, np.pi))), points=8192)
    assert 0 < found.error < 0.01
    assert list(found.first["y"].values()) == pytest.approx([0.3139, 0.4424, 0], abs=0.02)
    assert list(found.total["y"].values()) == pytest.approx([0.5576, 0.4424, 0.2437], abs=0.02)
    assert set(found.total["flat"].values()) == {0}


@settings(max_examples=10)
@given(st.floats(0.1, 10), st.floats(0.1, 1))
def test_an_image_shares_its_summed_variance_by_slope_and_range(formula, slope, top):
    left = (torch.arange(100) < 30).reshape(10, 10)

    def image(a, b, c):
        return {"image": torch.where(left, slope * a[:, None, None], (b + c)[:, None, None])}

    found = sobol(formula(image, dict.fromkeys("abc", (0, 1))), bounds={"b": (0, top), "c": 0.5}, points=512)
    share = 30 * slope**2 / (30 * slope**2 + 70 * top**2)
    assert found.total["image"] == pytest.approx({"a": share, "b": 1 - share}, abs=0.03)


def test_a_surrogate_needs_no_more_than_its_name(surrogate):
    found = sobol(surrogate, points=256)
    assert list(found.total["picture"]) == ["a", "b"]
    assert sum(found.total["level"].values()) == pytest.approx(1, abs=0.3)
    assert sensitivities(found, True).get_suptitle().endswith("(synthetic data)")
    assert list(sobol(surrogate, "level", {"b": 3}, points=64).total) == ["level"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": 1000}, "power of two"),
        ({"bounds": {"c": 1}}, "bounds name 'c'"),
        ({"bounds": {"a": (1, 0)}}, "low then high"),
        ({"bounds": {"b": (0, 10)}}, "must be positive"),
        ({"bounds": {"a": (0, 3)}}, "was simulated from"),
        ({"bounds": {"fixed": (7, 8)}}, "was simulated from 7 to 7"),
        ({"bounds": {"a": 0, "b": 2}}, "fix every input"),
        ({"outputs": ["none"]}, "no output 'none'"),
    ],
)
def test_bad_requests_are_refused(surrogate, options, message):
    with pytest.raises(InputError, match=message):
        sobol(surrogate, **options)


def test_fixing_an_input_beyond_the_simulations_warns(surrogate):
    with pytest.warns(UserWarning, match="extrapolating"):
        sobol(surrogate, ["level"], {"a": 3}, points=64)


def test_a_whole_pulse_and_a_category_have_one_index_each(pulsed):
    found = sobol(pulsed)
    variances = np.array([2 / 12, 2 / 9 / 4, 1 / 12])
    exact = dict(zip(["pulse", "ablator", "r"], variances / variances.sum()))
    assert found.total["mixed"] == pytest.approx(exact, abs=0.03)
    assert found.first["mixed"] == pytest.approx(exact, abs=0.03)
    early, late = (found.times[name]["pulse"] for name in ("early", "late"))
    assert [early[pulsed.time < 0.45].sum(), late[pulsed.time > 0.45].sum()] == pytest.approx(
        [1, 1], abs=0.03
    )
    assert len(times_that_matter(found, pulsed.scaling).axes[1].get_yticks()) == 4
    fixed = sobol(pulsed, "mixed", {"pulse": 1.5 * pulsed.bumps.sum(0), "ablator": ["Be", "HDC"]}, points=256)
    assert fixed.total["mixed"] == pytest.approx({"ablator": 0, "r": 1}, abs=0.05) and not fixed.times


def test_inputs_that_the_shots_lack_vary_together_as_in_their_posterior(calibrated):
    a, other = np.random.default_rng(0).normal(0, 0.3, (2, 4000))
    model = calibrated(lambda x, a, b: {"sum": x + a + b, "one": x + a}, a=a, b=-0.8 * a + 0.6 * other)
    found, variance = sobol(model, points=8192), 1 / 12 + 0.09 * np.array([0.4, 1])
    assert found.first["sum"]["x"] == pytest.approx(1 / 12 / variance[0], abs=0.03)
    assert found.total["sum"]["a"] == pytest.approx(0.09 * 0.36 / variance[0], abs=0.03)
    first = [found.first["one"][name] for name in "ab"]
    assert first == pytest.approx(0.09 * np.array([1, 0.64]) / variance[1], abs=0.04)
    assert found.total["one"]["b"] == pytest.approx(0, abs=1e-6)
    assert list(sobol(model, bounds={"a": 0}, points=64).total["sum"]) == ["x", "b"]
