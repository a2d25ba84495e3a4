"""Scattering by ions and their bound electrons, in Hartree atomic units."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import constants

from icflib.physics.xrts.electrons import fermi_energy, quadrature

HARTREE = constants.value("Hartree energy in eV")
PROFILE_STEPS = np.outer([-1, 1], 0.25 * 2.0 ** np.arange(7)).ravel()  # panel edges about a Compton peak


class Element(NamedTuple):
    number: int
    mass: float  # u
    edges: tuple[float, ...]  # cold 1s, 2s and 2p binding energies in eV (Elam's tables, as in xraydb)


ELEMENTS = {
    "H": Element(1, 1.008, (13.6,)),
    "He": Element(2, 4.0026, (24.6,)),
    "Li": Element(3, 6.94, (54.7, 5.3)),
    "Be": Element(4, 9.0121831, (111.5, 8.0)),
    "B": Element(5, 10.81, (188.0, 12.6, 4.7)),
    "C": Element(6, 12.011, (284.2, 18.0, 7.2)),
    "N": Element(7, 14.007, (409.9, 37.3, 17.5)),
    "O": Element(8, 15.999, (543.1, 41.6, 18.2)),
}
# By atomic number, the 1s, 2s and 2p binding energies of each isolated ion in eV, from the neutral atom up.
# They are from the Flexible Atomic Code (Gu 2008), as JaXRTS (BSD-3-Clause) tabulates them, rounded.
ION_EDGES: dict[int, list[tuple[int, ...]]] = {
    1: [(14,)],
    2: [(23,), (54,)],
    3: [(63, 5), (74,), (122,)],
    4: [(123, 8), (136, 18), (153,), (218,)],
    5: [(200, 11, 8), (217, 23), (235, 38), (258,), (340,)],
    6: [(295, 14, 11), (315, 29, 24), (339, 46), (362, 64), (391,), (490,)],
    7: [(409, 18, 14), (430, 34, 29), (457, 53, 47), (488, 75), (516, 98), (551,), (667,)],
    8: [(543, 27, 12), (564, 40, 34), (593, 61, 54), (626, 85, 77), (664, 111), (698, 138), (738,), (871,)],
}
# Name, n, capacity, and the size-screening constant against the number of bound electrons
# (Pauling and Sherman, Z. Kristallogr. 81, 1 (1932)).
ORBITALS = (
    ("1s", 1, 2, ((1, 2), (0.0, 0.19))),
    ("2s", 2, 2, ((3, 10), (1.25, 3.10))),
    ("2p", 2, 6, ((5, 10), (2.50, 4.57))),
)


class Shell(NamedTuple):
    name: str
    electrons: float
    momentum: float  # effective charge over n
    edge: float

    def form_factor(self, k: float) -> float:
        """The Fourier transform of the shell's hydrogenic charge cloud, in electrons."""
        x2 = (k / (2 * self.momentum)) ** 2
        numerator = {"1s": (1 + x2) ** 2, "2s": (1 - 2 * x2) * (1 - x2), "2p": 1 - x2}[self.name]
        return self.electrons * numerator / (1 + x2) ** 4

    def bound_free(self, k: float, omega: np.ndarray) -> np.ndarray:
        """Hydrogenic impulse approximation (Schumacher, Smend and Borchert, J. Phys. B 8, 1428 (1975))."""
        y = 1 / (1 + ((omega / k - k / 2) / self.momentum) ** 2)
        if self.name == "1s":
            shape = 8 / 3
        elif self.name == "2s":
            shape = 32 * (1 / 3 - y + 4 / 5 * y**2)
        else:
            shape = 32 / 15 * y * (5 - 4 * y)
        return self.electrons * shape * y**3 / (math.pi * self.momentum * k) * (omega >= self.edge)

    def lines(self, k: float, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bound-free term as energy losses and weights, on panels no wider than those of `edges`."""
        peak = k**2 / 2 + k * self.momentum * PROFILE_STEPS
        omega, weight = quadrature(np.unique(np.append(edges, peak).clip(min=self.edge)))
        return omega, weight * self.bound_free(k, omega)


def shells(element: Element, ionisation: float, lowering: float | None = None) -> list[Shell]:
    """The occupied shells of the mean atom. Their edges are those of the cold element.

    With a `lowering` of the continuum in eV, they are instead those of isolated ions less that, and at least
    zero. The two charge states either side of the mean then each bring their own share of the electrons.
    """
    if lowering is None:
        return _filled(element.number, ionisation, element.edges, 1.0)
    found = []
    for charge, edges in enumerate(ION_EDGES[element.number]):
        if (share := 1 - abs(ionisation - charge)) > 0:
            found += _filled(element.number, charge, [max(edge - lowering, 0) for edge in edges], share)
    return found


def _filled(number: int, ionisation: float, edges: Sequence[float], share: float) -> list[Shell]:
    """Shells filled from the inside with the electrons that are still bound, for this share of the atoms."""
    bound = left = number - ionisation
    filled = []
    for (name, n, capacity, screening), edge in zip(ORBITALS, edges):
        if left > 0:
            charge = number - float(np.interp(bound, *screening))
            filled.append(Shell(name, share * min(left, capacity), charge / n, edge / HARTREE))
        left -= capacity
    return filled


def screening_cloud(k: float, density: float, temperature: float, ionisation: float) -> float:
    """Debye-Hueckel q(k), with a temperature that tends to the Fermi energy (Gericke et al. 2010)."""
    kappa2 = 4 * math.pi * density / (temperature**4 + fermi_energy(density) ** 4) ** 0.25
    return ionisation * kappa2 / (k**2 + kappa2)


def ion_structure(k: float, density: float, temperature: float, ionisation: float, mass: float) -> float:
    """S_ii(k) of Arkhipov and Davletov, as in Gregori et al. (2003). `mass` is in electron masses."""
    # The fitted quantum temperature has a pole at r_s = 55, where it should be negligible.
    r_s = min((3 / (4 * math.pi * density)) ** (1 / 3), 20.0)
    effective = math.hypot(temperature, fermi_energy(density) / (1.3251 - 0.1779 * math.sqrt(r_s)))
    # Diffraction softens each Coulomb potential by 1/(1 + k^2 lambda^2); exchange adds to that of electrons.
    ee, ei, ii = (1 / (1 + k**2 / (2 * math.pi * m * effective)) for m in (0.5, mass / (1 + mass), mass / 2))
    b = effective / math.log(2)
    ee += k**2 * effective * math.log(2) * math.sqrt(math.pi) / 4 * b**-1.5 * math.exp(-(k**2) / (4 * b))
    electron = 4 * math.pi * density / (effective * k**2)  # (k_De/k)^2
    ion = ionisation * electron
    return (1 + electron * ee) / ((1 + electron * ee) * (1 + ion * ii) - electron * ion * ei**2)
