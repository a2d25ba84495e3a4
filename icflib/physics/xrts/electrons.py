"""Scattering by free electrons in the random-phase approximation (RPA), at any degeneracy.

Hartree atomic units throughout; omega is the energy that the photon loses. Nothing is fitted: each
integral is Gauss-Legendre quadrature on panels that shrink towards the Fermi edge and the plasmon.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq

NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)
# Panel edges in (p^2/2 - mu)/T. Occupation past the last one is below 1e-15.
FERMI_STEPS = np.concatenate([-(4.0 ** np.arange(14, 0, -1)), [0.0, 4.0, 12.0, 22.0, 36.0]])
CLASSICAL_STEPS = np.array([0.0, 1.0, 4.0, 12.0, 22.0, 36.0])
# Values at the nodes times this matrix are the panel's two highest Legendre coefficients.
HIGHEST_TERMS = np.linalg.inv(np.polynomial.legendre.legvander(NODES, 7))[-2:].T
TOLERANCE = 2e-6  # of those coefficients, as a share of the f-sum
PARTS = np.linspace(0, 1, 7)  # a panel that fails is split in six
DAMPING = 1e-6  # lent to the susceptibility, so that an undamped plasmon has a width to integrate over


def quadrature(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights of eight-point Gauss-Legendre rules between `edges`, sorted along the last axis."""
    low = edges[..., :-1, None]
    half = (edges[..., 1:, None] - low) / 2
    return (low + half * (1 + NODES)).ravel(), (half * WEIGHTS).ravel()


def fermi_energy(density: float) -> float:
    return (3 * math.pi**2 * density) ** (2 / 3) / 2


def _momentum_edges(mu: float, temperature: float) -> np.ndarray:
    if mu <= 0:
        return np.sqrt(2 * temperature * CLASSICAL_STEPS)
    energy = mu + temperature * np.append(FERMI_STEPS, 1.0 if mu < 4 * temperature else -1.5)
    return np.sqrt(2 * np.sort(np.append(energy[energy > 0], 0.0)))


def _profile(p: np.ndarray, mu: float, temperature: float) -> np.ndarray:
    """Electrons per volume and per momentum along one axis: the Fermi function summed over the others."""
    return temperature / (2 * math.pi**2) * np.logaddexp(0, (mu - p * p / 2) / temperature)


def chemical_potential(density: float, temperature: float) -> float:
    """Solve for the ideal Fermi gas's mu, which lies between its classical value and the Fermi energy."""

    def excess(mu: float) -> float:
        p, weight = quadrature(_momentum_edges(mu, temperature))
        return math.log(2 * (weight @ _profile(p, mu, temperature)) / density)

    classical = temperature * math.log(density / 2 * (2 * math.pi / temperature) ** 1.5)
    high = min(fermi_energy(density), classical + 2 * fermi_energy(density)) + temperature
    return brentq(excess, classical - temperature, high, xtol=1e-10 * temperature)


class ElectronGas:
    """The response of an electron gas at one wavenumber `k` (Gregori et al., PRE 67, 026412 (2003))."""

    def __init__(self, density: float, temperature: float, k: float) -> None:
        self.density, self.temperature, self.k = density, temperature, k
        self.mu = chemical_potential(density, temperature)
        self._edges = _momentum_edges(self.mu, temperature)
        p, weight = quadrature(self._edges)
        self._p_squared = p * p
        self._weights = np.stack([weight * _profile(p, self.mu, temperature), weight], axis=1)

    def _hilbert(self, z: np.ndarray) -> np.ndarray:
        """G(z), the integral of n(p)/(z - p + i0). Subtracting n(z) removes the pole from the quadrature."""
        at_pole, top = _profile(z, self.mu, self.temperature), self._edges[-1]
        gaps = np.subtract.outer(z * z, self._p_squared)
        gaps[gaps == 0] = np.inf
        sums = np.reciprocal(gaps, out=gaps) @ self._weights
        subtracted = np.log((abs(z + top) + 1e-300) / (abs(z - top) + 1e-12 * top))
        return 2 * z * (sums[:, 0] - at_pole * sums[:, 1]) + at_pole * (subtracted - 1j * math.pi)

    def dielectric(self, omega: np.ndarray) -> np.ndarray:
        """Lindhard's epsilon = 1 - (4 pi/k^3) [G(omega/k - k/2) - G(omega/k + k/2)]."""
        speed, k = omega / self.k, self.k
        both = self._hilbert(np.concatenate([speed - k / 2, speed + k / 2]))
        return 1 - 4 * math.pi / k**3 * (both[: len(omega)] - both[len(omega) :])

    def _scattering(self, omega: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """The fluctuation-dissipation theorem, from 1/epsilon at positive `omega`."""
        return (
            self.k**2 / (4 * math.pi**2 * self.density) * inverse.imag / np.expm1(-omega / self.temperature)
        )

    def structure_factor(self, omega: np.ndarray) -> np.ndarray:
        """S(k, omega) per electron. Point values miss an undamped plasmon, which `lines` holds."""
        loss = np.maximum(abs(omega), 1e-8 * self.temperature)
        balance = np.exp(np.minimum(omega, 0) / self.temperature)
        return balance * self._scattering(loss, 1 / self.dielectric(loss))

    def _loss_edges(self, extra: np.ndarray) -> np.ndarray:
        """Panel edges from zero to past the plasmon, fine at the ends of the particle-hole continuum."""
        recoil, doppler = self.k**2 / 2, self.k * self._edges
        top = 1.2 * math.sqrt(4 * math.pi * self.density + (recoil + doppler[-1]) ** 2)
        thermal = self.temperature * np.array([0.0, 4.0, 16.0])
        edges = np.concatenate([recoil + doppler, abs(recoil - doppler), thermal, extra, [top]])
        return np.unique(edges[edges <= top])

    def _resolved_panels(self, edges: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Split panels until a polynomial follows 1/epsilon, whose real part reveals even a hidden pole."""
        plasma_squared = 4 * math.pi * self.density
        while edges.size:
            omega, weight = (a.reshape(-1, len(NODES)) for a in quadrature(edges))
            epsilon = self.dielectric(omega.ravel()).reshape(omega.shape)
            inverse = 1 / (epsilon + 1j * DAMPING * abs(epsilon - 1))
            low, high = edges[..., :-1].ravel(), edges[..., 1:].ravel()
            doubt = abs((inverse - 1) @ HIGHEST_TERMS).sum(axis=1) * (high - low) * high / plasma_squared
            split = (doubt > TOLERANCE) & (high - low > 0.1 * DAMPING * high)
            yield omega[~split], (weight * self._scattering(omega, inverse))[~split]
            edges = low[split, None] + (high - low)[split, None] * PARTS

    def lines(self, extra_edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """S(k, omega) as energy losses and weights, whose sums are its integrals however sharp it is.

        `extra_edges` splits the panels further, to resolve whatever S will be multiplied by.
        """
        panels = self._resolved_panels(self._loss_edges(extra_edges))
        omega, weight = (np.concatenate(part).ravel() for part in zip(*panels))
        return np.append(omega, -omega), np.append(weight, weight * np.exp(-omega / self.temperature))
