"""A laser pulse and an ablator drive the reduced implosion model. All is synthetic. See docs/design.md.

The pulse heats a hohlraum, whose X-rays ablate the capsule. Its foot sets the fuel's adiabat, and its peak
the shell's speed. From deceleration on, the implosion is that of `icflib.physics.implosion`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from icflib.data.dataset import Dataset, numbers
from icflib.errors import InputError
from icflib.physics import implosion
from icflib.physics.implosion import dynamics

TIME = np.linspace(0, 10, 101)  # ns


class Ablator(NamedTuple):
    """A material, relative to high-density carbon. The numbers are made up, and only their trends real."""

    rate: float  # of mass ablation
    exhaust: float  # speed
    transit: float  # time of the first shock
    radiation: float  # of the hot spot, from the ablator that gets into it


ABLATORS = {
    "HDC": Ablator(1.0, 1.0, 1.0, 1.0),
    "Be": Ablator(1.03, 0.98, 1.08, 0.92),
    "CH": Ablator(0.97, 0.96, 1.16, 0.9),
}
# The simulated pulses' power in the foot and peak (TW), the peak's tilt, and its start and end (ns).
SHAPES = {"foot": (35, 75), "peak": (380, 470), "tilt": (-0.1, 0.1), "rise": (3.0, 4.0), "end": (7.6, 8.6)}
TARGETS = {"ablator_mass": (3.5, 4.1), "asymmetry_p2": (-0.4, 0.4)}
UNITS = {
    "pulse": "TW",
    "pulse axes": "ns",
    "ablator_mass": "mg",
    "ion_temperature": "keV",
    "downscattered_ratio": "percent",
    "neutron_bang_time": "ns",
    "velocity": "km/s",
}
# Standard deviations of the measurements, over their values.
NOISE = {
    "neutron_yield": 0.03,
    "ion_temperature": 0.01,
    "downscattered_ratio": 0.02,
    "neutron_bang_time": 0.003,
    "velocity": 0.01,
    "aspect_ratio": 0.02,
}
# How a delivered shot differs from the one asked for, in the form that `probability` takes.
SCATTER: dict[str, Any] = {
    "pulse": {"gain": 0.01, "delay": 0.03, "ripple": 0.02, "length": 1.0},
    "ablator_mass": 0.02,
    "asymmetry_p2": 0.05,
}
MOST_RUNS = 20_000


def shape(foot: Any, peak: Any, tilt: Any, rise: Any, end: Any) -> np.ndarray:
    """Pulses `(N, times)` in TW: a foot, a rise to a tilted peak, and a fall. See `SHAPES`."""
    foot, peak, tilt, rise, end = (np.reshape(x, (-1, 1)) for x in (foot, peak, tilt, rise, end))
    top = peak * (1 + tilt * np.tanh((TIME - 6) / 1.5))
    power = foot + (top - foot) * expit((TIME - rise) / 0.25)
    return power * np.tanh((TIME / 0.3) ** 2) * expit((end - TIME) / 0.15)


def requests(count: int, seed: int = 0) -> dict[str, np.ndarray]:
    """`count` random inputs, even over `SHAPES`, `TARGETS` and `ABLATORS`."""
    ranges = {**SHAPES, **TARGETS, "ablator": (0, len(ABLATORS))}
    drawn = implosion.draw(ranges, count, np.random.default_rng(seed), MOST_RUNS)
    return {
        "pulse": shape(*(drawn[name] for name in SHAPES)),
        "ablator": np.array(list(ABLATORS))[drawn["ablator"].astype(int)],
        **{name: drawn[name] for name in TARGETS},
    }


def simulate(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The scalars in `NOISE`, from "pulse" on `TIME`, "ablator" and the numbers in `TARGETS`."""
    return _run(inputs, real=False)


def response(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """What a shot really does with the inputs as delivered, free of measurement noise.

    The simulations miss three things: light that is scattered out of the hohlraum at high power, an
    offset in the asymmetry, and ablator that mixes into the hot spot when the shell is thin.
    """
    return _run(inputs, real=True)


def simulations(count: int, seed: int = 0) -> Dataset:
    """`count` runs at `requests`."""
    inputs = requests(count, seed)
    return _dataset(inputs, simulate(inputs), f"Synthetic: the pulse-driven implosion, seed {seed}.")


def fire(inputs: Mapping[str, Any], seed: int = 0) -> Dataset:
    """Shots at these inputs as delivered: the `response`, measured with `NOISE`."""
    truth, rng = response(inputs), np.random.default_rng([seed, 1])
    steps = rng.normal(size=(np.size(truth["velocity"]), len(NOISE))).T
    outputs = {name: truth[name] * np.exp(NOISE[name] * step) for name, step in zip(NOISE, steps)}
    shots = _dataset(_checked(inputs), outputs, f"Synthetic: pulse-driven shots, seed {seed}.")
    return replace(shots, errors={name: NOISE[name] * outputs[name] for name in NOISE})


def _dataset(inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray], note: str) -> Dataset:
    axes: dict[str, Sequence[Any]] = {"pulse": [TIME.copy()]}
    return Dataset(inputs, outputs, units=dict(UNITS), axes=axes, synthetic=True, notes=[note])


def _run(inputs: Mapping[str, Any], real: bool) -> dict[str, np.ndarray]:
    given = _checked(inputs)
    if real:
        given["pulse"] = given["pulse"] * (1 - 0.04 * (given["pulse"] / 450) ** 2)
        given["asymmetry_p2"] = given["asymmetry_p2"] + 0.1
    capsule, adiabat = _launch(given)
    aspect_ratio = 30 * (capsule.speed / 400e5) ** 2 * (3 / adiabat) ** 0.6  # in flight (Lindl)
    if real:
        mix = expit((aspect_ratio - 42) / 3)
        capsule = replace(capsule, radiation=capsule.radiation + 0.8 * mix)
    found = implosion.diagnose(capsule, image=False)
    found |= {"velocity": 1e-5 * capsule.speed, "aspect_ratio": aspect_ratio}
    return {name: found[name] if np.ndim(inputs["pulse"]) == 2 else found[name].squeeze() for name in NOISE}


def _launch(given: Mapping[str, np.ndarray]) -> tuple[dynamics.Capsule, np.ndarray]:
    """Follow the first shock and the rocket (Lindl, Phys. Plasmas 2, 3933 (1995)). Also give the adiabat."""
    material = Ablator(*np.array([ABLATORS[name] for name in given["ablator"]]).T)
    step, ablator = TIME[1] - TIME[0], 1e-3 * given["ablator_mass"]  # ns, g
    flux, depth, foot, weights, idle, speed, path, hard = np.zeros((8, len(ablator)))
    for power in given["pulse"].T:
        flux += (power / 450 - flux) * (1 - np.exp(-step / 0.2))  # the wall lags; 1 is 300 eV
        pressure = flux**0.875  # as the temperature to the power 3.5
        depth += step * np.sqrt(pressure) / (1.15 * material.transit)  # of the shock; 1 at the ice's inside
        inside = expit((1 - depth) / 0.08)
        foot, weights = foot + inside * pressure**2, weights + inside * pressure
        idle += step * (1 - inside) * expit((0.5 - flux) / 0.08) * expit((1e7 - speed) / 2e6)
        rate = 1.0e-3 * material.rate * flux**0.75 * np.exp(-((path / 0.075) ** 2))  # g/ns; the area shrinks
        left = ablator * np.exp(-step * rate / np.hypot(ablator, 4e-4))
        exhaust = 1.85e7 * material.exhaust * flux**0.125
        speed += exhaust * np.log((dynamics.FUEL_MASS + ablator) / (dynamics.FUEL_MASS + left))
        ablator, path, hard = left, path + 1e-9 * step * speed, hard + step * flux**3
    # A rise that comes early strengthens the first shock. One that comes late finds the fuel expanded.
    adiabat = 1.2 + 4.5 * foot / weights + 1.2 * idle**2
    nominal = {name: np.full(len(speed), np.mean(ends)) for name, ends in implosion.BOUNDS.items()}
    own = {
        "scale": np.full(len(speed), 1.12),
        "adiabat": adiabat,
        "preheat": 6 * hard,
        "asymmetry_p2": given["asymmetry_p2"],
    }
    pushing = 0.075 * np.tanh(ablator / dynamics.ABLATOR_MASS / 0.06)  # the rest has spread out behind
    capsule = dynamics.launch({**nominal, **own, "ablator_remaining": pushing})
    time = 1e-9 * TIME[-1] + (0.1 - path) / speed
    return replace(capsule, time=time, speed=speed, radiation=capsule.radiation * material.radiation), adiabat


def _checked(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The inputs, broadcast to one number of runs."""
    names = ["pulse", "ablator", *TARGETS]
    if set(inputs) != set(names):
        raise InputError(f"The pulse-driven implosion takes exactly {names}; got {list(inputs)}.")
    power = np.atleast_2d(numbers("pulse", inputs["pulse"])).astype(float)
    if power.shape[1:] != TIME.shape:
        raise InputError(f"A pulse has {len(TIME)} values, from 0 to 10 ns; got the shape {power.shape}.")
    energy = np.trapezoid(power, TIME)
    if not (
        (power >= 0).all() and (power <= 700).all() and (energy >= 1000).all() and (energy <= 3500).all()
    ):
        raise InputError("A pulse must stay between 0 and 700 TW, and hold 1,000 to 3,500 kJ.")
    given = {"ablator": np.asarray(inputs["ablator"], str), **{n: numbers(n, inputs[n]) for n in TARGETS}}
    if unknown := sorted(set(given["ablator"].ravel().tolist()) - set(ABLATORS)):
        raise InputError(f"There is no ablator called {unknown[0]!r}; choose from {', '.join(ABLATORS)}.")
    for name, (low, high) in TARGETS.items():
        if not (abs(given[name] - (low + high) / 2) <= high - low).all():
            raise InputError(f"{name!r} is too far outside {low:g} to {high:g} {UNITS.get(name, '')}".strip())
    lengths = {len(power), *(values.size for values in given.values())}
    if len(lengths - {1}) > 1 or max(lengths) > MOST_RUNS:
        raise InputError(
            f"The inputs have {sorted(lengths)} runs; give one number of them, up to {MOST_RUNS:,}."
        )
    rows = {name: np.resize(values, max(lengths)) for name, values in given.items()}
    return {"pulse": np.resize(power, (max(lengths), len(TIME))), **rows}
