"""The cold shell of germanium-doped plastic: its absorption, K edge and fluorescence.

Neutral-atom data are from xraydb (Elam, Ravel and Sieber, Radiat. Phys. Chem. 63, 121 (2002)).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from icflib.physics.xes.plasma import MASS, PHOTONS

WIDTHS = np.gradient(PHOTONS)
FLUORESCENCE_WIDTH = 10.0  # standard deviation in eV, standing in for the shell's spread of charge states


class _Neutral(NamedTuple):
    edge: float
    plastic: np.ndarray  # photoabsorption on PHOTONS, cm^2/g
    outer: np.ndarray  # germanium's L and higher shells
    k_shell: np.ndarray  # held at its threshold value below the edge
    lines: np.ndarray  # (lines, PHOTONS): photons per eV for each K hole


@cache
def _neutral() -> _Neutral:
    import xraydb

    edge = xraydb.xray_edge("Ge", "K")
    hydrogen, carbon, germanium = (xraydb.mu_elam(name, PHOTONS, "photo") for name in ("H", "C", "Ge"))
    plastic = (MASS["H"] * hydrogen + MASS["C"] * carbon) / (MASS["H"] + MASS["C"])
    below, above = xraydb.mu_elam("Ge", edge.energy + np.array([-1.0, 1.0]), "photo")
    outer = np.where(edge.energy < PHOTONS, below / above, 1.0) * germanium
    k_shell = np.where(edge.energy < PHOTONS, germanium - outer, above - below)
    energy, share = np.array([line[:2] for line in xraydb.xray_lines("Ge", "K").values()], dtype=float).T
    shapes = np.exp(-0.5 * ((PHOTONS - energy[:, None]) / FLUORESCENCE_WIDTH) ** 2)
    lines = (edge.fyield * share / (shapes @ WIDTHS))[:, None] * shapes
    return _Neutral(edge.energy, plastic, outer, k_shell, lines)


def cross(
    source: np.ndarray, areal_density: float, germanium: float, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """The shell's transmission, and the fluorescence that `source` (energy per eV) drives out of it.

    `germanium` is a mass fraction. The shell is degenerate, so its K edge is a Fermi step. Rays are radial.
    """
    data = _neutral()
    k_depth = areal_density * germanium * data.k_shell * special.expit((PHOTONS - data.edge) / temperature)
    depth = k_depth + areal_density * (germanium * data.outer + (1 - germanium) * data.plastic)
    line_depth = depth[data.lines.argmax(axis=1)][:, None]
    # Absorbed at a fraction x of the thickness, then carried through the other 1 - x, summed over x
    through = np.exp(-np.minimum(depth, line_depth)) * special.exprel(-abs(depth - line_depth))
    holes = through @ (source / PHOTONS * k_depth * WIDTHS)
    return np.exp(-depth), holes @ data.lines * PHOTONS
