"""Rehearsals of inference and design on our own simulators, where the truth is known. All is synthetic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from icflib.analysis.box import Box, Range
from icflib.analysis.design import best_shot, informative_shots
from icflib.analysis.inference import infer
from icflib.analysis.measurement import Measured
from icflib.data.dataset import Dataset
from icflib.model.base import Model
from icflib.model.metrics import mse
from icflib.physics import gaps, xrts
from icflib.runtime import progress

BLUR, SHIFT = 12.0, 4.0  # eV: the spectrometer's FWHM, and the limit of its calibration error
FIRST, MORE = 5, 4  # shots that a campaign starts with, and that it chooses


def spectrum(emulator: Model, seed: int) -> tuple[Measured, dict[str, float]]:
    """A measurement of beryllium at a random point of the emulator's range, and the truth behind it.

    It comes from the simulator, on a grid of its own, with more blur, a gain, a background and a shift.
    The noise is 0.3% to 3% of the peak. `emulator` has learned `xrts.simulate` with its default setup.
    """
    rng, box = np.random.default_rng([seed, 1]), Box.of(emulator)
    truth = {name: float(values[0]) for name, values in box.at(box.draw(1, rng)).items()}
    at, shift, gain = np.linspace(4450, 4860, 120), rng.uniform(-SHIFT, SHIFT), 10 ** rng.uniform(3, 5)
    setup = xrts.Setup(energy=at - shift, instrument=np.hypot(xrts.DEFAULT.instrument, BLUR))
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


def campaign(adapt: Callable[[Dataset], Model], gap: str, seed: int) -> dict[str, dict[str, float]]:
    """Add `MORE` implosions to the same `FIRST`, chosen at random or by design. Only scalars are measured.

    "yield" is the greatest noise-free neutron yield among the added shots, which `best_shot` picks one at
    a time. "error" is the final model's mean scalar MSE over 500 noise-free shots; `informative_shots` picks
    its shots as one batch.
    """
    seeds = np.random.SeedSequence(seed).generate_state(MORE + 3).tolist()
    first = scalars(gaps.experiments(gap, FIRST, seeds[0])[0])
    start, box = adapt(first), Box({n: Range(*ends) for n, ends in gaps.SHOT_BOUNDS.items()})
    points = box.at(box.draw(500, np.random.default_rng(seeds[1])))
    test = Dataset(points, gaps.response(gap, points, image=False))

    def fire(shots: Dataset, points: Mapping[str, Any]) -> Dataset:
        for row in zip(*points.values()):  # the k-th added shot has the same luck under every rule
            held = {name: (value, value) for name, value in zip(points, row)}
            shots = shots.joined(gaps.experiments(gap, 1, seeds[3 + len(shots) - FIRST], held)[0])
        return shots

    def error(model: Model) -> float:
        return float(np.mean(list(mse(model.predict(test, list(first.outputs)), test).values())))

    def greatest(shots: Dataset) -> float:
        return float(gaps.response(gap, shots[FIRST:].inputs, image=False)["neutron_yield"].max())

    random = fire(first, box.at(box.draw(MORE, np.random.default_rng(seeds[2]))))
    chosen = informative_shots(start, MORE, gaps.SHOT_BOUNDS, done=first, outputs=[*first.outputs], seed=seed)
    greedy = first
    for step in range(MORE):
        model = adapt(greedy) if step else start
        greedy = fire(greedy, best_shot(model, "neutron_yield", gaps.SHOT_BOUNDS, seed=seed))
    return {
        "yield": {"random": greatest(random), "designed": greatest(greedy)},
        "error": {"random": error(adapt(random)), "designed": error(adapt(fire(first, chosen)))},
    }


def gain(results: Sequence[Mapping[str, Mapping[str, float]]], score: str) -> dict[str, float]:
    """The geometric mean over campaigns of designed over random, with its paired 95% interval."""
    ratios = np.log([each[score]["designed"] / each[score]["random"] for each in results])
    n, mean = len(ratios), ratios.mean()
    half = stdtrit(n - 1, 0.975) * ratios.std(ddof=1) / n**0.5 if n > 1 else np.nan
    found = dict(zip(["ratio", "low", "high"], np.exp([mean, mean - half, mean + half]).tolist()))
    return found | {"wins": int(np.sum(ratios > 0 if score == "yield" else ratios < 0))}


def scalars(shots: Dataset) -> Dataset:
    """The shots without their signals and images."""
    outputs, errors = ({k: v for k, v in p.items() if v.ndim == 1} for p in (shots.outputs, shots.errors))
    return replace(shots, outputs=outputs, errors=errors, axes={}, names=None)
