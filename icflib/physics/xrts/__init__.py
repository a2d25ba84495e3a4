"""X-ray Thomson scattering: temperature, ionisation and density to a spectrum.

Chihara's three terms (J. Phys. F 17, 295 (1987)), per atom and blurred by the instrument:

    S(k, omega) = (f + q)^2 S_ii delta(omega) + Z_free S_ee(k, omega) + S_bound_free(k, omega)

A setup may add the free-bound term, S_bound_free(k, -omega) exp(omega/T), of Boehme et al. (2023).
docs/spectra.md gives the equations, the limits and the agreement with other codes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import constants

from icflib.errors import InputError
from icflib.physics.instrument import Instrument
from icflib.physics.simulator_inputs import each_run, energy_grid, input_names, setting
from icflib.physics.xrts.electrons import CLASSICAL_STEPS, ElectronGas
from icflib.physics.xrts.ions import ELEMENTS, HARTREE, ion_structure, screening_cloud, shells

BOUNDS = {"temperature": (1.0, 100.0), "ionisation": (1.0, 4.0), "density": (0.5, 8.0)}
LOG = ("temperature", "density")
UNITS = {"temperature": "eV", "ionisation": "dimensionless", "density": "g/cm**3", "spectrum": "1/eV"}
LOWERING = "continuum_lowering"  # an input that may be left out, for the edges of the cold element
_UNITS = UNITS | {LOWERING: "eV"}
ENERGY = energy_grid(4399.0 + 2.0 * np.arange(256), 0, math.inf)
PROBE = 4750.0
TERMS = ("elastic", "free_free", "bound_free")

BOHR = 100 * constants.value("Bohr radius")  # cm


@dataclass(frozen=True, eq=False)
class ScatteringSetup:
    """The experiment. The wavenumber is held at its elastic value across the spectrum."""

    probe: float = PROBE  # eV
    angle: float = 90.0  # degrees
    element: str = "Be"  # H to O
    energy: ArrayLike | None = None  # scattered photon energies in eV; ENERGY moved with the probe if None
    instrument: ArrayLike = 10.0  # a Gaussian's FWHM in eV, or measured rows of (photon energy, intensity)
    frequency_factor: bool = False  # multiply by (E_scattered / E_probe)^2
    free_bound: bool = False  # add the reverse of bound-free scattering, by detailed balance
    grid: np.ndarray = field(init=False, repr=False)  # the spectrum's photon energies
    response: Instrument = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.element not in list(ELEMENTS):
            raise InputError(f"'element' is {self.element!r}; choose one of {list(ELEMENTS)}.")
        for name in ("frequency_factor", "free_bound"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name!r} is {getattr(self, name)!r}; give True or False.")
        probe = setting("probe", self.probe, 500, 30_000, "eV")
        angle = setting("angle", self.angle, 1, 180, "degrees")
        energy = ENERGY + (probe - PROBE) if self.energy is None else self.energy
        grid = energy_grid(energy, probe / 4, 2 * probe)
        response = Instrument(self.instrument, probe, grid)
        for name, value in {"probe": probe, "angle": angle, "grid": grid, "response": response}.items():
            object.__setattr__(self, name, value)

    @property
    def k(self) -> float:
        """The wavenumber transferred, in inverse Bohr radii."""
        return 2 * constants.alpha * self.probe / HARTREE * math.sin(math.radians(self.angle) / 2)

    @property
    def terms(self) -> tuple[str, ...]:
        return (*TERMS, "free_bound") if self.free_bound else TERMS


Setup = ScatteringSetup
DEFAULT = Setup()


def electron_density(ionisation: float, density: float, element: str) -> float:
    """Free electrons per cubic Bohr radius, at a mass density in g/cm^3."""
    return ionisation * density * constants.N_A / ELEMENTS[element].mass * BOHR**3


def _terms(
    setup: Setup,
    temperature: float,
    ionisation: float,
    density: float,
    continuum_lowering: float | None = None,
) -> np.ndarray:
    """The blurred terms of one spectrum, (terms, L)."""
    k, element, response = setup.k, ELEMENTS[setup.element], setup.response
    plasma = electron_density(ionisation, density, setup.element), temperature / HARTREE
    panel = 1.5 * response.width
    edges = np.arange(0, response.reach + panel, panel) / HARTREE

    def blurred(omega: np.ndarray, weight: np.ndarray) -> np.ndarray:
        if setup.frequency_factor:
            weight = weight * (1 - omega * HARTREE / setup.probe) ** 2
        return response.blur(omega * HARTREE, weight)

    bound = shells(element, ionisation, continuum_lowering)
    cloud = sum(shell.form_factor(k) for shell in bound) + screening_cloud(k, *plasma, ionisation)
    s_ii = ion_structure(k, *plasma, ionisation, element.mass * constants.m_u / constants.m_e)
    terms = np.zeros((len(setup.terms), len(setup.grid)))
    terms[0] = cloud**2 * s_ii * response.elastic
    terms[1] = ionisation * blurred(*ElectronGas(*plasma, k).lines(edges))
    if bound:
        if setup.free_bound:  # panels that follow the Boltzmann factor down from each edge
            thermal = np.add.outer([shell.edge for shell in bound], plasma[1] * CLASSICAL_STEPS)
            edges = np.append(edges, thermal)
        omega, weight = np.concatenate([shell.lines(k, edges) for shell in bound], axis=1)
        terms[2] = blurred(omega, weight)
        if setup.free_bound:
            terms[3] = blurred(-omega, weight * np.exp(-omega / plasma[1]))
    return terms


def _limits(inputs: Mapping[str, ArrayLike], setup: Setup) -> dict[str, tuple[float, float]]:
    """The density stays under a tenth of that which would reflect the probe, were it fully ionised."""
    electrons = ELEMENTS[setup.element].number
    critical = (setup.probe / HARTREE) ** 2 / (4 * math.pi) / electron_density(electrons, 1, setup.element)
    densest = min(1e3, critical / 10)
    limits = {"temperature": (0.01, 1e4), "ionisation": (1e-3, electrons), "density": (1e-6, densest)}
    return limits | ({LOWERING: (0, 1e3)} if LOWERING in input_names(inputs) else {})


def components(inputs: Mapping[str, ArrayLike], setup: Setup = DEFAULT) -> dict[str, np.ndarray]:
    """The "elastic", "free_free", "bound_free" and any "free_bound" terms, which add up to the spectrum."""
    return each_run(
        lambda run: _terms(setup, **run), inputs, _limits(inputs, setup), _UNITS, setup.terms, len(setup.grid)
    )


def simulate(inputs: Mapping[str, ArrayLike], setup: Setup = DEFAULT) -> dict[str, np.ndarray]:
    """The spectrum per eV and per atom on `setup.grid`: (N, L) for (N,) inputs, (L,) for plain numbers."""
    return each_run(
        lambda run: _terms(setup, **run).sum(0),
        inputs,
        _limits(inputs, setup),
        _UNITS,
        ["spectrum"],
        len(setup.grid),
    )
