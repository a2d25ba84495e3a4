import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
