"""Does `model.posterior` hold the truth? Trials on synthetic shocks in a material that is known."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import icflib
from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.model.base import Model
from icflib.runtime import in_order

SHOCK_BOUNDS = {"particle_speed": (1.0, 6.0), "sound_speed": (4.5, 6.5), "slope": (1.1, 1.7)}
SHOCK_NOISE, SHOCK_BIAS = 0.01, 0.02  # over the value
# Whether the shots have a discrepancy, and whether the fit allows for one.
POSTERIOR_CASES = {
    "none, and none allowed": (False, False),
    "none, but one allowed": (False, True),
    "one, and allowed": (True, True),
    "one, but none allowed": (True, False),
}


def hugoniot(particle_speed: Any, sound_speed: Any, slope: Any) -> dict[str, Any]:
    """A shock speed that is linear in the particle speed [km/s], and the compression that follows."""
    shock_speed = sound_speed + slope * particle_speed
    return {"shock_speed": shock_speed, "compression": shock_speed / (shock_speed - particle_speed)}


class Hugoniot(Model):
    """The formula itself, so that no emulator's error enters."""

    def __init__(self) -> None:
        inputs = {name: np.linspace(*ends, 50) for name, ends in SHOCK_BOUNDS.items()}
        inputs = {name: np.random.default_rng(k).permutation(x) for k, (name, x) in enumerate(inputs.items())}
        self.scaling, self.device = Scaling.fit(Dataset(inputs, hugoniot(**inputs))), torch.device("cpu")

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        outputs = hugoniot(**self.scaling.physical_inputs(u))
        return {name: self.scaling.fields[name].scale(outputs[name]) for name in fields}


def shock_shots(seed: int, biased: bool = False, count: int = 6) -> tuple[Dataset, dict[str, float]]:
    """Shots of a random material, and its parameters. If `biased`, each output has a smooth random error."""
    rng = np.random.default_rng(seed)
    truth = {name: rng.uniform(*SHOCK_BOUNDS[name]) for name in ("sound_speed", "slope")}
    speeds, outputs = rng.uniform(*SHOCK_BOUNDS["particle_speed"], count), {}
    for name, y in hugoniot(speeds, **truth).items():
        bias = np.polyval(rng.normal(size=3) * [0.5, 0.7, 1], (speeds - 3.5) / 2.5)
        outputs[name] = y * (1 + biased * SHOCK_BIAS * bias + SHOCK_NOISE * rng.normal(size=count))
    errors = {name: SHOCK_NOISE * y for name, y in outputs.items()}
    return Dataset({"particle_speed": speeds}, outputs, errors, synthetic=True), truth


def _trial(base: Model, biased: bool, allowed: bool, seed: int) -> list[tuple[bool, float]]:
    shots, truth = shock_shots(seed, biased)
    posterior = icflib.adapt(base, shots, discrepancy=allowed, validate=False).posterior
    ends = {name: posterior.interval(name, 0.9) for name in truth}
    return [
        (low < truth[k] < high, (high - low) / np.ptp(SHOCK_BOUNDS[k])) for k, (low, high) in ends.items()
    ]


def posterior_coverage(seeds: Sequence[int], executor: Executor | None = None) -> dict[str, dict[str, float]]:
    """By case: how often the 90% intervals held, and their mean width as a share of the simulated range."""
    base, found = Hugoniot(), {}
    for case, settings in POSTERIOR_CASES.items():
        rows = [row for _, row in in_order(partial(_trial, base, *settings), seeds, executor)]
        found[case] = dict(zip(["held", "width"], np.mean(rows, (0, 1)).tolist()))
    return found
