"""A reduced model of an indirect-drive implosion: nine inputs, ten scalars and an X-ray image.

It stands in for a radiation-hydrodynamics code, so all that it makes is synthetic. See docs/implosion.md.
"""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.physics.implosion import dynamics, plasma
from icflib.physics.implosion import image as camera
from icflib.physics.simulator_inputs import checked_runs

BOUNDS: dict[str, tuple[float, float]] = {
    "scale": (0.92, 1.12),
    "drive_temperature": (285.0, 305.0),
    "ablator_remaining": (0.035, 0.055),
    "adiabat": (2.4, 3.2),
    "asymmetry_p1": (-0.6, 0.6),
    "asymmetry_p2": (-0.7, 0.7),
    "asymmetry_p4": (-0.6, 0.6),
    "preheat": (10.0, 50.0),
    "dopant": (0.22, 0.42),
}
# The model refuses inputs beyond these: BOUNDS and a quarter of their width more on each side.
LIMITS = {name: (low - (high - low) / 4, high + (high - low) / 4) for name, (low, high) in BOUNDS.items()}
UNITS: dict[str, str] = {
    **dict.fromkeys(BOUNDS, ""),
    "drive_temperature": "eV",
    "preheat": "J",
    "dopant": "percent",
    "neutron_bang_time": "ns",
    "xray_bang_time": "ns",
    "downscattered_ratio": "percent",
    "ion_temperature": "keV",
    "hot_spot_radius": "µm",
    "hot_spot_velocity": "km/s",
    "xray_emission": "J/sr",
    "neutron_yield": "",
    "neutron_burn_width": "ps",
    "xray_burn_width": "ps",
    "image": "",
}
HISTORY_UNITS: dict[str, str] = {
    "time": "ns",
    "radius": "µm",
    "shell_radius": "µm",
    "temperature": "keV",
    "pressure": "Gbar",
    "fusion_power": "TW",
    "kinetic_energy": "kJ",
    "internal_energy": "kJ",
    "alpha_energy": "kJ",
    "radiated_energy": "kJ",
}
FUEL_POSITION, ABLATOR_POSITION = 1.25, 1.7  # mean radii of the cold layers, over the piston's
MOST_RUNS = 500_000  # their images take 7.2 GB
_CHUNK = 2048


def simulate(inputs: Mapping[str, ArrayLike], *, image: bool = True) -> dict[str, np.ndarray]:
    """Ten scalars (N,) and "image" (N, 60, 60), in `UNITS`. Plain numbers give outputs without the N."""
    return run(inputs, partial(diagnose, image=image))


def run(
    inputs: Mapping[str, ArrayLike], model: Callable[[dynamics.Capsule], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Check the inputs, launch the capsules and hand them to `model`, in chunks that stay in cache."""
    columns, batched = checked_runs(inputs, LIMITS, UNITS, MOST_RUNS)
    count = len(columns["scale"])
    outputs: dict[str, np.ndarray] = {}
    for start in range(0, max(count, 1), _CHUNK):
        rows = slice(start, start + _CHUNK)
        capsule = dynamics.launch({name: values[rows] for name, values in columns.items()})
        for name, values in model(capsule).items():
            if name not in outputs:
                outputs[name] = np.empty((count, *values.shape[1:]), dtype=values.dtype)
            outputs[name][rows] = values
    return outputs if batched else _first(outputs)


def diagnose(
    capsule: dynamics.Capsule, *, image: bool = True, steps: int = dynamics.STEPS
) -> dict[str, np.ndarray]:
    """Implode capsules and read the diagnostics. Times and widths are moments, so no time grid shows."""
    state = dynamics.integrate(capsule, steps)
    spot = dynamics.HotSpot(capsule, state)
    neutrons = _Signal(spot.reactions, spot.pace)
    xray_power = capsule.radiation * spot.emission_measure * plasma.average("xrays", spot.centre)
    piston_area = 4 * np.pi * state.radius**2
    transmission = np.exp(-capsule.shadow / (ABLATOR_POSITION**2 * piston_area))
    xrays = _Signal(transmission * xray_power, spot.pace)
    shell_areal_density = (capsule.fuel_mass - state.hot_mass) / (FUEL_POSITION**2 * piston_area)
    drift = np.hypot(capsule.modes[0], dynamics.SIDEWAYS_P1) * (state.velocity + capsule.speed)
    outputs = {
        "neutron_bang_time": 1e9 * neutrons.mean(state.time),
        "xray_bang_time": 1e9 * xrays.mean(state.time),
        "downscattered_ratio": 5 * neutrons.mean(spot.areal_density + shell_areal_density),
        "ion_temperature": neutrons.mean(spot.temperature),
        "hot_spot_radius": 1e4 * xrays.mean(spot.radius),
        "hot_spot_velocity": 1e-5 * neutrons.mean(drift * spot.radius / state.radius),
        "xray_emission": 1e-7 * xrays.total / (4 * np.pi),
        "neutron_yield": neutrons.total,
        "neutron_burn_width": 1e12 * neutrons.width(state.time),
        "xray_burn_width": 1e12 * xrays.width(state.time),
    }
    if image:
        modes = capsule.modes * xrays.mean(spot.distortion)
        outputs["image"] = camera.project(outputs["hot_spot_radius"], xrays.mean(spot.centre), modes)
    return outputs


class _Signal:
    """A rate (times, N) that rises from and falls to nothing, as a weight over time."""

    def __init__(self, rate: np.ndarray, pace: np.ndarray) -> None:
        amounts = rate * pace * dynamics.SPAN / (len(rate) - 1)
        amounts[[0, -1]] /= 2
        self.total = amounts.sum(axis=0)
        self.weights = amounts / self.total

    def mean(self, values: np.ndarray) -> np.ndarray:
        return (self.weights * values).sum(axis=0)

    def width(self, time: np.ndarray) -> np.ndarray:
        """The full width at half maximum of the Gaussian with the same variance."""
        return camera.FWHM * np.sqrt(self.mean((time - self.mean(time)) ** 2))


def history(inputs: Mapping[str, ArrayLike], steps: int = 200) -> dict[str, np.ndarray]:
    """Traces (N, steps + 1) through stagnation, in `HISTORY_UNITS`. Plain numbers give one trace each.

    Times are uneven and differ between runs. "radius" and "temperature" (burn-weighted) are the hot spot's.
    Alpha and radiated energies are running totals: kinetic + internal + radiated - alpha is constant.
    """
    columns, batched = checked_runs(inputs, LIMITS, UNITS, MOST_RUNS)
    most = 10_000_000 // max(len(columns["scale"]), 100)
    if not isinstance(steps, Integral) or not dynamics.STEPS <= steps <= most:
        raise InputError(f"steps is {steps!r}; use {dynamics.STEPS} to {most:,}, or fewer runs for more.")
    capsule = dynamics.launch(columns)
    state = dynamics.integrate(capsule, steps)
    spot = dynamics.HotSpot(capsule, state)
    mean_square_speed = capsule.coupling * state.velocity**2 + (1 - capsule.coupling) * capsule.speed**2
    traces = {
        "time": 1e9 * state.time,
        "radius": 1e4 * spot.radius,
        "shell_radius": 1e4 * state.radius,
        "temperature": spot.temperature,
        "pressure": 1e-15 * spot.pressure,
        "fusion_power": 1e-19 * plasma.FUSION_ENERGY * spot.reactions,
        "kinetic_energy": 1e-10 * capsule.shell_mass * mean_square_speed / 2,
        "internal_energy": 1e-10 * spot.internal_energy,
        "alpha_energy": 1e-10 * state.alpha_energy,
        "radiated_energy": 1e-10 * state.radiated_energy,
    }
    traces = {name: values.T for name, values in traces.items()}
    return traces if batched else _first(traces)


def performance(inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Burn-averaged "temperature" (keV) and "pressure" (Gbar), and "fusion_energy" (kJ)."""
    traces = history(inputs, dynamics.STEPS)
    power, time = traces["fusion_power"], traces["time"]
    energy = np.trapezoid(power, time)
    means = {name: np.trapezoid(power * traces[name], time) / energy for name in ("temperature", "pressure")}
    return {**means, "fusion_energy": np.asarray(energy)}


def simulations(count: int, seed: int = 0) -> Dataset:
    """`count` runs drawn uniformly and independently over `BOUNDS`."""
    inputs = draw(BOUNDS, count, np.random.default_rng(seed))
    return dataset(inputs, simulate(inputs), f"Synthetic: the reduced implosion model, seed {seed}.")


def draw(
    bounds: Mapping[str, tuple[float, float]], count: int, rng: np.random.Generator, most: int = MOST_RUNS
) -> dict[str, np.ndarray]:
    """Uniform inputs. A larger `count` adds runs and leaves the first ones as they were."""
    if not isinstance(count, Integral) or not 1 <= count <= most:
        raise InputError(f"count is {count!r}; give a whole number from 1 to {most:,}.")
    low, high = np.array(list(bounds.values())).T
    return dict(zip(bounds, rng.uniform(low, high, (count, len(bounds))).T.copy()))


def dataset(inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray], note: str) -> Dataset:
    """Runs of this model with their units and the image's axes in µm."""
    axes = [camera.AXIS.copy(), camera.AXIS.copy()]
    units = {**UNITS, "image axes": "µm"}
    return Dataset(inputs, outputs, units=units, axes={"image": axes}, synthetic=True, notes=[note])


def _first(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values[0] for name, values in batch.items()}
