import pickle
import tracemalloc

import h5py
import numpy as np
import pint
import pytest
import xraydb
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import constants, integrate

from icflib.errors import InputError
from icflib.physics import xrts
from icflib.physics.xrts import ions as xrts_ions
from icflib.physics.xrts.electrons import ElectronGas, fermi_energy
from icflib.physics.xrts.ions import ELEMENTS, HARTREE, Shell

POINT = {"temperature": 10.0, "ionisation": 2.0, "density": 1.85}
NO_EDGES = np.array([])


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda x: 10**x)


def error_over_peak(ours, theirs):
    return np.max(abs(ours - theirs).max(axis=-1) / theirs.max(axis=-1))


@pytest.fixture(scope="module")
def beryllium(reference_data):
    return reference_data / "xrts-beryllium"


@pytest.fixture(scope="module")
def jaxrts(beryllium):
    with h5py.File(beryllium / "components.h5") as file:
        return {name: values[()] for name, values in file.items()}


def test_free_electrons_match_jaxrts(jaxrts):
    omega, k = -jaxrts["shift_eV"] / HARTREE, xrts.DEFAULT.k
    for (temperature, ionisation, density), expected in zip(jaxrts["inputs"], jaxrts["S_ee0"], strict=True):
        gas = ElectronGas(xrts.electron_density(ionisation, density, "Be"), temperature / HARTREE, k)
        assert error_over_peak(gas.structure_factor(omega) / HARTREE, expected) < 1e-5
        assert np.dot(*gas.lines(NO_EDGES)) == pytest.approx(k**2 / 2, rel=1e-5)


def test_bound_free_term_matches_jaxrts(jaxrts):
    omega = -jaxrts["shift_eV"] / HARTREE
    for (_, ionisation, _), expected in zip(jaxrts["inputs"], jaxrts["bound_free"], strict=True):
        shells = xrts_ions.shells(ELEMENTS["Be"], ionisation)
        ours = sum(shell.bound_free(xrts.DEFAULT.k, omega) for shell in shells) / HARTREE
        assert abs(ours - expected).max() <= 0.005 * expected.max()


def test_elastic_weight_matches_jaxrts(jaxrts):
    elastic = xrts.components(dict(zip(xrts.BOUNDS, jaxrts["inputs"].T)))["elastic"]
    np.testing.assert_allclose(np.trapezoid(elastic, xrts.ENERGY), jaxrts["rayleigh_weight"], rtol=1e-5)


def test_spectra_match_the_pool(beryllium):
    with h5py.File(beryllium / "pool.h5") as file:
        inputs, expected = file["inputs"][:1000], file["spectra"][:1000]
        np.testing.assert_array_equal(xrts.ENERGY, file["energy_eV"])
    assert error_over_peak(xrts.simulate(dict(zip(xrts.BOUNDS, inputs.T)))["spectrum"], expected) < 5e-4


def test_inelastic_terms_match_mcss(beryllium):
    path = beryllium / "literature" / "mcss_Be_Z2_10gcc_30eV_8978eV_40deg_RPA.csv"
    loss, _, bound_free, free_free, _ = np.loadtxt(path, delimiter=",").T
    setup = xrts.Setup(probe=8978, angle=40, energy=8978 - loss, frequency_factor=True)
    terms = xrts.components({"temperature": 30, "ionisation": 2, "density": 10}, setup)
    assert error_over_peak(terms["bound_free"], bound_free) < 0.02
    assert error_over_peak(terms["free_free"], free_free) < 0.02


def test_measured_carbon_spectrum_is_followed_at_its_published_conditions(reference_data):
    folder = reference_data / "xrts-carbon-measured"
    energy, measured = np.loadtxt(folder / "data.csv", delimiter=",").T
    setup = xrts.Setup(5909, 160, "C", energy, np.loadtxt(folder / "PSF.csv", delimiter=","))
    terms = xrts.components({"temperature": 21.7, "ionisation": 1.71, "density": 2.0}, setup)
    parts = np.stack([terms["elastic"], terms["free_free"] + terms["bound_free"]], axis=1)
    scales = np.linalg.lstsq(parts, measured)[0]
    rms = np.sqrt(np.mean((parts @ scales - measured) ** 2)) / measured.max()
    assert rms < 0.05


@given(powers_of_ten(0, 2), st.floats(0.5, 5), st.floats(0, 40))
def test_the_free_bound_term_restores_detailed_balance(temperature, ionisation, lowering):
    """A Gaussian blur of variance v multiplies the sum of S exp(-loss/T) by exp(v/2T²)."""
    loss = np.arange(-1500.0, 1500)
    setup = xrts.Setup(5909, 160, "C", 5909 - loss, 4.0, free_bound=True)
    inputs = {"temperature": temperature, "ionisation": ionisation, "continuum_lowering": lowering}
    terms = xrts.components(POINT | inputs, setup)
    near = abs(loss) < 150 * temperature
    emitted = terms["bound_free"][near] @ np.exp(-loss[near] / temperature)
    blur = np.exp((4 / temperature) ** 2 / (16 * np.log(2)))
    assert terms["free_bound"].sum() == pytest.approx(emitted / blur, rel=0.01, abs=1e-40)


def test_continuum_lowering_moves_the_edges_of_the_two_nearest_ions():
    loss = np.arange(-50.5, 600)
    inputs = {**POINT, "ionisation": 4.25, "continuum_lowering": [0, 24]}
    terms = xrts.components(inputs, xrts.Setup(5909, 160, "C", 5909 - loss, 0.5))
    steps = [sorted(loss[np.argsort(np.diff(y))[-2:]] + 0.5) for y in terms["bound_free"]]
    assert steps == [[391, 490], [367, 466]]  # of the ions with two electrons and with one
    np.testing.assert_allclose(*terms["bound_free"][:, loss > 495], rtol=1e-3)
    assert all(np.array_equal(*terms[name]) for name in ("elastic", "free_free"))


@given(st.sampled_from(list(ELEMENTS.values())), st.floats(1e-3, 1), st.floats(0, 100))
def test_lowered_shells_hold_every_bound_electron(element, share, lowering):
    shells = xrts_ions.shells(element, share * element.number, lowering)
    assert sum(shell.electrons for shell in shells) == pytest.approx((1 - share) * element.number, abs=1e-12)
    assert all(shell.edge >= 0 for shell in shells)
    assert xrts_ions.ION_EDGES[element.number][-1][0] == pytest.approx(13.606 * element.number**2, abs=0.7)


@settings(max_examples=300)
@given(density=powers_of_ten(-11, 0.5), temperature=powers_of_ten(-3.4, 2.5), k=powers_of_ten(-2.6, 1.2))
@example(density=0.0173, temperature=0.16, k=0.584)  # a damped plasmon with no zero of Re epsilon
@example(density=0.0397, temperature=0.0015, k=1.17)  # a plasmon at the edge of the continuum
def test_f_sum_rule(density, temperature, k):
    omega, weight = ElectronGas(density, temperature, k).lines(NO_EDGES)
    assert omega @ weight == pytest.approx(k**2 / 2, rel=1e-4)


def test_classical_limit_is_debye_hueckel():
    density, temperature, k = 1e-4, 30.0, 0.006
    _, weight = ElectronGas(density, temperature, k).lines(NO_EDGES)
    assert weight.sum() == pytest.approx(k**2 / (k**2 + 4 * np.pi * density / temperature), rel=1e-4)


def test_degenerate_limit_is_lindhards_static_function():
    density, k = 0.03, 1.1
    k_fermi = np.sqrt(2 * fermi_energy(density))
    x = k / (2 * k_fermi)
    expected = 1 + 4 * k_fermi / (np.pi * k**2) * (0.5 + (1 - x**2) / (4 * x) * np.log((1 + x) / (1 - x)))
    assert ElectronGas(density, 1e-5, k).dielectric(np.zeros(1))[0] == pytest.approx(expected, rel=1e-7)


def test_undamped_plasmon_has_its_dispersion_and_area():
    setup = xrts.Setup(angle=3, energy=np.arange(4720, 4740, 0.02), instrument=0.3)
    free = xrts.components({**POINT, "temperature": 0.1}, setup)["free_free"]
    density = xrts.electron_density(2, 1.85, "Be")
    plasmon = np.sqrt(4 * np.pi * density + 1.2 * fermi_energy(density) * setup.k**2)
    assert setup.probe - np.average(setup.grid, weights=free) == pytest.approx(plasmon * HARTREE, abs=0.002)
    assert np.trapezoid(free, setup.grid) == pytest.approx(2 * setup.k**2 / (2 * plasmon), rel=1e-3)


@pytest.mark.parametrize("name", ["1s", "2s", "2p"])
def test_shells_hold_their_electrons(name):
    shell = Shell(name, electrons=2, momentum=1.4, edge=-np.inf)
    assert shell.form_factor(0) == 2
    assert integrate.quad(lambda w: shell.bound_free(2.0, w), -np.inf, np.inf)[0] == pytest.approx(2)


@pytest.mark.parametrize("element", ELEMENTS)
def test_every_element_has_its_tabulated_data_and_a_spectrum(element):
    number, mass, edges = ELEMENTS[element]
    assert (number, mass) == (xraydb.atomic_number(element), pytest.approx(xraydb.atomic_mass(element), 1e-3))
    assert edges == tuple(xraydb.xray_edge(element, e).energy for e in ["K", "L1", "L3"][: len(edges)])
    assert sum(shell.electrons for shell in xrts_ions.shells(ELEMENTS[element], 0.5)) == number - 0.5
    terms = xrts.components({**POINT, "ionisation": 0.5}, xrts.Setup(element=element))
    assert all(term.min() >= 0 and term.max() > 0 for term in terms.values())


@given(powers_of_ten(-2, 4), st.floats(1e-3, 4), powers_of_ten(-5.9, 2.9), st.floats(1, 180))
def test_terms_are_never_negative_and_add_up(temperature, ionisation, density, angle):
    inputs, setup = dict(zip(xrts.BOUNDS, [temperature, ionisation, density])), xrts.Setup(angle=angle)
    terms = np.array(list(xrts.components(inputs, setup).values()))
    assert np.isfinite(terms).all() and terms.min() >= 0
    np.testing.assert_allclose(terms.sum(axis=0), xrts.simulate(inputs, setup)["spectrum"])


def test_ions_stay_weakly_coupled_at_the_pole_of_the_quantum_temperature():
    r_s = (1.3251 / 0.1779) ** 2
    density, temperature, k = 3 / (4 * np.pi * r_s**3), 1.0, 0.005
    debye = 4 * np.pi * density / temperature
    s_ii = xrts_ions.ion_structure(k, density, temperature, 1.0, constants.m_p / constants.m_e)
    assert s_ii == pytest.approx((k**2 + debye) / (k**2 + 2 * debye), rel=1e-3)


def test_an_untidy_table_acts_like_the_gaussian_it_samples():
    energy = np.random.default_rng(0).permutation(np.arange(4720, 4780, 0.1))
    height = 37 * 0.5 ** (4 * ((energy - 4750) / 10) ** 2)
    table = np.vstack([np.c_[energy, 0.9 * height], np.c_[energy, 1.1 * height]])
    ours = xrts.simulate(POINT, xrts.Setup(instrument=table))["spectrum"]
    assert error_over_peak(ours, xrts.simulate(POINT)["spectrum"]) < 2e-4


def test_a_lopsided_instrument_moves_every_term_the_same_way():
    def terms(centre, shift):
        table = [(4700, 0), (centre - 8, 0), (centre, 1), (centre + 8, 0), (4800, 0)]
        return xrts.components(POINT, xrts.Setup(energy=xrts.ENERGY + shift, instrument=table))

    moved, still = terms(4770, 20), terms(4750, 0)
    assert all(error_over_peak(moved[name], still[name]) < 2e-3 for name in xrts.TERMS)


def test_shapes_and_units():
    batch = xrts.simulate({**POINT, "temperature": [5, 10]})["spectrum"]
    assert batch.shape == (2, 256)
    np.testing.assert_array_equal(
        batch[1], xrts.simulate(POINT, pickle.loads(pickle.dumps(xrts.Setup())))["spectrum"]
    )
    assert xrts.simulate({**POINT, "density": []})["spectrum"].shape == (0, 256)
    assert pint.Quantity(1, xrts.UNITS["density"]).to("kg/m**3").magnitude == pytest.approx(1000)


def test_memory_holds_little_but_the_result():
    tracemalloc.start()
    spectra = xrts.simulate({**POINT, "temperature": np.linspace(1, 100, 300)})["spectrum"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < spectra.nbytes + 3e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temperature": [1, -1]}, "'temperature' is -1 at index 1"),
        ({"density": np.nan}, "'density' is nan"),
        ({"ionisation": 4.5}, "0.001 to 4"),
        ({"density": "solid"}, "not an array of numbers"),
        ({"density": [1, 2], "temperature": [1, 2, 3]}, "same N"),
        ({"density": [[1.0]]}, "same N"),
        ({"continuum_lowering": -24}, "'continuum_lowering' is -24; give a value from 0"),
        ({"pressure": 1}, "exactly the names"),
        ({"density": np.ones(1_000_000)}, "too many"),
    ],
)
def test_bad_inputs_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        xrts.simulate(POINT | change)


def test_a_plasma_that_would_bend_the_probe_is_refused():
    with pytest.raises(InputError, match="'density' is 500"):
        xrts.simulate(POINT | {"density": 500}, xrts.Setup(probe=600, energy=[590, 600]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"element": "Fe"}, "choose one of"),
        ({"angle": 0}, "'angle' is 0"),
        ({"probe": 4.75}, "'probe' is 4.75"),
        ({"probe": [4750, 5000]}, "one number"),
        ({"energy": [-100, 0, 100]}, "'energy' is -100"),
        ({"energy": []}, "list of photon energies"),
        ({"instrument": 0}, "'instrument' is 0"),
        ({"instrument": 0.01}, "too fine"),
        ({"instrument": [1, 2, 3]}, "rows of"),
        ({"instrument": [(-5, 0), (0, 1), (5, 0)]}, "misses its 'probe', 4750"),
        ({"instrument": [(4740, -0.1), (4750, 1), (4760, 0)]}, "negative intensit"),
        ({"instrument": [(4740, 0), (4750, np.nan), (4760, 0)]}, "row 1"),
        ({"instrument": [(4740, 0), (4750, 0), (4760, 0)]}, "some intensity"),
        ({"frequency_factor": "false"}, "True or False"),
        ({"free_bound": "no"}, "'free_bound' is 'no'"),
    ],
)
def test_bad_settings_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        xrts.Setup(**change)
