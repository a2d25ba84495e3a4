"""From the drive to stagnation: a rocket, then an uneven shell that decelerates on a hot spot.

Units are cgs, with temperatures in keV. docs/implosion.md gives the equations and their sources.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import eval_legendre, roots_legendre

from icflib.physics.implosion import plasma

# The capsule at scale 1.
FUEL_MASS = 210e-6  # g
ABLATOR_MASS = 3.9e-3  # g
ABLATION_RADIUS = 0.09  # cm, the mean while the shell accelerates
FOOT_TIME = 3e-9  # s, the shocks' transit at adiabat 3
START_RADIUS = 170e-4  # cm, of the hot spot when deceleration starts
START_PRESSURE = 1.4e14  # dyn/cm²
START_TEMPERATURE = 1.2  # keV
PISTON = 0.6  # share of the payload that the return shock reaches in time to push on the hot spot
STAGNATED = 0.5  # share of the fuel that is at the hot spot's pressure
SIDEWAYS_P1 = 0.12  # fixed mode 1 along the line of sight

FERMI_PRESSURE = 2.17e12  # dyn/cm², of DT at 1 g/cm³
MODES = np.array([1, 2, 4])
COSINES, _WEIGHTS = roots_legendre(16)
SOLID_ANGLE = _WEIGHTS / 2
LEGENDRE = eval_legendre(MODES[:, None], COSINES)  # (mode, angle)

SPAN = 7.0  # of the integration, in the stretched time s
STEPS = 96


@dataclass(frozen=True)
class Capsule:
    """The state of N implosions when deceleration starts. Each field is (N,), and `modes` is (3, N)."""

    time: np.ndarray
    speed: np.ndarray
    shell_mass: np.ndarray
    fuel_mass: np.ndarray
    cold_entropy: np.ndarray  # of the stagnated fuel
    hot_radius: np.ndarray
    pressure: np.ndarray
    radiation: np.ndarray  # emission over that of clean DT
    shadow: np.ndarray  # cm²: the remaining ablator's mass times its opacity to the observed X-rays
    coupling: np.ndarray  # share of the kinetic energy that is in the mean radial motion
    modes: np.ndarray  # Legendre modes of the shell's acceleration, over its mean


class State(NamedTuple):
    """What is integrated. An entropy here is p^(3/5) V, which only heat changes."""

    time: np.ndarray
    radius: np.ndarray
    velocity: np.ndarray
    hot_entropy: np.ndarray
    hot_mass: np.ndarray
    reactions: np.ndarray
    alpha_energy: np.ndarray  # deposited in the hot spot
    radiated_energy: np.ndarray
    shift: np.ndarray  # how far the shell is outside its path of free flight


def launch(inputs: Mapping[str, np.ndarray]) -> Capsule:
    """Accelerate the shell as an X-ray-driven rocket (Lindl, Phys. Plasmas 2, 3933 (1995))."""
    scale, dopant = inputs["scale"], inputs["dopant"]
    drive = inputs["drive_temperature"] / 100
    payload = FUEL_MASS + inputs["ablator_remaining"] * ABLATOR_MASS
    exhaust_speed = 1e7 * np.sqrt(drive) * (1 - 0.06 * dopant)
    ablation_rate = 3e5 * drive**3 * 4 * np.pi * ABLATION_RADIUS**2
    burn_time = (FUEL_MASS + ABLATOR_MASS - payload) / ablation_rate
    preheat = inputs["preheat"] * np.exp(-dopant / 0.6) / scale**3  # what passes the dopant, per unit mass
    adiabat = inputs["adiabat"] + preheat / 30
    coupling, modes = _pistons(np.stack([inputs[f"asymmetry_p{mode}"] for mode in MODES]))
    return Capsule(
        time=scale * (FOOT_TIME * np.sqrt(3 / inputs["adiabat"]) + burn_time),
        speed=exhaust_speed * np.log((FUEL_MASS + ABLATOR_MASS) / payload),
        shell_mass=PISTON * payload * scale**3,
        fuel_mass=FUEL_MASS * scale**3,
        cold_entropy=STAGNATED * FUEL_MASS * scale**3 * (FERMI_PRESSURE * adiabat) ** 0.6,
        hot_radius=START_RADIUS * scale,
        pressure=START_PRESSURE * (1 + preheat / 200),
        radiation=1 + dopant,
        shadow=(payload - FUEL_MASS) * scale**3 * (2.4 + 14 * dopant),  # carbon and tungsten at 10 keV
        coupling=coupling,
        modes=modes,
    )


def _pistons(asymmetry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reduce pistons of equal area and unequal mass to one, and the modes in which they drift apart.

    All feel one pressure, so their mean radius moves with their harmonic mean mass. The rest of the
    kinetic energy is never spent (Hurricane et al., Phys. Plasmas 29, 012703 (2022)).
    """
    mass = np.exp(LEGENDRE.T @ asymmetry)  # (angle, N)
    mobility = SOLID_ANGLE @ (1 / mass)
    coupling = (1 - SIDEWAYS_P1**2 / 3) / (mobility * (SOLID_ANGLE @ mass))
    return coupling, (2 * MODES[:, None] + 1) * ((LEGENDRE * SOLID_ANGLE) @ (1 / mass)) / mobility


def sphere(radius: np.ndarray) -> np.ndarray:
    """The volume of a sphere."""
    return 4 / 3 * np.pi * radius * radius * radius


class HotSpot:
    """The conditions that follow from a state, at one time (N,) or many (times, N)."""

    def __init__(self, capsule: Capsule, state: State) -> None:
        entropy = state.hot_entropy + capsule.cold_entropy
        volume = sphere(state.radius)
        self.pressure = (entropy / volume) ** (5 / 3)
        self.internal_energy = 1.5 * self.pressure * volume
        self.radius = state.radius * np.cbrt(state.hot_entropy / entropy)
        self.volume = sphere(self.radius)
        self.centre = plasma.mass_times_temperature(self.pressure, self.volume) / state.hot_mass
        self.temperature = plasma.average("burn_temperature", self.centre)
        self.areal_density = state.hot_mass * self.radius / self.volume
        self.distortion = state.shift / state.radius  # times capsule.modes: the modes of the shape
        self.emission_measure = self.pressure**2 * self.volume
        unburnt = 1 - 2 * plasma.ION_MASS * state.reactions / state.hot_mass
        self.reactions = unburnt**2 * self.emission_measure * plasma.average("reactions", self.centre)

        radial_energy = capsule.coupling * capsule.shell_mass * state.velocity**2 / 2
        signal_speed = np.sqrt(2 * (radial_energy + self.internal_energy) / capsule.shell_mass)
        heating_rate = plasma.ALPHA_ENERGY * self.reactions / self.internal_energy
        self.pace = 1 / np.hypot(signal_speed / state.radius, heating_rate / 6)  # dt/ds


def _start(capsule: Capsule) -> State:
    hot_volume = sphere(capsule.hot_radius)
    cold_volume = capsule.cold_entropy / capsule.pressure**0.6
    zero = np.zeros_like(hot_volume)
    return State(
        time=capsule.time,
        radius=capsule.hot_radius * np.cbrt(1 + cold_volume / hot_volume),
        velocity=-capsule.speed,
        hot_entropy=capsule.pressure**0.6 * hot_volume,
        hot_mass=plasma.mass_times_temperature(capsule.pressure, hot_volume) / START_TEMPERATURE,
        reactions=zero,
        alpha_energy=zero,
        radiated_energy=zero,
        shift=zero,
    )


def _slope(capsule: Capsule, values: np.ndarray) -> np.ndarray:
    """The derivative of the stacked state with respect to the stretched time s."""
    state = State(*values)
    spot = HotSpot(capsule, state)
    wrinkles = ((MODES - 1) * (MODES + 2) / (4 * MODES + 2)) @ capsule.modes**2
    area = 1 + wrinkles * spot.distortion**2  # over that of a sphere of the same volume
    stopped = plasma.alpha_deposition(spot.areal_density / area, spot.temperature)
    alphas = stopped * plasma.ALPHA_ENERGY * spot.reactions
    radiated = capsule.radiation * spot.emission_measure * plasma.average("radiation", spot.centre)
    cold_share = 1 - state.hot_mass / capsule.fuel_mass
    entropy_per_heat = 0.6 * (state.hot_entropy + capsule.cold_entropy) / spot.internal_energy
    rates = State(
        time=np.ones_like(area),
        radius=state.velocity,
        velocity=4 * np.pi * state.radius**2 * spot.pressure / (capsule.coupling * capsule.shell_mass),
        hot_entropy=entropy_per_heat * (alphas - radiated),
        hot_mass=cold_share * area**2 * plasma.ablation_rate(spot.centre, spot.radius),
        reactions=spot.reactions,
        alpha_energy=alphas,
        radiated_energy=radiated,
        shift=state.velocity + capsule.speed,
    )
    return np.stack(rates) * spot.pace


def integrate(capsule: Capsule, steps: int = STEPS) -> State:
    """The state at `steps` + 1 times, (times, N), by classical Runge-Kutta.

    Steps are equal in s, a clock that counts transits of the radius and alpha-heating times.
    A fixed count keeps each result a smooth function of its inputs, whatever else is in the batch.
    """
    h = SPAN / steps
    path = [np.stack(_start(capsule))]
    for _ in range(steps):
        now = path[-1]
        k1 = _slope(capsule, now)
        k2 = _slope(capsule, now + h / 2 * k1)
        k3 = _slope(capsule, now + h / 2 * k2)
        k4 = _slope(capsule, now + h * k3)
        path.append(now + h / 6 * (k1 + 2 * (k2 + k3) + k4))
    return State(*np.stack(path, axis=1))
