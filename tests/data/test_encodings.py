import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icflib
from icflib.data import files
from icflib.data.encodings import SignalBasis
from icflib.data.scaling import Scaling

TIME = np.linspace(0, 10, 60)


def pulses(count, seed=0, time=TIME):
    """A foot, a fiftieth of the height of the peak that follows it."""
    foot, peak, when = (
        np.random.default_rng(seed).uniform([1, 50, 5.8], [2, 100, 6.2], (count, 3)).T[..., None]
    )
    return foot * np.exp(-((time - 2) ** 2)) + peak * np.exp(-((time - when) ** 2))


@pytest.fixture(scope="module")
def sims():
    inputs = {
        "pulse": pulses(300),
        "ablator": ["Be"] * 150 + ["CH"] * 148 + ["HDC"] * 2,
        "r": np.arange(300) % 7,
    }
    units = {"pulse": "TW", "pulse axes": "ns", "r": "mm", "y": "kJ"}
    return icflib.Dataset(inputs, {"y": np.arange(300)}, units=units, axes={"pulse": TIME})


@pytest.fixture(scope="module")
def scaling(sims):
    return Scaling.fit(sims)


def test_columns_lie_in_the_unit_cube_and_decode_to_the_inputs(sims, scaling):
    u = scaling.scale_inputs(scaling.input_matrix(sims))
    assert scaling.input_names == ["pulse", "ablator", "r"] and u.shape[1] == len(scaling.inputs) < 12
    assert u.min() > -1e-9 and u.max() < 1 + 1e-9 and not scaling.outside(sims)
    again = scaling.physical_inputs(u)
    assert (again["ablator"] == sims.inputs["ablator"]).all()
    np.testing.assert_allclose(again["pulse"][:, 12], sims.inputs["pulse"][:, 12], rtol=0.01)  # the foot
    np.testing.assert_allclose(again["pulse"], sims.inputs["pulse"], atol=0.3)


def test_noise_does_not_drown_the_shapes():
    noisy = pulses(300) + np.random.default_rng(1).normal(0, 0.3, (300, 60))
    weights = SignalBasis.fit("pulse", noisy).weights
    assert weights[0] == 1 and np.sum(weights[3:] ** 2) < 3


@given(st.integers(1, 40), st.integers(2, 20), st.integers(-20, 20), st.booleans())
def test_any_short_signal_is_kept_whole(count, length, exponent, constant):
    values = (np.random.default_rng(0).normal(size=(count, length)) * (not constant) + 3) * 10.0**exponent
    basis = SignalBasis.fit("s", values)
    np.testing.assert_allclose(basis.decode(basis.encode(values)), values, atol=0.05 * 10.0**exponent)
    assert not basis.unlike(values).any() and basis.unlike(values * np.arange(length)).shape == (count,)


def test_gradients_reach_a_pulse_in_physical_units(scaling):
    pulse = torch.tensor(pulses(1)[0], requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda p: scaling.input_matrix({"pulse": p, "ablator": "Be", "r": [1, 2]}), [pulse]
    )


def test_a_pulse_on_another_grid_and_in_other_units_is_converted(scaling):
    time, rest = np.linspace(-1, 11, 333), {"ablator": ["Be"] * 5, "r": np.full(5, 0.2)}
    units = {"pulse": "GW", "pulse axes": "ps", "r": "cm"}
    shots = icflib.Dataset(
        {"pulse": 1e3 * pulses(5, 1, time), **rest}, units=units, axes={"pulse": time * 1e3}
    )
    plain = {"pulse": pulses(5, 1), "ablator": "Be", "r": 2}
    found, wanted = (scaling.scale_inputs(scaling.input_matrix(given)) for given in (shots, plain))
    np.testing.assert_allclose(found, wanted, atol=0.03)
    assert not scaling.outside(shots)
    short = icflib.Dataset({"pulse": pulses(5, 1, time[:150]), **rest}, axes={"pulse": time[:150]})
    with pytest.raises(icflib.InputError, match="needed from 0 to 10"):
        scaling.input_matrix(short)
    with pytest.raises(icflib.InputError, match="signal of 60 points"):
        scaling.input_matrix(shots.inputs)


def test_outputs_in_other_units_are_converted(sims, scaling):
    shots = icflib.Dataset({}, {"y": [299_000]}, {"y": [2990]}, units={"y": "J"})
    assert scaling.scale_outputs(shots)["y"].item() == pytest.approx(1)
    assert scaling.scale_errors(shots)["y"].item() == pytest.approx(0.01)


def test_a_pulse_unlike_the_simulated_ones_is_outside(scaling):
    odd = np.tile(pulses(300).mean(0), (3, 1))
    odd[1, 20:23] += 20
    odd[2] *= 2
    assert scaling.outside({"pulse": odd, "ablator": "Be", "r": 3})["pulse"].tolist() == [False, True, True]


def test_a_category_that_no_simulation_had_is_an_error(scaling):
    with pytest.raises(icflib.InputError, match=r"'ablator' is 'be', which is none of \['Be', 'CH', 'HDC'\]"):
        scaling.input_matrix({"pulse": pulses(1), "ablator": "be", "r": 3})


def test_labels_that_look_like_numbers_match_numbers():
    scaling = Scaling.fit(icflib.Dataset({"alloy": np.array(["6061", "7075"])}, {"y": [1, 2]}))
    assert scaling.input_matrix(icflib.Dataset({"alloy": [7075]})).tolist() == [[0, 1]]


def test_a_scaling_survives_a_file(sims, scaling, tmp_path):
    files.write(tmp_path / "s.h5", "scaling", scaling.state())
    again = Scaling.from_state(files.load(tmp_path / "s.h5", "scaling"))
    assert torch.equal(again.input_matrix(sims), scaling.input_matrix(sims))
    assert torch.equal(again.support.centres, scaling.support.centres)


def test_a_scaling_with_no_inputs_takes_an_empty_mapping_as_one_point(sims, scaling):
    bare = scaling.without(scaling.input_names)
    assert bare.scale_inputs(bare.input_matrix({})).shape == (1, 0) and not bare.outside({})
    assert bare.input_matrix(icflib.Dataset({}, {"y": [1, 2]})).shape == (2, 0)
    assert scaling.without(["pulse"]).input_names == ["ablator", "r"]
