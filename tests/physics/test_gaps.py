import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

from icflib.errors import InputError
from icflib.physics import gaps, implosion

LOGGED = ("neutron_yield", "xray_emission")


def scalars(outputs):
    return np.array([np.log(outputs[name]) if name in LOGGED else outputs[name] for name in gaps.NOISE]).T


@pytest.fixture(scope="module")
def spreads():
    outputs = implosion.simulations(2000, seed=11).outputs
    return scalars(outputs).std(axis=0), np.sqrt(outputs["image"].var(axis=0).mean())


def differences(first, second, spreads):
    """Of scalars and of images, in standard deviations of the simulations."""
    return (scalars(first) - scalars(second)) / spreads[0], (first["image"] - second["image"]) / spreads[1]


@pytest.mark.parametrize(("kind", "image_share"), [("parameter", 0.35), ("physics", 0.5), ("campaign", 0.4)])
def test_gaps_stand_above_the_noise_and_outlive_a_constant_offset(kind, image_share, spreads):
    measured, truth = gaps.experiments(kind, 1000, seed=12)
    gap = differences(truth.outputs, implosion.simulate(truth.inputs), spreads)
    noise = differences(measured.outputs, truth.outputs, spreads)
    for part, part_noise, share in zip(gap, noise, (0.5, image_share)):
        size = np.mean(part**2)
        assert max(0.1, 10 * np.mean(part_noise**2)) < size < 1
        assert part.var(axis=0).mean() > share * size


def best_shift(kind, spreads):
    """The shift of all nine inputs that best explains a gap's scalars, and the share of the gap it leaves."""
    _, truth = gaps.experiments(kind, 100, seed=13)
    inputs = np.array(list(truth.inputs.values()))
    low, high = np.array(list(implosion.LIMITS.values())).T

    def misses(shift):
        outputs = implosion.simulate(dict(zip(truth.inputs, inputs + shift[:, None])), image=False)
        return ((scalars(outputs) - scalars(truth.outputs)) / spreads[0]).ravel()

    room = 0.999 * (low - inputs.min(axis=1)), 0.999 * (high - inputs.max(axis=1))
    fit = least_squares(misses, np.zeros(9), bounds=room, x_scale=high - low, ftol=1e-3)
    return dict(zip(truth.inputs, fit.x)), np.sum(fit.fun**2) / np.sum(misses(np.zeros(9)) ** 2)


@pytest.mark.slow
def test_a_shift_of_inputs_explains_the_parameter_gap(spreads):
    shift, left = best_shift("parameter", spreads)
    assert left < 1e-6
    assert shift == pytest.approx({name: gaps.SHIFT.get(name, 0) for name in shift}, abs=1e-2)


@pytest.mark.slow
def test_no_shift_of_inputs_explains_the_physics_gap(spreads):
    assert best_shift("physics", spreads)[1] > 0.4


def test_only_mix_breaks_the_left_right_symmetry_of_the_image():
    def lopsidedness(kind):
        images = gaps.experiments(kind, 20)[1].outputs["image"]
        return np.abs(images - images[..., ::-1]).mean(axis=(1, 2))

    assert lopsidedness("parameter").max() < 1e-5
    assert lopsidedness("physics").min() > 1e-3


def test_the_parameter_set_is_the_papers():
    measured, truth = gaps.experiments("parameter", 200)
    assert sum(np.ptp(values) == 0 for values in measured.inputs.values()) == 4
    assert not measured.errors
    for name, values in truth.outputs.items():
        np.testing.assert_array_equal(measured.outputs[name], values)
        assert not np.shares_memory(measured.outputs[name], values)
    for name, shift in gaps.SHIFT.items():
        low, high = implosion.BOUNDS[name]
        assert low <= (truth.inputs[name] + shift).min() and (truth.inputs[name] + shift).max() <= high


def test_error_bars_describe_the_noise():
    measured, truth = gaps.experiments("campaign", 500, seed=3)
    for name, values in truth.outputs.items():
        pulls = (measured.outputs[name] - values) / measured.errors[name]
        assert abs(pulls.mean()) < 0.15 and 0.85 < pulls.std() < 1.15, name


@pytest.mark.parametrize("kind", gaps.KINDS)
def test_only_a_campaign_and_batches_vary_between_repeated_shots(kind):
    repeat = {name: (high, high) for name, (_, high) in gaps.SHOT_BOUNDS.items()}
    _, truth = gaps.experiments(kind, 5, bounds=repeat)
    expected = gaps.response(kind, truth.inputs)["neutron_yield"]
    assert np.allclose(truth.outputs["neutron_yield"], expected) == (kind not in ("campaign", "batches"))
    assert len(set(truth.outputs["neutron_yield"].round(-6))) == {"campaign": 5, "batches": 2}.get(kind, 1)


def test_no_gap_is_the_simulator():
    _, truth = gaps.experiments("none", 3)
    for name, values in implosion.simulate(truth.inputs).items():
        np.testing.assert_array_equal(truth.outputs[name], values)


@settings(max_examples=12)
@given(st.sampled_from(gaps.KINDS), st.integers(0, 2**32), st.sampled_from([0, 1]))
def test_shots_are_valid_even_in_the_corners_of_the_box(kind, seed, end):
    corner = {name: (ends[end], ends[end]) for name, ends in implosion.BOUNDS.items()}
    measured, truth = gaps.experiments(kind, 20, seed, corner)
    assert measured.synthetic and truth.synthetic and not truth.errors
    assert measured.names == truth.names and len(set(measured.names)) == len(measured)
    assert all((measured.outputs[name] > 0).all() for name in gaps.NOISE)
    assert all((bars > 0).all() for bars in measured.errors.values())
    np.testing.assert_allclose(measured.outputs["image"].mean(axis=(1, 2)), 1, atol=1e-5)
    assert measured.outputs["image"].dtype == np.float32


def test_a_seed_fixes_the_first_shots_and_the_design():
    few, many = (gaps.experiments("campaign", count, seed=4)[0] for count in (2, 6))
    for name in gaps.NOISE:
        np.testing.assert_allclose(few.outputs[name], many.outputs[name][:2])
    np.testing.assert_array_equal(gaps.experiments("none", 2, 4)[0].inputs["preheat"], few.inputs["preheat"])
    assert gaps.experiments("campaign", 2, seed=5)[0].inputs["preheat"][0] != few.inputs["preheat"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "physic"}, "choose from parameter"),
        ({"count": 10**6}, "from 1 to 20,000"),
        ({"bounds": {"drive": (290, 295)}}, "the inputs are"),
        ({"bounds": {"scale": (1.1, 1.0)}}, "within 0.92 to 1.12"),
        ({"bounds": {"scale": (0.5, 1.0)}}, "within 0.92 to 1.12"),
        ({"bounds": {"scale": 1.0}}, "low, high"),
    ],
)
def test_bad_requests_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        gaps.experiments(**{"kind": "physics", "count": 3, **change})
