import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icflib.data.dataset import Dataset
from icflib.data.readers.read import read
from icflib.data.resampling import resample, resampled_input

COARSE, FINE = np.linspace(0, 10, 51), np.linspace(0, 10, 2001)


def line(energy):
    return 1 + np.exp(-2 * (energy - 5) ** 2)


@pytest.fixture
def measured(tmp_path):
    sims = Dataset({"a": [1, 2]}, {"s": [line(COARSE)] * 2}, axes={"s": COARSE}, units={"s axes": "keV"})

    def read_shot(energy, values, unit="keV"):
        with h5py.File(tmp_path / "shot.h5", "w") as file:
            file.update({"a": [1.5], "s": [values], "s_std": [0 * values + 0.3], "e": energy})
            file["e"].attrs["units"] = unit
        shot = read(tmp_path / "shot.h5", like=sims, axes={"s": "e"})
        return shot.outputs["s"][0], shot.errors["s"][0]

    return read_shot


def test_an_axis_in_other_units_is_converted(measured):
    np.testing.assert_allclose(measured(1000 * FINE, line(FINE), "eV")[0], line(COARSE), atol=0.01)


def test_finer_data_is_averaged_and_its_error_bar_shrinks_to_match(measured):
    values, bars = measured(FINE, line(FINE) + 0.3 * np.random.default_rng(0).normal(size=2001))
    np.testing.assert_allclose(bars[1:-1], 0.3 / np.sqrt(40), rtol=0.01)
    assert np.std(values - line(COARSE)) == pytest.approx(0.3 / np.sqrt(40), rel=0.25)


def test_a_gap_is_not_measured(measured):
    kept = FINE[abs(FINE - 5) > 0.9]
    for found in measured(kept, line(kept)):
        np.testing.assert_array_equal(np.isnan(found), abs(COARSE - 5) < 0.9)


def test_a_finer_pulse_keeps_its_peak_and_loses_its_noise():
    noise = 0.1 * np.random.default_rng(0).normal(size=2001)
    clean, noisy = resampled_input(np.array([line(FINE), line(FINE) + noise]), FINE, COARSE, "pulse")
    np.testing.assert_allclose(clean, line(COARSE), atol=5e-4)
    assert np.std(noisy - clean) < 0.025


@given(
    old=st.integers(2, 300), new=st.integers(2, 40), power=st.floats(0.7, 1.5), flip=st.sampled_from([1, -1])
)
def test_a_straight_line_stays_exact_on_any_grid(old, new, power, flip):
    x, at = (np.linspace(0, 1, old) ** power)[::flip], np.linspace(0, 1, new)
    found = resample(2 + 3 * x[None], None, [x], [at], bridge=False)[0]
    np.testing.assert_allclose(found[0], 2 + 3 * at, atol=1e-5)
