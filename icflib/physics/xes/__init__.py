"""Germanium K-shell emission from an implosion: ten inputs to a spectrum.

A hot core of fuel with some ablator mixed through it, and a cooler clump of ablator, radiate through a
cold shell, after Regan et al., PRL 111, 045001 (2013) and Ciricosta et al., Phys. Plasmas 24, 112703
(2017). The inputs and the model are our own, and no reference spectrum exists to check it against.
docs/spectra.md gives the equations and the limits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import constants

from icflib.physics.instrument import Instrument
from icflib.physics.simulator_inputs import each_run, energy_grid, setting
from icflib.physics.xes import shell as xes_shell
from icflib.physics.xes.plasma import MASS, PHOTONS, Sphere

# Name: unit, the box that studies sample, and the limits past which the model refuses.
_INPUTS = {
    "core_temperature": ("eV", (2500.0, 6000.0), (1000.0, 20_000.0)),
    "core_density": ("g/cm**3", (20.0, 100.0), (1.0, 300.0)),
    "core_radius": ("um", (20.0, 45.0), (10.0, 200.0)),
    "core_mix_mass": ("ng", (5.0, 100.0), (0.0, 1000.0)),
    "mix_temperature": ("eV", (1500.0, 3000.0), (1000.0, 20_000.0)),
    "mix_density": ("g/cm**3", (10.0, 100.0), (1.0, 300.0)),
    "mix_mass": ("ng", (50.0, 1000.0), (0.0, 10_000.0)),
    "shell_areal_density": ("g/cm**2", (0.03, 0.25), (0.0, 2.0)),
    "shell_temperature": ("eV", (30.0, 200.0), (1.0, 300.0)),
    "dopant_fraction": ("dimensionless", (0.002, 0.012), (0.0, 0.03)),
}
BOUNDS = {name: box for name, (_, box, _) in _INPUTS.items()}
LIMITS = {name: limits for name, (_, _, limits) in _INPUTS.items()}
LOG = ("core_density", "core_mix_mass", "mix_density", "mix_mass", "shell_areal_density")
UNITS = {name: unit for name, (unit, _, _) in _INPUTS.items()} | {"spectrum": "J/keV/sr"}
ENERGY = energy_grid(9700.0 + 12.0 * np.arange(250), 0, math.inf)
ORIGIN = 11_000.0  # eV; the instrument works with shifts from any one energy
TERMS = ("core_lines", "core_continuum", "mix_lines", "mix_continuum", "satellites", "fluorescence")


@dataclass(frozen=True, eq=False)
class EmissionSetup:
    """The experiment."""

    energy: ArrayLike | None = None  # photon energies in eV; ENERGY if None
    instrument: float = 30.0  # a Gaussian's FWHM in eV
    duration: float = 100.0  # ps for which the plasma radiates
    grid: np.ndarray = field(init=False, repr=False)  # the spectrum's photon energies
    response: Instrument = field(init=False, repr=False)

    def __post_init__(self) -> None:
        grid = energy_grid(ENERGY if self.energy is None else self.energy, 9000, 12_700)
        response = Instrument(setting("instrument", self.instrument, 5, 200, "eV FWHM"), ORIGIN, grid)
        duration = setting("duration", self.duration, 1, 1e4, "ps")
        for name, value in {"grid": grid, "response": response, "duration": duration}.items():
            object.__setattr__(self, name, value)


Setup = EmissionSetup
DEFAULT = Setup()


def _terms(run: Mapping[str, float], setup: Setup) -> np.ndarray:
    """The blurred terms of one spectrum, (len(TERMS), L)."""
    dopant = run["dopant_fraction"]
    atoms = np.array([(1 - dopant) / 2, (1 - dopant) / 2, dopant])
    masses = atoms * [MASS["H"], MASS["C"], MASS["Ge"]]
    per_gram = constants.N_A * atoms / masses.sum()

    radius = 1e-4 * run["core_radius"]
    fuel = np.array([constants.N_A * run["core_density"] / MASS["DT"], 0, 0])
    ablator = per_gram * 1e-9 * run["core_mix_mass"] / (4 / 3 * math.pi * radius**3)
    core = Sphere(run["core_temperature"], radius, fuel + ablator).power()
    radius = (3e-9 * run["mix_mass"] / (4 * math.pi * run["mix_density"])) ** (1 / 3)
    mix = Sphere(run["mix_temperature"], radius, per_gram * run["mix_density"]).power()

    hot = np.array([core[0], core[2], mix[0], mix[2], core[1] + mix[1]])
    transmission, fluorescence = xes_shell.cross(
        hot.sum(axis=0), run["shell_areal_density"], masses[2] / masses.sum(), run["shell_temperature"]
    )
    scale = 1e3 * constants.e * 1e-12 * setup.duration / (4 * math.pi)  # eV/s per eV to J/keV/sr
    terms = scale * np.vstack([hot * transmission, fluorescence]) * xes_shell.WIDTHS
    return np.array([setup.response.blur(ORIGIN - PHOTONS, term) for term in terms])


def components(inputs: Mapping[str, ArrayLike], setup: Setup = DEFAULT) -> dict[str, np.ndarray]:
    """The terms named in TERMS, each as seen through the shell. They add up to the spectrum."""
    return each_run(partial(_terms, setup=setup), inputs, LIMITS, UNITS, TERMS, len(setup.grid))


def simulate(inputs: Mapping[str, ArrayLike], setup: Setup = DEFAULT) -> dict[str, np.ndarray]:
    """The spectrum in J/keV/sr on `setup.grid`: (N, L) for (N,) inputs, (L,) for plain numbers."""
    return each_run(
        lambda run: _terms(run, setup).sum(0), inputs, LIMITS, UNITS, ["spectrum"], len(setup.grid)
    )
