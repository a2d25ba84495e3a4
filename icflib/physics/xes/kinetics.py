"""Steady collisional-radiative populations of germanium, from the bare nucleus to the Ne-like ion.

Each ion has a ground configuration and six hydrogenic shells above it. Arrays are (ion, level), and
ion i holds i + 1 electrons. Energies and temperatures are in eV, densities in 1/cm^3, rates in 1/s.
"""

import math

import numpy as np
from scipy import special

NUCLEAR_CHARGE = 32
RYDBERG = 13.605693
COULOMB = 1.439965e-7  # e^2 in eV cm
EINSTEIN = 4.3392e7  # g_upper A = EINSTEIN E^2 gf
# H-like to Ne-like, as tabulated in the Flexible Atomic Code; the first three are NIST's.
IONISATION = np.array([14119.4, 13557.4, 3194.29, 3074.0, 2881.9, 2737.1, 2575.0, 2439.0, 2304.0, 2178.2])

ELECTRONS = np.arange(1, 11)
PARENT_CHARGE = (NUCLEAR_CHARGE + 1 - ELECTRONS)[:, None]
SHELL = np.where(ELECTRONS <= 2, 1, 2)[:, None] + np.arange(7)
_GROUND = np.arange(7) == 0
_OUTER = np.where(_GROUND, np.where(ELECTRONS <= 2, ELECTRONS, ELECTRONS - 2)[:, None], 1)  # electrons
VACANCY = 1 - (_OUTER - 1) / (2 * SHELL**2)  # the share of that shell that is open in the parent ion
BINDING = np.where(_GROUND, IONISATION[:, None], RYDBERG * (PARENT_CHARGE / SHELL) ** 2)
_PER_PARENT = 2 * SHELL**2 * VACANCY / _OUTER
GROUND_WEIGHT = np.append(1.0, np.cumprod(_PER_PARENT[:, 0]))  # by number of electrons, from zero
WEIGHT = GROUND_WEIGHT[:-1, None] * _PER_PARENT

# (ion, lower, upper): Kramers' oscillator strengths, with a mean bound-bound Gaunt factor of 0.75
_UPWARD = np.triu(np.ones((7, 7), dtype=bool), 1)
_LOW, _HIGH = SHELL[:, :, None].astype(float), SHELL[:, None, :].astype(float)
_GAP = np.where(_UPWARD, BINDING[:, :, None] - BINDING[:, None, :], 1.0)
_KRAMERS = 1.96 / (_LOW**5 * _HIGH**3 * np.where(_UPWARD, _LOW**-2 - _HIGH**-2, np.inf) ** 3)
_STRENGTH = 0.75 * _KRAMERS * _OUTER[:, :, None]
_DECAY = EINSTEIN * _GAP**2 * _STRENGTH * WEIGHT[:, :, None] / WEIGHT[:, None, :]


def continuum_lowering(temperature: float, electrons: float, perturber: float) -> np.ndarray:
    """Stewart and Pyatt (ApJ 144, 1203 (1966)), (ion, 1). `perturber` is the ions' <z^2>/<z>."""
    radius = (3 * PARENT_CHARGE / (4 * math.pi * electrons)) ** (1 / 3)
    debye = math.sqrt(temperature / (4 * math.pi * COULOMB * electrons * (1 + perturber))) / radius
    return 1.5 * PARENT_CHARGE * COULOMB / radius * ((1 + debye**3) ** (2 / 3) - debye**2)


def deexcitation(gap: np.ndarray, temperature: float) -> np.ndarray:
    """Van Regemorter's rate in cm^3/s for gf/g_upper = 1, with Mewe's Gaunt factor (A&A 20, 215 (1972))."""
    u = gap / temperature
    return 1.58e-5 * (0.15 + 0.28 * np.exp(u) * special.exp1(u)) / (gap * math.sqrt(temperature))


class Kinetics:
    """The rates at one temperature and electron density. Collisions obey detailed balance."""

    def __init__(self, temperature: float, electrons: float, perturber: float) -> None:
        self.lowering = continuum_lowering(temperature, electrons, perturber)
        self.survival = 1 / (1 + (self.lowering / BINDING) ** 8)  # shells fade as the continuum nears
        self.binding = BINDING - self.lowering
        volume = 1.6566e-22 * electrons / temperature**1.5  # half an electron's thermal volume, times n_e
        # Saha-Boltzmann population of each level, per ion in the ground state of its parent
        self.saha = volume * _PER_PARENT * self.survival * np.exp(self.binding / temperature)

        u = np.hypot(self.binding.clip(min=0), 0.1 * BINDING * (1 - self.survival)) / temperature
        self._ionisation = electrons * 3.0e-6 * _OUTER * special.exp1(u) / (u * temperature**1.5)  # Lotz
        u = BINDING / temperature
        kramers = 5.2e-14 * PARENT_CHARGE * u**1.5 * np.exp(u) * special.exp1(u)
        self._capture = electrons * kramers * VACANCY * self.survival + self.saha * self._ionisation

        up = electrons * _STRENGTH * deexcitation(_GAP, temperature) * self.survival[:, None, :]
        up *= np.exp(-_GAP / temperature)
        down = up * self.saha[:, :, None] / self.saha[:, None, :]
        self._collisions = up.transpose(0, 2, 1) + down  # (ion, to, from)

    def populations(self, escape: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The share of all ions in each level, and in the ground state of each ion's parent.

        `escape` is the chance that a photon leaves: rows H- and He-like, columns alpha and beta.
        """
        decay = _DECAY.copy()
        decay[:2, 0, 1:3] *= escape
        rates = self._collisions + decay
        leaving = rates.sum(axis=1) + self._ionisation
        # No net flow passes between neighbouring ions, so each is solved per parent and then chained.
        ratio = np.linalg.solve(leaving[:, None, :] * np.eye(7) - rates, self._capture[..., None])[..., 0]
        parent = np.append(1.0, np.cumprod(ratio[:-1, 0]))
        levels = ratio * parent[:, None]
        total = 1 + levels.sum()
        return levels / total, parent / total


def mean_charge(temperature: float, electrons: float) -> float:
    """The mean charge of pure, optically thin germanium."""
    levels, _ = Kinetics(temperature, electrons, perturber=NUCLEAR_CHARGE - 2).populations()
    return float(NUCLEAR_CHARGE - ELECTRONS @ levels.sum(axis=1))
