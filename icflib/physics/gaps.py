"""Synthetic experiments that differ from the implosion simulations in known ways. See docs/implosion.md."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from icflib.data.dataset import Dataset, numbers
from icflib.errors import InputError
from icflib.physics import implosion
from icflib.physics.implosion import dynamics, plasma
from icflib.physics.implosion import image as camera

KINDS = ("parameter", "physics", "campaign", "none", "release", "detector", "timing", "batches")
MOST_SHOTS = 20_000

FIXED = {"scale": 1.02, "ablator_remaining": 0.045, "adiabat": 2.8, "dopant": 0.32}
# What the shots really got, less what was recorded.
SHIFT = {"asymmetry_p1": 0.2, "asymmetry_p2": 0.3, "asymmetry_p4": -0.2, "preheat": 8.0}
# Standard deviations of the unrecorded variation from shot to shot.
JITTER = {
    "drive_temperature": 1.0,
    "adiabat": 0.04,
    "asymmetry_p1": 0.025,
    "asymmetry_p2": 0.025,
    "preheat": 1.5,
}
BATCH = {"dopant": 0.08, "ablator_remaining": 0.004, "asymmetry_p2": 0.15}  # how the second batch differs
# Standard deviations of the measurements, over their values.
NOISE = {
    "neutron_bang_time": 0.003,
    "xray_bang_time": 0.002,
    "downscattered_ratio": 0.02,
    "ion_temperature": 0.01,
    "hot_spot_radius": 0.01,
    "hot_spot_velocity": 0.06,
    "xray_emission": 0.05,
    "neutron_yield": 0.03,
    "neutron_burn_width": 0.015,
    "xray_burn_width": 0.015,
}
PHOTONS, BACKGROUND = 60.0, 6.0  # mean counts a pixel, from the hot spot and from elsewhere


def _shot_bounds(name: str) -> tuple[float, float]:
    """A fixed value, or the part of the simulated range that stays inside it after the shift."""
    if name in FIXED:
        return FIXED[name], FIXED[name]
    (low, high), shift = implosion.BOUNDS[name], SHIFT.get(name, 0.0)
    return max(low, low - shift), min(high, high - shift)


SHOT_BOUNDS = {name: _shot_bounds(name) for name in implosion.BOUNDS}


def experiments(
    kind: str, count: int, seed: int = 0, bounds: Mapping[str, tuple[float, float]] | None = None
) -> tuple[Dataset, Dataset]:
    """`count` shots as measured, and what those same shots really did, free of measurement noise.

    "parameter" shifts asymmetry and preheat and has no noise. "physics" adds mix and noise. "campaign" has
    both and also varies from shot to shot; its truth includes that variation. "none" has only the noise.
    The rest have noise too, and no method was developed on them. "release" adds another mechanism, "detector"
    distorts the measurements, "timing" makes the adiabat oscillate with the drive, and in "batches" half the
    capsules, at random and unrecorded, come from another batch.
    Shots are uniform over `SHOT_BOUNDS`, except for inputs named in `bounds`; equal ends fix an input.
    One seed gives the same recorded inputs for every kind, and the same first shots for every count.
    """
    design, variation, noise = np.random.default_rng(seed).spawn(3)
    recorded = implosion.draw(_checked(bounds or {}), count, design, most=MOST_SHOTS)
    delivered = dict(recorded)
    if kind == "campaign":
        for (name, spread), steps in zip(JITTER.items(), variation.normal(size=(count, len(JITTER))).T):
            low, high = np.subtract(implosion.LIMITS[name], SHIFT.get(name, 0.0))
            margin = 1e-9 * (high - low)
            delivered[name] = np.clip(recorded[name] + spread * steps, low + margin, high - margin)
    if kind == "batches":
        second = variation.random(count) < 0.5
        for name, change in BATCH.items():
            delivered[name] = np.clip(recorded[name] + change * second, *implosion.LIMITS[name])
    truth = implosion.dataset(recorded, response(kind, delivered), f"Synthetic: {kind} gap, seed {seed}.")
    truth = replace(truth, names=[f"S{shot + 1:02d}" for shot in range(count)])
    measured = truth[np.arange(count)]  # a copy
    return (measured if kind == "parameter" else _measure(measured, noise)), truth


def response(kind: str, inputs: Mapping[str, ArrayLike], *, image: bool = True) -> dict[str, np.ndarray]:
    """The outputs at recorded `inputs` under a gap, with neither noise nor shot-to-shot variation."""
    if kind not in KINDS:
        raise InputError(f"There is no gap called {kind!r}; choose from {', '.join(KINDS)}.")
    if kind in ("parameter", "campaign"):
        inputs = {name: numbers(name, values) + SHIFT.get(name, 0.0) for name, values in inputs.items()}
    if kind == "timing":  # the shocks merge early or late, by turns, as the drive rises
        phase = 2 * np.pi * (numbers("drive_temperature", inputs["drive_temperature"]) - 285) / 12
        inputs = {**inputs, "adiabat": numbers("adiabat", inputs["adiabat"]) + 0.2 * np.sin(phase)}
    models = {
        "detector": _diagnose_with_poor_detectors,
        "physics": _diagnose_with_mix,
        "campaign": _diagnose_with_mix,
        "release": _diagnose_with_release,
    }
    return implosion.run(inputs, partial(models.get(kind, implosion.diagnose), image=image))


def _mix(capsule: dynamics.Capsule) -> np.ndarray:
    """How far short-wavelength Rayleigh-Taylor growth has broken through the shell, from 0 to 1.

    The e-foldings go as the shell's aspect ratio, v² / adiabat^(3/5), which low modes raise by thinning it.
    """
    thickness = capsule.cold_entropy / capsule.fuel_mass / dynamics.STAGNATED
    thickness = thickness / (3.3 * dynamics.FERMI_PRESSURE) ** 0.6  # 1 at adiabat 3.3
    aspect_ratio = (capsule.speed / 400e5) ** 2 / (thickness * capsule.coupling)
    amplitude = np.exp(15 * (aspect_ratio - 1.15))  # over the shell's thickness
    return amplitude**2 / (1 + amplitude**2)


def _diagnose_with_mix(capsule: dynamics.Capsule, image: bool) -> dict[str, np.ndarray]:
    """Mix sends a radiating jet of ablator into the hot spot, weakens the piston and stirs the fuel."""
    mix = _mix(capsule)
    jet = 1.6 * mix
    mixed = replace(capsule, radiation=capsule.radiation + jet, coupling=capsule.coupling * (1 - 0.15 * mix))
    outputs = implosion.diagnose(mixed, image=image)
    # Flow widens the neutron spectrum, and so raises the temperature that is inferred from it.
    flow_variance = mix * (0.4 * capsule.speed) ** 2
    outputs["ion_temperature"] += 2 * plasma.ION_MASS * flow_variance / plasma.KEV
    if image:
        share = (jet / mixed.radiation)[:, None, None]
        radius = outputs["hot_spot_radius"][:, None, None]
        heights = camera.AXIS[:, None]
        centroid = (outputs["image"] * heights).mean(axis=(1, 2), keepdims=True)
        z, x = (heights - centroid) / radius, camera.AXIS / radius
        glow = camera.normalised(np.exp(-0.5 * ((z / 0.3) ** 2 + ((x - 0.35) / 0.45) ** 2)))
        outputs["image"] = camera.normalised((1 - share) * outputs["image"] + share * glow)
    return outputs


def _diagnose_with_release(capsule: dynamics.Capsule, image: bool) -> dict[str, np.ndarray]:
    """A long pulse lets the ice release gas into the cavity, which cushions the shell.

    What is left of the ice is lumpy: lumps in the line of sight scatter neutrons and shade the image.
    """
    release = (capsule.time / 8.2e-9) ** 8 * (1 + 4 * (capsule.pressure / dynamics.START_PRESSURE - 1.09))
    lumps = 1 - np.exp(-((capsule.modes[1] / 0.3) ** 2) - (capsule.modes[2] / 0.3) ** 2)
    outputs = implosion.diagnose(
        replace(capsule, pressure=capsule.pressure * (1 + 0.25 * release)), image=image
    )
    outputs["downscattered_ratio"] *= 1 + 0.15 * lumps
    if image:
        band = np.exp(-0.5 * ((camera.AXIS[:, None] - 0.5 * camera.AXIS) / 12) ** 2)
        outputs["image"] = camera.normalised(outputs["image"] * np.exp(-1.2 * lumps[:, None, None] * band))
    return outputs


def _diagnose_with_poor_detectors(capsule: dynamics.Capsule, image: bool) -> dict[str, np.ndarray]:
    """The implosion is as simulated, but counters saturate, clocks are late, and the camera is askew."""
    from scipy import ndimage

    outputs = implosion.diagnose(capsule, image=image)
    outputs["neutron_yield"] /= 1 + outputs["neutron_yield"] / 3e16
    outputs["ion_temperature"] *= 1.05
    for name in ("neutron_bang_time", "xray_bang_time"):
        outputs[name] += 0.06
    for name, resolution in {"neutron_burn_width": 50, "xray_burn_width": 50, "hot_spot_radius": 12}.items():
        outputs[name] = np.hypot(outputs[name], resolution)
    if image:
        turned = ndimage.rotate(outputs["image"], 20, (1, 2), reshape=False, order=1)
        outputs["image"] = camera.normalised(ndimage.gaussian_filter(turned, 2, axes=(1, 2)) ** 0.8)
    return outputs


def _measure(shots: Dataset, rng: np.random.Generator) -> Dataset:
    """Add noise. Error bars come from the measured values, so they give nothing of the truth away."""
    scalar_rng, image_rng = rng.spawn(2)
    outputs, errors = {}, {}
    for (name, spread), steps in zip(NOISE.items(), scalar_rng.normal(size=(len(shots), len(NOISE))).T):
        outputs[name] = shots.outputs[name] * np.exp(spread * steps)
        errors[name] = spread * outputs[name]
    counts = image_rng.poisson(PHOTONS * shots.outputs["image"] + BACKGROUND).astype(np.float32)
    mean = counts.mean(axis=(1, 2), keepdims=True) - BACKGROUND
    outputs["image"] = (counts - BACKGROUND) / mean
    errors["image"] = np.sqrt(np.maximum(counts, BACKGROUND)) / mean
    return replace(shots, outputs=outputs, errors=errors)


def _checked(bounds: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    """`SHOT_BOUNDS` with the given ranges in place of its own."""
    for name, ends in bounds.items():
        if name not in implosion.BOUNDS:
            raise InputError(f"bounds names {name!r}; the inputs are {', '.join(implosion.BOUNDS)}.")
        low, high = implosion.BOUNDS[name]
        pair = numbers(name, ends)
        if pair.shape != (2,) or not low <= pair[0] <= pair[1] <= high:
            raise InputError(f"The bounds of {name!r} are {ends}; give (low, high) within {low} to {high}.")
    return {**SHOT_BOUNDS, **{name: (float(low), float(high)) for name, (low, high) in bounds.items()}}
