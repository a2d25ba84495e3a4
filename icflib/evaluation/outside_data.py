"""Outside tasks: folders that hold `sims.npz` and `shots.npz`.

Their keys are `in/NAME` and `out/NAME`, and any `err/NAME` (one standard deviation), `axis` (of the signals)
and `group` (shots that are not independent share a number).
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from icflib.data.dataset import Dataset


class Task(NamedTuple):
    sims: Dataset
    shots: Dataset
    groups: np.ndarray  # one for each shot


def task_names(tasks: Path) -> list[str]:
    return sorted(path.parent.name for path in tasks.glob("*/sims.npz"))


def load_task(folder: Path) -> Task:
    sims, shots = (_arrays(folder / f"{part}.npz") for part in ("sims", "shots"))
    measured = _dataset(shots)
    return Task(_dataset(sims), measured, shots.get("group", np.arange(len(measured))))


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return dict(file)


def _dataset(arrays: dict[str, np.ndarray]) -> Dataset:
    inputs, outputs, errors = (
        {key.removeprefix(side): x.astype(float) for key, x in arrays.items() if key.startswith(side)}
        for side in ("in/", "out/", "err/")
    )
    signals = [name for name, x in (inputs | outputs).items() if x.ndim == 2 and "axis" in arrays]
    return Dataset(inputs, outputs, errors, axes={name: [arrays["axis"]] for name in signals})
