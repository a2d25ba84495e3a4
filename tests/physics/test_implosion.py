import csv
import itertools
import time
from dataclasses import replace

import numpy as np
import pint
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.ndimage import gaussian_filter
from scipy.optimize import least_squares

from icflib.errors import InputError
from icflib.physics import implosion
from icflib.physics.implosion import dynamics, plasma
from icflib.physics.implosion import image as camera

CENTRE = {name: (low + high) / 2 for name, (low, high) in implosion.BOUNDS.items()}
allowed_inputs = st.fixed_dictionaries({name: st.floats(*ends) for name, ends in implosion.LIMITS.items()})


def corners(bounds, asymmetric):
    values = [ends if asymmetric or "asymmetry" not in name else [0.0] for name, ends in bounds.items()]
    return dict(zip(bounds, np.array(list(itertools.product(*values))).T))


def scan(name, count=7, image=False):
    return implosion.simulate({**CENTRE, name: np.linspace(*implosion.BOUNDS[name], count)}, image=image)


@pytest.fixture(scope="module")
def runs():
    return implosion.simulations(1000, seed=5)


def test_reactivity_matches_the_table_of_bosch_and_hale():
    published = {0.2: 1.254e-26, 1: 6.857e-21, 2: 2.977e-19, 5: 1.366e-17, 10: 1.136e-16, 50: 8.649e-16}
    np.testing.assert_allclose(plasma.reactivity(list(published)), list(published.values()), rtol=1e-3)


def test_clean_dt_breaks_even_with_its_radiation_near_4_3_kev():
    temperature = np.array([4.2, 4.4])
    alphas = plasma.ALPHA_ENERGY * plasma.reactivity(temperature) / (4 * plasma.KEV * temperature) ** 2
    below, above = alphas / plasma.bremsstrahlung(temperature, 0.0)
    assert below < 1 < above


def test_alpha_deposition_matches_straight_tracks_with_linear_drag():
    rng = np.random.default_rng(0)
    start, cosine = np.cbrt(rng.random(200_000)), rng.uniform(-1, 1, 200_000)
    path = np.sqrt(1 - start**2 * (1 - cosine**2)) - start * cosine
    for depth in (0.2, 0.5, 2.0):
        stopped = 1 - np.mean(np.maximum(1 - depth * path, 0) ** 2)
        areal_density = np.array(depth * 0.107 / plasma.COULOMB_LOG)
        assert plasma.alpha_deposition(areal_density, np.array(1.0)) == pytest.approx(stopped, abs=0.003)


@settings(max_examples=10)
@given(allowed_inputs)
def test_energy_is_conserved(inputs):
    trace = implosion.history(inputs)
    held = trace["kinetic_energy"] + trace["internal_energy"] + trace["radiated_energy"]
    np.testing.assert_allclose(held, held[0] + trace["alpha_energy"], rtol=1e-4)
    assert 0 < trace["alpha_energy"][-1] < 0.2 * np.trapezoid(trace["fusion_power"], trace["time"])


def test_without_burn_or_radiation_the_shell_stops_where_the_adiabatic_solution_says(monkeypatch):
    monkeypatch.setattr(plasma, "ALPHA_ENERGY", 0.0)
    capsule = dynamics.launch({name: np.array([value]) for name, value in CENTRE.items()})
    capsule = replace(capsule, radiation=np.zeros(1))
    state = dynamics.integrate(capsule, 800)
    internal = 1.5 * capsule.pressure * dynamics.sphere(state.radius[0])
    kinetic = capsule.coupling * capsule.shell_mass * capsule.speed**2 / 2
    np.testing.assert_allclose(state.radius.min(), state.radius[0] / np.sqrt(1 + kinetic / internal), 1e-4)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_steps_have_converged_and_hold_the_whole_burn_at_every_allowed_corner(asymmetric):
    inputs = corners(implosion.LIMITS, asymmetric)
    capsule = dynamics.launch(inputs)
    coarse, fine = (implosion.diagnose(capsule, image=False, steps=n * dynamics.STEPS) for n in (1, 3))
    for name in coarse:
        np.testing.assert_allclose(coarse[name], fine[name], rtol=5e-4, err_msg=name)
    power = implosion.history(inputs, dynamics.STEPS)["fusion_power"]
    assert (power[:, [0, -1]].max(axis=1) < 1e-3 * power.max(axis=1)).all()


@pytest.mark.parametrize(
    ("name", "output", "sign"),
    [
        ("scale", "neutron_yield", 1),
        ("scale", "hot_spot_radius", 1),
        ("scale", "neutron_burn_width", 1),
        ("drive_temperature", "neutron_yield", 1),
        ("drive_temperature", "neutron_bang_time", -1),
        ("ablator_remaining", "xray_emission", -1),
        ("ablator_remaining", "neutron_burn_width", 1),
        ("adiabat", "downscattered_ratio", -1),
        ("adiabat", "xray_bang_time", -1),
        ("preheat", "neutron_yield", -1),
        ("preheat", "downscattered_ratio", -1),
        ("dopant", "ion_temperature", -1),
    ],
)
def test_trends(name, output, sign):
    assert (sign * np.diff(scan(name)[output]) > 0).all()


@pytest.mark.parametrize("mode", [1, 2, 4])
def test_asymmetry_of_either_sign_costs_yield(mode):
    change = np.diff(scan(f"asymmetry_p{mode}")["neutron_yield"])
    assert np.sign(change).tolist() == [1, 1, 1, -1, -1, -1]


@pytest.mark.parametrize("name", implosion.BOUNDS)
def test_every_input_matters_and_acts_smoothly(name, runs):
    outputs = scan(name, 201)
    scaled = np.array([values / runs.outputs[output].std() for output, values in outputs.items()])
    assert np.ptp(scaled, axis=1).max() > 0.8
    assert np.abs(np.diff(scaled, 3)).max() < 1e-3


def test_yield_and_fusion_energy_agree(runs):
    energy = implosion.performance(runs.inputs)["fusion_energy"]
    np.testing.assert_allclose(energy, runs.outputs["neutron_yield"] * 2.818e-15, rtol=3e-3)


def test_most_runs_do_not_ignite_and_the_best_corner_starts_to(runs):
    assert np.quantile(implosion.performance(runs.inputs)["fusion_energy"], 0.99) < 170
    best = implosion.performance(corners(implosion.BOUNDS, asymmetric=False))
    assert 1000 < best["fusion_energy"].max() < 5000
    assert 9 < best["temperature"].max() < 15


def test_random_runs_span_the_published_ranges():
    reached = implosion.performance(implosion.draw(implosion.BOUNDS, 10_000, np.random.default_rng(1)))
    published = {"temperature": (4.4, 5.7), "pressure": (140, 371), "fusion_energy": (14, 170)}
    for name, (low, high) in published.items():
        assert reached[name].min() < low and high < reached[name].max()


def closest_run(shot):
    """Relative misses of the run inside BOUNDS that best matches a shot's quantities together."""
    low, high = np.array(list(implosion.BOUNDS.values())).T

    def misses(points):
        reached = implosion.performance(dict(zip(implosion.BOUNDS, (low + points * (high - low)).T)))
        return np.log([reached[name] / value for name, value in shot.items()])

    def slopes(point):
        nearby = misses(point + 1e-4 * np.eye(10, 9, k=-1))
        return (nearby[:, 1:] - nearby[:, :1]) / 1e-4

    return least_squares(misses, np.full(9, 0.55), slopes, bounds=(0, 1), max_nfev=25).fun


@pytest.mark.slow
def test_each_non_igniting_nif_shot_has_a_run_like_it(reference_data):
    columns = {
        "temperature": ("ion_temperature_keV", 1),
        "pressure": ("pressure_Gbar", 1),
        "fusion_energy": ("fusion_energy_J", 1e-3),
    }
    with open(reference_data / "nif-shots" / "nif_shots.csv") as file:
        shots = [
            {name: float(row[column]) * factor for name, (column, factor) in columns.items() if row[column]}
            for row in csv.DictReader(file)
        ]
    shots = [shot for shot in shots if shot.get("fusion_energy", 0) < 1000]
    assert len(shots) == 13
    for shot in shots:
        assert np.abs(closest_run(shot)).max() < np.log(1.15), shot


@pytest.mark.parametrize(("centre", "tolerance"), [(6.0, 0.01), (20.0, 0.05)])
def test_a_round_hot_spot_projects_to_its_blurred_abel_transform(centre, tolerance):
    image = camera.project(np.array([45.0]), np.array([centre]), np.zeros((3, 1)))[0]

    def emissivity(depth, impact):
        temperature = centre * plasma.profile((depth**2 + impact**2) / 45**2)
        return 1e9 * plasma.bremsstrahlung(temperature, plasma.FILTER)

    impacts, fine = np.linspace(0, 45, 91), np.linspace(-90, 90, 361)
    chords = [quad(emissivity, 0, np.sqrt(45**2 - impact**2), args=(impact,))[0] for impact in impacts]
    sharp = np.interp(np.hypot(fine[:, None], fine), impacts, chords)
    expected = gaussian_filter(sharp, camera.RESOLUTION / 2.355 / 0.5)[3::6, 3::6]
    np.testing.assert_allclose(image, expected / expected.mean(), atol=tolerance * image.max())


def test_the_image_follows_scale_and_asymmetry():
    z, x = camera.AXIS[:, None], camera.AXIS

    def moment(name, weight):
        return (scan(name, image=True)["image"] * weight).mean(axis=(1, 2))

    assert (np.diff(moment("scale", x**2 + z**2)) > 0).all()
    assert (np.diff(moment("asymmetry_p1", z)) < -3).all()
    assert (np.diff(moment("asymmetry_p2", x**2 - z**2)) > 50).all()
    assert (np.diff(moment("asymmetry_p4", np.cos(4 * np.arctan2(x, z)))) < 0).all()


@settings(max_examples=10)
@given(allowed_inputs)
def test_plain_numbers_give_one_valid_run_whatever_shares_its_batch(inputs):
    alone = implosion.simulate(inputs)
    batch = implosion.simulate({name: [CENTRE[name], value] for name, value in inputs.items()})
    for name, values in alone.items():
        assert np.all(values >= 0)
        np.testing.assert_allclose(values, batch[name][1], rtol=1e-4, atol=1e-5)
    assert alone["image"].shape == (60, 60)
    assert alone["image"].mean() == pytest.approx(1, abs=1e-5)


def test_simulations_are_a_labelled_repeatable_dataset(runs):
    assert runs.synthetic and runs.outputs["image"].dtype == np.float32
    assert (len(runs.inputs), len(runs.outputs)) == (9, 11)
    assert set(runs.units) == {*runs.inputs, *runs.outputs, "image axes"}
    registry = pint.UnitRegistry()
    for unit in [*runs.units.values(), *implosion.HISTORY_UNITS.values()]:
        registry.Unit(unit)
    assert set(implosion.history(CENTRE)) == set(implosion.HISTORY_UNITS)
    first = implosion.simulations(3, seed=5)
    np.testing.assert_allclose(first.outputs["neutron_yield"], runs.outputs["neutron_yield"][:3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scael": 1.0}, "'scael' is unknown"),
        ({"scale": [1.0, np.nan]}, "'scale' is nan at index 1"),
        ({"drive_temperature": 0.3}, "from 280 to 310 eV"),
        ({"scale": [1, 1], "adiabat": [3, 3, 3]}, "same N"),
        ({"scale": [[1.0]]}, "same N"),
        ({"scale": "big"}, "not an array of numbers"),
    ],
)
def test_bad_inputs_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        implosion.simulate({**CENTRE, **change})


@pytest.mark.parametrize("count", [0, 2.5, 10**9])
def test_bad_counts_are_refused(count):
    with pytest.raises(InputError, match="count is"):
        implosion.simulations(count)
    with pytest.raises(InputError, match="steps is"):
        implosion.history(CENTRE, count)


@pytest.mark.slow
def test_the_papers_92000_runs_would_take_under_two_minutes():
    start = time.thread_time()
    runs = implosion.simulations(4600)
    assert 20 * (time.thread_time() - start) < 120
    last = implosion.simulate({name: values[-1] for name, values in runs.inputs.items()})
    np.testing.assert_allclose(runs.outputs["image"][-1], last["image"], atol=1e-4)
