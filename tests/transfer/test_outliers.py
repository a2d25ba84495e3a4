import numpy as np
import pytest

import icflib

pytestmark = pytest.mark.filterwarnings("ignore:Shot", "ignore:Took")


def error(model, truth):
    return np.sqrt(np.mean((model.predict(truth).mean["thrust"] - truth.outputs["thrust"]) ** 2))


def spoilt(shots, factor, rows=(3,)):
    shots.outputs["thrust"][list(rows)] *= factor
    return shots


@pytest.mark.parametrize("bars", [True, False])
@pytest.mark.parametrize("factor", [1.3, *(pytest.param(x, marks=pytest.mark.slow) for x in (10, 0, -1))])
def test_one_wrong_value_of_nine_costs_no_more_than_leaving_it_out(thruster, fired, factor, bars):
    for seed in range(2):
        wrong, absent = (
            icflib.adapt(thruster, spoilt(fired(9, seed, bars=bars), x), validate=False)
            for x in (factor, np.nan)
        )
        assert error(wrong, fired(100, 9, 0)) < 1.5 * error(absent, fired(100, 9, 0))
        assert [(own["shot"], own["output"]) for own in wrong.outliers] == [("A4", "thrust")]


def test_two_wrong_values_do_not_hide_each_other(thruster, fired):
    model = icflib.adapt(thruster, spoilt(fired(10, 0), 10, (1, 6)), validate=False)
    assert {own["shot"] for own in model.outliers} == {"A2", "A7"} and error(model, fired(100, 9, 0)) < 0.1


def test_a_mistyped_input_is_caught_too(thruster, fired):
    shots = fired(9, 0)
    shots.inputs["voltage"][2] *= 10
    model = icflib.adapt(thruster, shots, validate=False)
    assert {own["shot"] for own in model.outliers} == {"A3"} and error(model, fired(100, 9, 0)) < 0.1


def test_innocent_shots_are_not_flagged(thruster, fired):
    campaigns = [fired(3 + seed % 7, seed, 0.03, bars=bool(seed % 2)) for seed in range(14)]
    assert not any(icflib.adapt(thruster, shots, validate=False).outliers for shots in campaigns)


def test_a_surprise_is_named_widens_the_intervals_near_it_and_can_be_trusted(thruster, fired):
    shots = spoilt(fired(9, 1), 2)
    with pytest.warns(UserWarning, match="Shot A4 differs .* 'thrust' by .* `trusted`"):
        model = icflib.adapt(thruster, shots, validate=False)
    (low, high), y = model.predict(shots).interval("thrust"), shots.outputs["thrust"]
    assert high[3] > y[3] and np.median((high - low) / y) < 0.2
    trusting = icflib.adapt(thruster, shots, trusted=["A4"], validate=False)
    assert not trusting.outliers
    assert trusting.predict(shots[3]).mean["thrust"] > 1.02 * model.predict(shots[3]).mean["thrust"]
    with pytest.raises(icflib.InputError, match="`trusted` names 'B4'"):
        icflib.adapt(thruster, shots, trusted=["B4"])
