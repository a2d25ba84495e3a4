from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pint
import pytest
import xraydb
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants, integrate, special
from scipy.interpolate import make_interp_spline

from icflib.errors import InputError
from icflib.physics import xes
from icflib.physics.xes import kinetics as xes_kinetics
from icflib.physics.xes import lines as xes_lines
from icflib.physics.xes import plasma as xes_plasma
from icflib.physics.xes import shell as xes_shell
from icflib.physics.xes.plasma import PHOTONS, Sphere
from icflib.physics.xes.shell import WIDTHS


def in_box(unit):
    return {
        name: low * (high / low) ** u if name in xes.LOG else low + (high - low) * u
        for (name, (low, high)), u in zip(xes.BOUNDS.items(), np.transpose(unit))
    }


CENTRE = in_box(np.full(10, 0.5))


def spectrum(**changes):
    return xes.simulate(CENTRE | changes)["spectrum"]


def at(energy, values):
    return np.interp(energy, xes.ENERGY, values)


def test_line_energies_and_strengths_match_fac(reference_data):
    table = pd.read_csv(reference_data / "germanium" / "ge_lines_fac.csv").query("gf >= 0.01")
    groups = [*xes_lines.RESONANCE, xes_lines.LITHIUM_LIKE]
    energy, gf = np.array(sorted(line for g in groups for line in zip(g.energy, g.gf))).T
    nearest = [np.argmin(abs(gf - strength)) for strength in table.gf]
    assert sorted(nearest) == list(range(len(gf)))
    np.testing.assert_allclose(energy[nearest], table.energy_eV, rtol=0, atol=2)
    np.testing.assert_allclose(gf[nearest], table.gf)


def test_he_like_satellites_are_differences_of_nist_levels(reference_data):
    levels = pd.read_csv(reference_data / "germanium" / "ge_levels_nist.csv").query("spectrum == 31")
    upper, lower = (levels.energy_eV[levels.level.str.startswith(start)] for start in ("2", "1s.2"))
    gaps = np.subtract.outer(upper.to_numpy(), lower.to_numpy())
    assert all(abs(gaps - energy).min() < 0.06 for energy in xes_lines.HELIUM_LIKE.energy)


@pytest.mark.parametrize(
    ("column", "coldest", "tolerance"),
    [("1.0E+24", 1000, 0.3), ("1.0E+24", 1900, 0.06), ("1.0E+23", 1000, 0.5), ("1.0E+22", 1000, 0.6)],
)
def test_mean_charge_follows_flychk(reference_data, column, coldest, tolerance):
    table = pd.read_csv(reference_data / "germanium" / "zbar_Ge.csv", index_col=0)[column].loc[coldest:20_000]
    ours = [xes_kinetics.mean_charge(temperature, float(column)) for temperature in table.index]
    np.testing.assert_allclose(ours, table, rtol=0, atol=tolerance)


@pytest.fixture
def thermal_sphere(monkeypatch):
    """An opaque sphere whose level populations feel collisions alone."""
    monkeypatch.setattr(xes_kinetics, "_DECAY", 0 * xes_kinetics._DECAY)
    sphere = Sphere(2000.0, 1e4, np.array([1e24, 1e24, 2e22]))  # too dilute for n = 3 to fade
    sphere.rates._capture = sphere.rates.saha * sphere.rates._ionisation
    return sphere


def test_collisions_alone_give_saha_boltzmann_populations(thermal_sphere):
    levels, parent = thermal_sphere.rates.populations()
    np.testing.assert_allclose(levels, thermal_sphere.rates.saha * parent[:, None], rtol=1e-6)


def test_an_opaque_thermal_sphere_is_a_black_body(thermal_sphere):
    area, temperature = np.pi * thermal_sphere.radius**2, thermal_sphere.temperature
    black = area * xes_plasma.PLANCK * np.exp(-PHOTONS / temperature)
    np.testing.assert_allclose((sum(thermal_sphere.power()) / black)[PHOTONS < 12_700], 1, atol=0.03)


@pytest.mark.parametrize("width", [1.0, 40.0])
def test_profiles_are_voigt_functions(width):
    group, ours = xes_lines.GROUPS[2], xes_lines.profiles(2.0, np.array([width, 99.0]))[2]
    expected = group.gf @ special.voigt_profile(xes_lines.FINE - group.energy[:, None], 2.0, width / 2)
    near = abs(xes_lines.FINE - group.centre) < 1000
    np.testing.assert_allclose(ours[near], expected[near], rtol=0.02, atol=1e-5 * expected.max())


@pytest.mark.parametrize("depth", [1e-6, 0.0099, 0.0101, 1.0, 300.0])
def test_sphere_escape_is_the_mean_over_chords(depth):
    expected = integrate.quad(lambda mu: -1.5 / depth * mu * np.expm1(-2 * depth * mu), 0, 1)[0]
    assert xes_plasma.sphere_escape(np.array(depth)) == pytest.approx(expected, rel=1e-6)


def test_thin_hydrogen_radiates_bremsstrahlung():
    density, temperature, radius, energy = 1e24, 4000.0, 1e-3, 10_000.0
    e2, rest = constants.alpha * constants.hbar * constants.c, constants.m_e * constants.c**2
    kramers = 32 * np.pi * e2**3 / (3 * rest) * np.sqrt(2 * np.pi / (3 * temperature * constants.e * rest))
    gaunt = np.sqrt(3) / np.pi * special.k0(energy / 2 / temperature) * np.exp(-energy / 2 / temperature)
    per_cm3 = 1e-6 * kramers * constants.c * (1e6 * density) ** 2 * gaunt / (constants.h * constants.c)
    continuum = Sphere(temperature, radius, np.array([density, 0, 0])).power()[2]
    assert np.interp(energy, PHOTONS, continuum) == pytest.approx(
        per_cm3 * 4 / 3 * np.pi * radius**3, rel=0.02
    )


def test_thin_shell_fluoresces_at_the_tabulated_yield():
    source = np.where(PHOTONS == 12_700, 12_700 / WIDTHS, 0)  # one photon
    transmission, fluorescence = xes_shell.cross(source, 1e-6, 1.0, 10.0)
    edge = xraydb.xray_edge("Ge", "K")
    holes = 1e-6 * xraydb.mu_elam("Ge", 12_700.0, "photo") * (1 - 1 / edge.jump_ratio)
    assert fluorescence / PHOTONS @ WIDTHS == pytest.approx(edge.fyield * holes, rel=0.01)
    assert PHOTONS[fluorescence.argmax()] == pytest.approx(9886.4, abs=2)
    assert PHOTONS[np.diff(transmission).argmin()] == pytest.approx(11_103.1, abs=2)


@pytest.mark.parametrize("name", xes.BOUNDS)
def test_every_input_visibly_changes_the_shape(name):
    low, high = np.log(spectrum(**{name: xes.BOUNDS[name]}))
    assert np.ptp(high - low) > np.log(1.5)


def test_no_input_is_a_combination_of_the_others():
    steps = 0.01 * np.eye(10)
    above, below = (np.log(xes.simulate(in_box(0.5 + s))["spectrum"]) for s in (steps, -steps))
    singular = np.linalg.svd(above - below, compute_uv=False)
    assert singular[-1] > 1e-3 * singular[0]


def test_trends_that_spectroscopists_use():
    cool, hot = xes.components(CENTRE | {"core_temperature": [3000, 6000]})["core_lines"]
    assert at(10_624, hot) / at(10_280, hot) > 5 * at(10_624, cool) / at(10_280, cool)
    thin, dense = xes.components(CENTRE | {"core_density": [20, 100]})["core_lines"]
    assert at(12_160, dense) / at(12_098, dense) > 2 * at(12_160, thin) / at(12_098, thin)
    small, large = xes.components(CENTRE | {"mix_mass": [50, 1000]})["mix_lines"]
    assert at(10_280, small) < at(10_280, large) < 15 * at(10_280, small)  # self-absorption


@given(st.lists(st.floats(0, 1), min_size=10, max_size=10))
def test_terms_add_up_to_a_positive_spectrum_within_the_limits(unit):
    inputs = {name: low + (high - low) * u for (name, (low, high)), u in zip(xes.LIMITS.items(), unit)}
    terms, total = np.array(list(xes.components(inputs).values())), xes.simulate(inputs)["spectrum"]
    assert np.isfinite(total).all() and total.min() > 0 and terms.min() >= 0
    np.testing.assert_allclose(terms.sum(axis=0), total)


def test_the_grid_samples_the_spectrum_properly():
    between = xes.simulate(CENTRE, xes.Setup(energy=xes.ENERGY[:-1] + 6))["spectrum"]
    spline = make_interp_spline(xes.ENERGY, spectrum(), k=7)
    assert abs(spline(xes.ENERGY[:-1] + 6) - between).max() < 0.005 * between.max()


def test_shapes_units_and_threads():
    batch = spectrum(mix_mass=[100, 200])
    assert batch.shape == (2, 250)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda m: spectrum(mix_mass=m), [100, 200])), batch)
    assert len({pint.Unit(unit) for unit in xes.UNITS.values()}) == 7
    np.testing.assert_allclose(xes.simulate(CENTRE, xes.Setup(duration=50))["spectrum"], spectrum() / 2)


def test_bad_inputs_and_settings_are_refused():
    with pytest.raises(InputError, match="'core_temperature' is 4; give a value from 1000 to 20000 eV"):
        spectrum(core_temperature=4)
    with pytest.raises(InputError, match="'mix_mass' is -1 at index 1"):
        spectrum(mix_mass=[1, -1])
    with pytest.raises(InputError, match="'energy' is 14000"):
        xes.Setup(energy=[10_000, 14_000])
    with pytest.raises(InputError, match="'instrument' is 0"):
        xes.Setup(instrument=0)
