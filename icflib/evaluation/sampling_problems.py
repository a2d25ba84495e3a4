"""The problems on which sampling methods are compared. Their data are synthetic."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.model.space import Space
from icflib.runtime import in_order

# Streams of random points, apart from each other and from those of any campaign.
TEST, VALIDATION, RANDOM, SOBOL = 101, 102, 103, 104
POOL_TEST = 2000
ELECTRON, GERMANIUM_K_EDGE = 510_999.0, 11_103.0  # eV


@dataclass
class SamplingProblem:
    """A vectorised simulator of one signal, "spectrum", whose features are named in `lines` (eV)."""

    space: Space
    simulate: Callable[[Mapping[str, Any]], dict[str, np.ndarray]]
    energy: np.ndarray
    units: dict[str, str]
    lines: dict[str, float]
    log_outputs: Sequence[str] = ()

    def runs(self, x: np.ndarray, executor: Executor | None = None) -> Dataset:
        parts = map(self.space.named, np.array_split(x, 1 + len(x) // 200))
        spectra = [outputs["spectrum"] for _, outputs in in_order(self.simulate, parts, executor)]
        axes: dict[str, Any] = {"spectrum": [self.energy]}
        outputs = {"spectrum": np.concatenate(spectra)}
        return Dataset(self.space.named(x), outputs, units=self.units, axes=axes, synthetic=True)

    def random(
        self, count: int, seed: int = 0, stream: int = RANDOM, executor: Executor | None = None
    ) -> Dataset:
        return self.runs(self.space.random(count, [stream, seed]), executor)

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

    recoil = xrts.PROBE / (1 + xrts.PROBE / ELECTRON)  # Compton's formula at 90°
    lines = {"Compton shift": recoil, "elastic line": xrts.PROBE}
    units = {**xrts.UNITS, "spectrum": "peak"}
    return SamplingProblem(Space(xrts.BOUNDS, xrts.LOG), simulate, xrts.ENERGY, units, lines)


def emission() -> SamplingProblem:
    """Germanium emission from an implosion, learned in the logarithm so that weak lines count."""
    from icflib.physics import xes
    from icflib.physics.xes.lines import NEUTRAL_K_ALPHA, RESONANCE

    lines = {group.name.replace("-alpha", "-α").replace("-beta", "-β"): group.centre for group in RESONANCE}
    lines |= {"cold K-α": NEUTRAL_K_ALPHA, "cold K edge": GERMANIUM_K_EDGE}
    space = Space(xes.BOUNDS, xes.LOG)
    return SamplingProblem(space, xes.simulate, xes.ENERGY, dict(xes.UNITS), lines, ["spectrum"])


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
