"""What one uniform sphere of hot, germanium-doped plasma radiates. Units are eV, cm and s."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import constants, special

from icflib.physics.xes import kinetics
from icflib.physics.xes.lines import FINE, GROUPS, POINTS, RESONANCE, SATELLITES, profiles

# Past the lines, only the continuum matters: it drives the shell's fluorescence.
PHOTONS = np.append(FINE, np.geomspace(FINE[-1], 1e5, 41)[1:])
MASS = {"H": 1.008, "C": 12.011, "Ge": 72.63, "DT": 2.515}  # u
CHARGE = np.array([1, 6, 29])  # hydrogen, carbon, and germanium where it only supplies electrons and fields

CROSS_SECTION = 1.0976e-16  # a line's integrated cross-section over f, in cm^2 eV
_H = constants.h / constants.e
PLANCK = 8 * math.pi * PHOTONS**3 / (_H**3 * (100 * constants.c) ** 2)  # 4 pi B / occupation
BREMSSTRAHLUNG = 9.55e-14  # Kramers' 6.8e-38 erg/(s cm^3 Hz) at 1 K, in eV/(s cm^3 eV) at 1 eV
NATURAL_WIDTH = 0.7  # of the strongest lines
AUGER = 5e13  # per pair of L electrons: neutral germanium's K-shell Auger rate over its 28 pairs
PASSES = 4  # between populations and escape factors; a fixed number keeps the spectrum smooth in its inputs

_ION = np.array([g.electrons - 1 for g in GROUPS])
_LINES, _SATELLITES = slice(len(RESONANCE)), slice(len(RESONANCE), None)
_UPPER_LEVEL = np.array([g.n - 1 for g in RESONANCE])
_LOWER_LEVEL = np.array([int(g is SATELLITES[0]) for g in GROUPS])  # He-like satellites end on 1s2l
_CENTRES = np.array([g.centre for g in GROUPS])
_CENTRE = _CENTRES[_SATELLITES]
_L_ELECTRONS = np.array([max(g.electrons - 1, 2) for g in SATELLITES])  # in the upper configuration
_K_STATES = np.array([1 if g.electrons == 2 else 2 for g in SATELLITES])
_MEAN_F = np.array([g.gf.sum() for g in SATELLITES]) / (_K_STATES * special.comb(8, _L_ELECTRONS))


def sphere_escape(depth: np.ndarray) -> np.ndarray:
    """The share of photons that leaves a uniform sphere whose radius has optical depth `depth`.

    This is 3/(4t) [1 - 1/(2t^2) + (1/t + 1/(2t^2)) exp(-2t)], or its series where that cancels.
    """
    t = np.maximum(depth, 0.01)
    exact = 0.75 / t * (1 + (np.exp(-2 * t) * (t + 0.5) - 0.5) / (t * t))
    return np.where(depth > 0.01, exact, 1 - depth * (0.75 - depth * (0.4 - depth / 6)))


@dataclass
class Sphere:
    temperature: float
    radius: float
    ions: np.ndarray  # hydrogen, carbon and germanium per cm^3

    def __post_init__(self) -> None:
        self.electrons = float(CHARGE @ self.ions)
        self.rates = kinetics.Kinetics(
            self.temperature, self.electrons, CHARGE**2 @ self.ions / self.electrons
        )

    def _profiles(self) -> np.ndarray:
        """Doppler, natural and Stark widths; the last is the linear Stark shift in Holtsmark's field."""
        doppler = GROUPS[0].centre * math.sqrt(self.temperature / (MASS["Ge"] * 931.494e6))
        field = 2.603 * kinetics.COULOMB * (CHARGE**1.5 @ self.ions) ** (2 / 3)  # eV/cm
        n, bohr = np.array([2, 3]), 100 * constants.value("Bohr radius")
        return profiles(doppler, NATURAL_WIDTH + 1.5 * n * (n - 1) * bohr * field / 31)

    def _states(self, escape: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Germanium ions per cm^3: in one lower and one upper state of each group, and in each parent."""
        levels, parent = self.rates.populations(escape[_LINES].reshape(2, 2))
        state = levels / kinetics.WEIGHT
        lower = state[_ION, _LOWER_LEVEL]
        # Capture holds a satellite at its Saha-Boltzmann population, and radiation drains it below that.
        captured = (self.rates.saha * parent[:, None] / kinetics.WEIGHT)[_ION, _LOWER_LEVEL]
        auger = AUGER * special.comb(_L_ELECTRONS, 2)
        collisions = self.electrons * _MEAN_F * kinetics.deexcitation(_CENTRE, self.temperature)
        radiation = kinetics.EINSTEIN * _CENTRE**2 * _MEAN_F * escape[_SATELLITES]
        feeding = auger * captured[_SATELLITES] + collisions * lower[_SATELLITES]
        satellites = feeding / (auger + collisions + radiation) * np.exp(-_CENTRE / self.temperature)
        upper = np.append(state[_ION[_LINES], _UPPER_LEVEL], satellites)
        # An ion with one more electron at n >= 3 radiates at nearly the same energies.
        spectators = np.where(kinetics.SHELL >= 3, levels, 0).sum(axis=1) / parent
        ions = self.ions[2] * (1 + spectators[_ION + 1])
        return ions * lower, ions * upper, self.ions[2] * parent

    def _continuum(self, parent: np.ndarray, free_free: np.ndarray) -> np.ndarray:
        """Kramers' free-free and free-bound emissivity, over the Boltzmann factor exp(-E/T)."""
        t, rates = self.temperature, self.rates
        edges = 2 * kinetics.BINDING / (kinetics.SHELL * t) * np.exp(rates.binding / t)
        edges *= kinetics.VACANCY * rates.survival * kinetics.PARENT_CHARGE**2 * parent[:, None]
        k_shell = edges[:2, 0] @ special.expit((PHOTONS - rates.binding[:2, :1]) / 30)
        light = CHARGE[:2] ** 2 * kinetics.RYDBERG / t  # capture into the K shells of hydrogen and carbon
        below = edges[kinetics.SHELL > 1].sum() + (CHARGE**2 * self.ions)[:2] @ (2 * light * np.exp(light))
        return BREMSSTRAHLUNG * self.electrons / math.sqrt(t) * (free_free + below + k_shell)

    def power(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Resonance lines, satellites and continuum that escape, in eV/s per eV on PHOTONS."""
        shapes = np.pad(CROSS_SECTION * self._profiles(), ((0, 0), (0, len(PHOTONS) - POINTS)))
        born_gaunt = math.sqrt(3) / math.pi * special.k0e(PHOTONS / (2 * self.temperature))
        free_free, escape = born_gaunt * (CHARGE**2 @ self.ions), np.ones(len(GROUPS))
        for _ in range(PASSES):
            lower, upper, parent = self._states(escape)
            continuum = self._continuum(parent, free_free)
            leaving = sphere_escape(self.radius * (lower @ shapes + continuum / PLANCK))  # Kirchhoff
            escape = shapes @ leaving / shapes.sum(axis=1)
        # Across its wings, a line's source function follows Wien's law from its value at the centre.
        leaving *= 4 / 3 * math.pi * self.radius**3 * np.exp(-PHOTONS / self.temperature)
        upper *= np.exp(_CENTRES / self.temperature)
        lines, satellites = (PLANCK * (upper[part] @ shapes[part]) for part in (_LINES, _SATELLITES))
        return lines * leaving, satellites * leaving, continuum * leaving
