"""Germanium K-shell lines, in groups that share a lower and an upper configuration. Energies in eV.

He- and H-like energies are from the NIST Atomic Spectra Database (Kramida et al., 2023). Weighted
oscillator strengths gf, and Li-like energies, are from the Flexible Atomic Code 1.1.5 (Gu, Can. J.
Phys. 86, 675 (2008)). Lines with gf under 0.01 are left out.
"""

from math import comb
from typing import NamedTuple

import numpy as np


class Group(NamedTuple):
    name: str
    electrons: int  # bound in the ion
    n: int  # the shell that the radiating electron leaves
    energy: np.ndarray
    gf: np.ndarray

    @property
    def centre(self) -> float:
        return float(np.average(self.energy, weights=self.gf))


def _group(name: str, electrons: int, n: int, lines: list[tuple[float, float]]) -> Group:
    return Group(name, electrons, n, *np.array(lines).T)


RESONANCE = (
    _group("Ly-alpha", 1, 2, [(10575.27, 0.2701), (10624.53, 0.5416)]),
    _group("Ly-beta", 1, 3, [(12549.76, 0.05015), (12564.37, 0.1042)]),
    _group("He-alpha", 2, 2, [(10220.80, 0.1232), (10280.22, 0.6663)]),
    _group("He-beta", 2, 3, [(12081.51, 0.02497), (12098.68, 0.1303)]),
)

# fmt: off
# 2l2l' -> 1s2l. Here gf is the H-like value shared out in LS coupling.
HELIUM_LIKE = _group("He-like satellites", 2, 2, [
    (10527.5, 0.135), (10535.9, 0.406), (10575.3, 0.677), (10575.8, 0.406), (10532.9, 1.015),
    (10571.0, 0.338), (10523.9, 0.338), (10561.9, 0.203), (10564.6, 0.271), (10532.9, 0.271),
    (10557.1, 1.353), (10595.0, 0.271),
])
# 1s2l2l' -> 1s^2 2l
LITHIUM_LIKE = _group("Li-like satellites", 3, 2, [
    (10073.7, 0.01015), (10151.1, 0.01254), (10158.4, 0.08682), (10202.7, 0.2498), (10229.0, 0.9269),
    (10167.9, 0.06997), (10247.9, 0.2468), (10153.5, 0.0449), (10163.5, 0.2479), (10219.9, 0.5106),
    (10180.8, 0.1484), (10223.2, 0.6742), (10184.1, 0.1446), (10207.3, 0.5144), (10226.9, 1.167),
    (10248.2, 0.2695),
])
# fmt: on
NEUTRAL_K_ALPHA = 9876.0  # the mean of K-alpha 1 and 2, weighted 2:1


def _more_spectators(name: str, spectators: int) -> Group:
    """An estimate: the Li-like array, moved in equal steps to neutral K-alpha as the L shell fills."""
    shift = (NEUTRAL_K_ALPHA - LITHIUM_LIKE.centre) * (spectators - 1) / 7
    gf = LITHIUM_LIKE.gf * comb(7, spectators) / 7  # lower states times their share of 2p vacancies
    return Group(f"{name}-like satellites", 2 + spectators, 2, LITHIUM_LIKE.energy + shift, gf)


SATELLITES = (
    HELIUM_LIKE,
    LITHIUM_LIKE,
    *(_more_spectators(name, m) for m, name in enumerate(["Be", "B", "C", "N", "O", "F"], start=2)),
)
GROUPS = RESONANCE + SATELLITES

STEP, POINTS = 1.5, 4096
FINE = 8200.0 + STEP * np.arange(POINTS)  # the grid on which lines are resolved
_TIME = 2 * np.pi * np.fft.rfftfreq(POINTS, STEP)
_TRANSFORMS = np.array([g.gf @ np.exp(-1j * np.outer(g.energy - FINE[0], _TIME)) for g in GROUPS])
_SHELL = np.array([g.n - 2 for g in GROUPS])


def profiles(doppler: float, lorentz: np.ndarray) -> np.ndarray:
    """Each group's sum of gf times Voigt profile, (groups, POINTS) in 1/eV, by one Fourier transform.

    `doppler` is the Gaussian's standard deviation; `lorentz` holds the FWHM for n = 2 and for n = 3.
    """
    decay = np.exp(-np.outer(lorentz / 2, _TIME) - (doppler * _TIME) ** 2 / 2)
    decay[:, 0] -= np.pi * lorentz / (6 * STEP * POINTS)  # takes off the wings that wrap round the grid
    return np.fft.irfft(_TRANSFORMS * decay[_SHELL]).clip(min=0) / STEP
