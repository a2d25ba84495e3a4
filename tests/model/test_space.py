from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.space import Space


@given(st.floats(1e-30, 1e25), st.floats(1.001, 1e10), st.booleans(), st.floats(0, 1))
def test_unit_cube_round_trip_stays_in_bounds(low, ratio, log, share):
    space = Space({"a": (low, low * ratio), "b": (-2000, 3000)}, ["a"] * log)
    x = space.from_unit(np.full((1, 2), share))
    assert low <= x[0, 0] <= low * ratio
    assert space.to_unit(x) == pytest.approx(share, abs=1e-9)


def test_logged_inputs_are_even_in_the_logarithm():
    x = Space({"a": (1, 100), "b": (1, 100)}, "a").sobol(256, 0)
    assert np.median(x, axis=0) == pytest.approx([10, 50.5], rel=0.03)


def test_a_longer_sequence_starts_with_the_shorter_and_meets_the_constraint():
    space = Space({"a": (0, 1), "b": (0, 1)}, constraint=lambda p: p["a"] < p["b"] / 5)
    long = space.sobol(300, 4)
    assert len(long) == 300 and (long[:, 0] < long[:, 1] / 5).all()
    assert np.array_equal(space.sobol(7, 4), long[:7])


@pytest.mark.parametrize(
    "bounds, log, message",
    [
        ({}, [], "1 to 64"),
        ({"a": (2, 1)}, [], "low then high"),
        ({"a": (0, np.inf)}, [], "finite"),
        ({"a": 3}, [], "two finite"),
        ({"a": (0, 1)}, ["a"], "positive"),
        ({"a": (1, 2)}, ["spectrum"], "log_outputs"),
    ],
)
def test_bad_bounds_are_refused(bounds, log, message):
    with pytest.raises(InputError, match=message):
        Space(bounds, log)


def test_bad_constraints_are_refused(monkeypatch):
    monkeypatch.setattr("icflib.model.space.MAX_DRAWS", 2048)
    with pytest.raises(InputError, match="allows 0 of"):
        Space({"a": (0, 1)}, constraint=lambda p: False).sobol(3, 0)
    with pytest.raises(InputError, match="True or False"):
        Space({"a": (0, 1)}, constraint=lambda p: p["a"] - 0.5).sobol(3, 0)


def test_categories_and_whole_numbers_are_spread_evenly_and_survive_every_form():
    space = Space({"ablator": ["CH", "Be", "HDC"], "n": (1, 4), "m": range(2, 4), "T": (1, 9)}, whole="n")
    x = space.sobol(768, 0)
    points = space.named(x)
    for name, kinds in [("ablator", 3), ("n", 4), ("m", 2)]:
        assert np.unique(points[name], return_counts=True)[1] == pytest.approx([768 / kinds] * kinds, abs=3)
    assert [type(value) for value in space.point(x[0]).values()] == [str, int, int, float]
    np.testing.assert_allclose(space.from_unit(space.to_unit(space.matrix(points))), x)
    assert Space(space.bounds, space.log, whole=space.whole).ranges == space.ranges
    assert not space.allows(space.matrix({"ablator": "Be", "n": [1.5, 5], "m": 2, "T": 3})).any()
    with pytest.raises(InputError, match="'Cu', which is none of"):
        space.matrix({**points, "ablator": "Cu"})


def test_a_spaces_scaling_knows_labels_that_have_no_run_yet():
    space = Space({"ablator": ["CH", "Be"], "T": (1, 100)}, "T")
    scaling = space.scaling(Dataset({"ablator": ["CH", "CH"], "T": [2, 3]}, {"y": [1, 2]}))
    np.testing.assert_allclose(
        scaling.scale_inputs(scaling.input_matrix({"ablator": "Be", "T": 10})), [[0, 1, 0.5]]
    )


def test_a_models_space_has_pulses_like_the_simulated_ones():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 20)
    pulses = rng.uniform(1, 2, (400, 1)) * time + rng.uniform(0, 1, (400, 1)) * np.sin(3 * time)
    sims = Dataset({"pulse": pulses, "ablator": ["Be", "CH"] * 200, "r": rng.random(400)}, {"y": range(400)})
    model = SimpleNamespace(scaling=Scaling.fit(sims))
    space = Space.of(model, constraint=lambda p: p["pulse"][-1] > 0)
    drawn = space.at(space.draw(2000, rng))
    assert len(space) == 4 and space.free == ["pulse", "ablator", "r"] and drawn["pulse"].min() >= 0
    np.testing.assert_allclose(drawn["pulse"].std(0), pulses.std(0), rtol=0.1, atol=1e-9)
    fixed = Space.of(model, {"pulse": pulses[0], "ablator": "CH"})
    point = fixed.point(fixed.random(1, 0)[0])
    assert fixed.free == ["r"] and point["ablator"] == "CH" and (point["pulse"] == pulses[0]).all()
    with pytest.warns(UserWarning, match="unlike every simulated one"):
        Space.of(model, {"pulse": pulses[0, ::-1]})
    with pytest.raises(InputError, match="was simulated from"):
        Space.of(model, {"r": (0, 2)})
