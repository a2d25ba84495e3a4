"""Rehearsals of inference on our own simulators, where the truth is known. All is synthetic."""

import numpy as np

from icflib.analysis.inference import infer
from icflib.analysis.measurement import Measured
from icflib.model.base import Model
from icflib.model.space import Space
from icflib.physics import xrts
from icflib.runtime import progress

BLUR, SHIFT = 12.0, 4.0  # eV: the spectrometer's FWHM, and the limit of its calibration error


def spectrum(emulator: Model, seed: int) -> tuple[Measured, dict[str, float]]:
    """A measurement of beryllium at a random point of the emulator's range, and the truth behind it.

    It comes from the simulator, on a grid of its own, with more blur, a gain, a background and a shift.
    The noise is 0.3% to 3% of the peak. `emulator` has learned `xrts.simulate` with its default setup.
    """
    rng, space = np.random.default_rng([seed, 1]), Space.of(emulator)
    truth = {name: float(values[0]) for name, values in space.at(space.draw(1, rng)).items()}
    at, shift, gain = np.linspace(4450, 4860, 120), rng.uniform(-SHIFT, SHIFT), 10 ** rng.uniform(3, 5)
    setup = xrts.Setup(energy=at - shift, instrument=np.hypot(np.asarray(xrts.DEFAULT.instrument), BLUR))
    clean = gain * xrts.simulate(truth, setup)["spectrum"]
    background, noise = clean.max() * rng.uniform(0, 0.1), clean.max() * 0.003 * 10 ** rng.random()
    values = clean + background + rng.normal(0, noise, len(at))
    nuisance = {"amplitude": gain, "background": background, "shift": shift, "noise": noise}
    measured = Measured(
        values, at=at, instrument=BLUR, amplitude=True, background=True, shift=(-SHIFT, SHIFT)
    )
    return measured, truth | {f"spectrum {kind}": value for kind, value in nuisance.items()}


def ranks(emulator: Model, seeds: range) -> dict[str, np.ndarray]:
    """For each seed's `spectrum`, the share of the posterior below the truth. It is even, if all is well."""
    found: dict[str, list[float]] = {name: [] for name in [*emulator.inputs, "converged"]}
    with progress(len(seeds), "Synthetic spectra") as meter:
        for seed in seeds:
            measured, truth = spectrum(emulator, seed)
            posterior = infer(emulator, {"spectrum": measured}, seed=seed, strict=False)
            for name in emulator.inputs:
                found[name].append(float(np.mean(posterior.samples[name] < truth[name])))
            found["converged"].append(posterior.chain.converged)
            meter.update()
    return {name: np.array(values) for name, values in found.items()}
