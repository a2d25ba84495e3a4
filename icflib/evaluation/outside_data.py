"""Outside tasks, and how they are split and scored. A task is a folder with `sims.npz` and `shots.npz`.

Their keys are `in/NAME` and `out/NAME`, and any `err/NAME` (one standard deviation), `axis` (of the signals)
and `group` (shots that are not independent share a number).
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from icflib.data.dataset import Dataset
from icflib.model.prediction import Prediction

MOST_TESTS = 150
LEVEL = 0.9


class Task(NamedTuple):
    sims: Dataset
    shots: Dataset
    groups: np.ndarray  # one for each shot

    def split(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """`count` rows to train on, and rows to test on that share no group with them."""
        train, rest = np.split(np.random.default_rng(seed).permutation(len(self.shots)), [count])
        return train, np.sort(rest[~np.isin(self.groups[rest], self.groups[train])][:MOST_TESTS])

    def error(self, guess: Mapping[str, np.ndarray], test: np.ndarray) -> float:
        """Each output's mean squared error over its variance in all the shots, averaged over the outputs."""
        each = [np.mean((guess[k] - y[test]) ** 2) / y.var(0).mean() for k, y in self.shots.outputs.items()]
        return float(np.mean(each))

    def scores(self, prediction: Prediction, test: np.ndarray) -> dict[str, float]:
        """The error, the share of measurements inside the 90% interval, and that interval's score.

        The score (Gneiting and Raftery, 2007) is the width plus 20 times any miss, in standard deviations of
        the shots. It is least, on average, for the true interval, so widening alone cannot lower it.
        """
        shares, scores = [], []
        for name, y in self.shots.outputs.items():
            low, high = prediction.interval(name, LEVEL)
            miss = np.maximum(np.maximum(low - y[test], y[test] - high), 0)
            shares.append(np.mean(miss == 0))
            scores.append(np.mean(high - low + 2 / (1 - LEVEL) * miss) / y.var(0).mean() ** 0.5)
        error = self.error(prediction.mean, test)
        return {"error": error, "held": float(np.mean(shares)), "interval score": float(np.mean(scores))}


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
