"""What a DT hot spot burns, radiates and ablates. Units are cgs, with temperatures in keV.

The hot spot is isobaric, with the conduction profile T = T0 (1 - x²)^(2/5) at fractional radius x
(after Betti et al., Phys. Plasmas 8, 5257 (2001)). Ions and electrons share one temperature.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import beta, roots_legendre

KEV = 1.602177e-9  # erg
ION_MASS = 4.176e-24  # g, the mean of D and T
FUSION_ENERGY = 17_590 * KEV
ALPHA_ENERGY = 3_520 * KEV
COULOMB_LOG = 4.0
FILTER = 10.0  # keV: the X-ray diagnostics see photons above this
REABSORBED = 1.0  # keV: softer photons do not leave the hot spot
MEAN_INVERSE_PROFILE = 1.5 * beta(1.5, 0.6)  # volume average of T0 / T


def reactivity(temperature: ArrayLike) -> np.ndarray:
    """DT <σv> in cm³/s, fitted from 0.2 to 100 keV by Bosch and Hale, Nucl. Fusion 32, 611 (1992)."""
    t = np.asarray(temperature, dtype=float)
    above = t * (1.51361e-2 + t * (4.60643e-3 - t * 1.06750e-4))
    below = 1 + t * (7.51886e-2 + t * (1.35e-2 + t * 1.366e-5))
    theta = t / (1 - above / below)
    xi = np.cbrt(34.3827**2 / (4 * theta))
    return 1.17302e-9 * theta * np.sqrt(xi / (1_124_656 * t**3)) * np.exp(-3 * xi)


def profile(x_squared: np.ndarray) -> np.ndarray:
    """T / T0 at the squared fractional radius; nearly zero outside the hot spot."""
    return np.maximum(1 - x_squared, 1e-9) ** 0.4


def bremsstrahlung(temperature: np.ndarray, cutoff: float) -> np.ndarray:
    """Power density of photons above `cutoff`, over p²: 5.34e-24 n² √T exp(-cutoff / T), n = p / 2T."""
    return 5.34e-24 / (2 * KEV) ** 2 * np.exp(-cutoff / temperature) / (temperature * np.sqrt(temperature))


def _tabulate() -> tuple[np.ndarray, dict[str, np.ndarray]]:
    centre = np.geomspace(0.05, 100, 4000)
    x, weights = roots_legendre(48)
    x = (x + 1) / 2
    weights = 1.5 * weights * x**2
    temperature = centre[:, None] * profile(x**2)
    reactions = reactivity(temperature) / (4 * KEV * temperature) ** 2
    return centre, {
        "reactions": reactions @ weights,
        "radiation": bremsstrahlung(temperature, REABSORBED) @ weights,
        "xrays": bremsstrahlung(temperature, FILTER) @ weights,
        "burn_temperature": (reactions * temperature) @ weights / (reactions @ weights),
    }


_CENTRE, _AVERAGES = _tabulate()


def average(name: str, centre: np.ndarray) -> np.ndarray:
    """An average over the profile whose central temperature is `centre`.

    "reactions" (1/s), "radiation" and "xrays" (erg/s) are per p² V. "burn_temperature" is in keV.
    """
    return np.interp(centre, _CENTRE, _AVERAGES[name])


def mass_times_temperature(pressure: np.ndarray | float, volume: np.ndarray | float) -> np.ndarray:
    """M T0 in g keV, from the ideal gas law p = 2 n T integrated over the profile."""
    return np.asarray(pressure * volume) * (MEAN_INVERSE_PROFILE * ION_MASS / (2 * KEV))


def ablation_rate(centre: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Mass in g/s that Spitzer conduction ablates into a spherical hot spot.

    At the edge the heat flux κ0 T^(5/2) |dT/dr| returns as the enthalpy, 5 T an ion, of ablated fuel.
    """
    conductivity = 9.5e19 / COULOMB_LOG * centre**2 * np.sqrt(centre)
    return 4 * np.pi * radius * 0.8 * conductivity * ION_MASS / (5 * KEV)


def alpha_deposition(areal_density: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    """The share of alpha energy that stops in a uniform sphere of ρR `areal_density`.

    Krokhin and Rozanov, Sov. J. Quantum Electron. 2, 393 (1973), for slowing on electrons, with the
    range of Atzeni and Meyer-ter-Vehn, The Physics of Inertial Fusion (2004).
    """
    depth = areal_density * COULOMB_LOG / (0.107 * temperature * np.sqrt(temperature))
    return np.where(depth < 0.5, depth * (1.5 - 0.8 * depth), 1 - (0.25 - 1 / (160 * depth**2)) / depth)
