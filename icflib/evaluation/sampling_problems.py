"""The problems on which sampling methods are compared. Their data are synthetic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.model.space import Space

# Streams of random points, apart from each other and from those of any campaign.
TEST, VALIDATION, RANDOM, SOBOL = 101, 102, 103, 104
POOL_TEST = 2000


@dataclass
class SamplingProblem:
    """A vectorised simulator of one signal, "spectrum"."""

    space: Space
    simulate: Callable[[Mapping[str, Any]], dict[str, np.ndarray]]
    energy: np.ndarray
    units: dict[str, str]
    log_outputs: Sequence[str] = ()

    def runs(self, x: np.ndarray) -> Dataset:
        points = self.space.named(x)
        axes: dict[str, Any] = {"spectrum": [self.energy]}
        return Dataset(points, self.simulate(points), units=self.units, axes=axes, synthetic=True)

    def random(self, count: int, seed: int = 0, stream: int = RANDOM) -> Dataset:
        return self.runs(self.space.random(count, [stream, seed]))

    def sobol(self, count: int, seed: int = 0) -> Dataset:
        return self.runs(self.space.sobol(count, [SOBOL, seed]))


@dataclass
class Pool:
    """Finished runs of "spectrum" to choose among, in place of a simulator."""

    space: Space
    simulate: Dataset
    log_outputs: Sequence[str] = ()

    def random(self, count: int, seed: int = 0) -> Dataset:
        return self.simulate[np.random.default_rng([RANDOM, seed]).permutation(len(self.simulate))[:count]]


def over_peak(spectra: np.ndarray) -> np.ndarray:
    return spectra / spectra.max(axis=-1, keepdims=True)


def scattering() -> SamplingProblem:
    """X-ray Thomson scattering from beryllium, each spectrum divided by its own peak."""
    from icflib.physics import xrts

    def simulate(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {"spectrum": over_peak(xrts.simulate(inputs)["spectrum"])}

    return SamplingProblem(
        Space(xrts.BOUNDS, xrts.LOG), simulate, xrts.ENERGY, {**xrts.UNITS, "spectrum": "peak"}
    )


def emission() -> SamplingProblem:
    """Germanium emission from an implosion, learned in the logarithm so that weak lines count."""
    from icflib.physics import xes

    return SamplingProblem(
        Space(xes.BOUNDS, xes.LOG), xes.simulate, xes.ENERGY, dict(xes.UNITS), ["spectrum"]
    )


def beryllium_pool(path: str | Path) -> tuple[Pool, Dataset]:
    """JaXRTS spectra over their peaks: a pool, and the last 2,000 rows for testing.

    The file holds `inputs` (temperature, ionisation, density) and `spectra`; see docs/sampling.md.
    """
    space = scattering().space
    with files.opened(path) as file:
        if not {"inputs", "spectra"} <= file.keys() or len(file["inputs"]) <= POOL_TEST:
            raise InputError(f"{path} needs the arrays `inputs` and `spectra`, of over {POOL_TEST:,} rows.")
        x, spectra = (file[name][...].astype(float) for name in ("inputs", "spectra"))
    data = Dataset(space.named(x), {"spectrum": over_peak(spectra)}, synthetic=True)
    return Pool(space, data[:-POOL_TEST]), data[-POOL_TEST:]
