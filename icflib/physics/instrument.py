"""An instrument function, and its blur of spectra that are given as weighted lines, with energies in eV."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from icflib.data.dataset import numbers
from icflib.errors import InputError
from icflib.physics.simulator_inputs import setting

STEPS_PER_WIDTH = 100  # binning lines this finely moves a spectrum by under 7e-5 of its peak
MAX_WIDTHS = 2_000  # instrument widths between the probe and the far end of the energy grid
MAX_ENTRIES = 20_000_000


class InstrumentFunction:
    """The response to a sharp line, with a peak of 1, against the offset from that line.

    `given` is a Gaussian's FWHM, or rows of (position, intensity) for a line at `centre`, which messages
    name as `called`. The rows may be in any order, and those at one position are averaged.
    """

    def __init__(self, given: ArrayLike, centre: float, called: str = "centre") -> None:
        table = numbers("instrument", given).astype(float)
        if table.ndim == 0 and 0 < table < np.inf:
            widths = np.linspace(-3, 3, 6001)
            self.offsets, self.heights = table * widths, 0.5 ** (4 * widths**2)
        else:
            position, intensity = _sorted(table)
            if not position[0] <= centre <= position[-1]:
                raise InputError(
                    f"'instrument' covers {position[0]:g} to {position[-1]:g}, which misses its {called!r}, "
                    f"{centre:g}; set that, or check the unit of the table's first column."
                )
            self.offsets, self.heights = position - centre, intensity / intensity.max()
        self.area = float(np.trapezoid(self.heights, self.offsets))

    def __call__(self, offset: np.ndarray) -> np.ndarray:
        return np.interp(offset, self.offsets, self.heights, left=0, right=0)


def _sorted(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if table.shape[1:] != (2,):
        found = f"has shape {table.shape}" if table.ndim else f"is {table:g}"
        raise InputError(f"'instrument' {found}; give a positive FWHM, or rows of (position, intensity).")
    for row in np.flatnonzero(~np.isfinite(table).all(axis=1))[:1]:
        raise InputError(f"'instrument' row {row} is {table[row]}; remove the gaps.")
    position, group, repeats = np.unique(table[:, 0], return_inverse=True, return_counts=True)
    intensity = np.bincount(group, table[:, 1]) / repeats
    if len(position) < 3 or intensity.max() <= 0:
        raise InputError("'instrument' needs at least three different positions and some intensity.")
    return position, intensity


class Instrument:
    """A unit-area instrument function, sampled at the shifts of the output grid from the probe energy."""

    def __init__(self, instrument: ArrayLike, probe: float, energy: np.ndarray) -> None:
        if not np.ndim(instrument):
            setting("instrument", instrument, 1e-3, 1e3, "eV FWHM")
        self._function = InstrumentFunction(instrument, probe, "probe")
        self._offset, height = self._function.offsets, self._function.heights
        if height.min() < 0:
            raise InputError("'instrument' has negative intensities; set them to zero.")
        self.width = float(np.trapezoid(1.0 * (height >= 0.5), self._offset))
        self._shift, self._step = energy - probe, self.width / STEPS_PER_WIDTH
        self._first = self._offset[0] - self._shift.max() - self._step
        last = self._offset[-1] - self._shift.min() + self._step
        self.reach = max(-self._first, last)  # the largest energy loss or gain that lands on the grid
        self._bins = int((last - self._first) / self._step) + 3
        self._matrix = self._response()
        self.elastic = self._at(self._shift)

    def _at(self, offset: np.ndarray) -> np.ndarray:
        return self._function(offset) / self._function.area

    def _response(self) -> sparse.csr_array:
        """The banded matrix from finely binned energy losses to the output grid."""
        band, rows = int(np.ptp(self._offset) / self._step) + 2, len(self._shift)
        if self.reach > MAX_WIDTHS * self.width or band * rows > MAX_ENTRIES:
            raise InputError(
                f"An instrument {self.width:g} eV wide is too fine for this 'energy' grid; keep it within "
                f"{MAX_WIDTHS * self.width:g} eV of the probe and under {MAX_ENTRIES // band:,} points."
            )
        start = ((self._offset[0] - self._shift - self._first) / self._step).astype(int)
        bins = np.minimum(start[:, None] + np.arange(band), self._bins - 1)
        values = self._at(self._shift[:, None] + self._first + self._step * bins)
        return sparse.csr_array(
            (values.ravel(), bins.ravel(), band * np.arange(rows + 1)), (rows, self._bins)
        )

    def blur(self, loss: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The spectrum of lines at energy losses `loss`, each shared between its two nearest bins."""
        place = (loss - self._first) / self._step
        seen = (place >= 0) & (place < self._bins - 1)
        index, weight = place[seen].astype(int), weight[seen]
        upper = weight * (place[seen] - index)
        binned = np.bincount(index, weight - upper, self._bins) + np.bincount(index + 1, upper, self._bins)
        return self._matrix @ binned
