import numpy as np
import pytest

from icflib.data.dataset import Dataset
from icflib.data.placeholders import without_placeholders
from icflib.data.scaling import Scaling
from icflib.errors import InputError

X = np.random.default_rng(0).uniform(1, 3, (6, 300))
INPUTS = dict(zip("abcdef", X))
THRUST, YIELD = X[0] * np.sqrt(X[1]), 1e13 * (X[0] * X[1]) ** 4


def spoilt(values, rows, marker):
    values = values.copy()
    values[rows] = marker
    return values


@pytest.mark.parametrize("marker", [-999, -9999.0, -999.99, -99, 1e30, -1e30, 9.969209968386869e36, 0, -1])
@pytest.mark.parametrize("values", [THRUST, YIELD, np.float32(THRUST[:, None] * [1, 2, 3])])
def test_placeholders_and_crashed_runs_are_not_measured(values, marker):
    data = Dataset(INPUTS, {"y": spoilt(values, [5, 50, 100], marker)})
    with pytest.warns(UserWarning, match="'y'.*row 6, row 51, row 101"):
        clean = without_placeholders(data)
    np.testing.assert_array_equal(clean.outputs["y"], spoilt(values, [5, 50, 100], np.nan))
    assert not np.isnan(data.outputs["y"]).any() and without_placeholders(clean) is clean


def test_a_placeholder_far_below_a_quantity_that_spans_decades():
    with pytest.warns(UserWarning, match="999 in 'y'.*row 4"):
        assert np.isnan(without_placeholders(Dataset(INPUTS, {"y": spoilt(YIELD, 3, 999)})).outputs["y"][3])


@pytest.mark.filterwarnings("ignore")
def test_many_crashes_that_no_input_explains_and_their_other_outputs():
    rows = np.arange(0, 300, 6)
    outputs = {"y": spoilt(YIELD, rows, 0), "signed": spoilt(X[0] - 2, rows, 0)}
    clean = without_placeholders(Dataset(INPUTS, outputs))
    assert all(np.flatnonzero(np.isnan(y)).tolist() == rows.tolist() for y in clean.outputs.values())
    assert Scaling.fit(clean).fields["y"].log


@pytest.mark.parametrize(
    "values",
    [
        np.where(X[0] < 2.2, 0, YIELD),  # cliffs
        np.where(X[0] < 1.08, 0, YIELD),
        np.where(X[0] + X[1] + X[2] < 4.5, 0, THRUST),
        np.where(abs(X[0] - 2) < 0.3, 0, YIELD),
        np.maximum(X[0] - 1.01, 0),
        spoilt(X[0] - 2, 3, 0),
        spoilt(-500 * X[0], 3, -999),
        spoilt(np.ones(300), 3, 0),
        spoilt(YIELD / 1e14, 3, 10_000),
        np.float32(spoilt(THRUST, 3, 1000)),
        np.random.default_rng(0).poisson(4, 300),
        10.0 ** np.resize([17, 18, 19, 20], 300),
    ],
)
def test_cliffs_counts_and_values_in_range_are_data(values):
    data = Dataset(INPUTS, {"y": values})
    assert without_placeholders(data) is data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_scaling", [False, True])
@pytest.mark.parametrize("marker", [-999, 9999, 0])
def test_shots_are_judged_against_the_simulations(as_scaling, marker):
    sims = Dataset(INPUTS, {"y": THRUST, "cliff": np.where(X[0] < 2, 0, YIELD)})
    like = Scaling.fit(sims) if as_scaling else sims
    shots = Dataset({"a": [1, 2, 3]}, {"y": [2, marker, 3], "cliff": [0, 1e15, 2e15]}, names="ABC")
    with pytest.warns(UserWarning, match="'y'.*: B"):
        clean = without_placeholders(shots, like)
    np.testing.assert_array_equal(list(clean.outputs.values()), [[2, np.nan, 3], [0, 1e15, 2e15]])
    with pytest.raises(InputError, match="row 2: input 'a' is a placeholder"):
        without_placeholders(Dataset({"a": [1, -999]}, {"y": [2, 3]}), like)


def test_a_simulation_with_a_placeholder_as_an_input_is_dropped():
    with pytest.warns(UserWarning, match="-999 in 'a'.*row 4"):
        assert len(without_placeholders(Dataset({"a": spoilt(X[0], 3, -999)}, {"y": THRUST}))) == 299
