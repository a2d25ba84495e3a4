"""From a campaign's runs so far to its next points: a Sobol start, then the acquisition rule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.emulator.targets import TrainingSet
from icflib.model.space import SAME, Space
from icflib.sampling import acquisition
from icflib.sampling.store import DONE, FAILED, PENDING, Ledger

CANDIDATES = 6144
REFERENCE = 4096  # evenly spread points, over which errors are averaged


def starting_runs(space: Space) -> int:
    """How many results the campaign wants before it lets them steer."""
    return 8 + 4 * len(space)


@dataclass
class Proposal:
    """One look at a campaign. All that it draws follows from the seed and the number of runs."""

    space: Space
    ledger: Ledger
    device: torch.device

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng([self.ledger.seed, 1, len(self.ledger.status)])

    def unit(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy(self.space.to_unit(x)).to(self.device)

    def at(self, *statuses: str) -> Tensor:
        return self.unit(self.ledger.inputs[self.ledger.rows(*statuses)])

    def chance(self, u: Tensor) -> Tensor:
        return acquisition.chance_of_success(self.at(DONE), self.at(FAILED), u, self.rng)

    def reference(self) -> Tensor:
        """Evenly spread points of the allowed region, less any part of it in which runs fail."""
        u = self.unit(self.space.sobol(REFERENCE, [self.ledger.seed, 2]))
        works = self.chance(u) > 0.5
        return u[works] if works.sum() > 1 else u

    def points(self, count: int, data: Dataset, among: np.ndarray | None) -> np.ndarray:
        """Up to `count` new points in physical units. `data` holds the finished runs."""
        pool = None if among is None else self._new(among)
        if pool is not None and len(pool) <= count:
            return pool
        if len(data) < starting_runs(self.space):
            return self._start(count, pool)
        x = self._candidates() if pool is None else self.rng.permutation(pool)[:CANDIDATES]
        u, reference = self.unit(x), self.reference() if pool is None else self.unit(x)
        chances = self.chance(torch.cat([u, reference])).split([len(u), len(reference)])
        parts = acquisition.survey(
            TrainingSet.of(self.space, data, self.ledger.log_outputs, self.device), self.rng
        )
        taken = self.at(PENDING, FAILED)
        return x[acquisition.choose(parts, u, reference, chances, taken, min(count, len(x)), self.rng)]

    def _new(self, x: np.ndarray) -> np.ndarray:
        """The allowed rows of `x` that are not yet in the campaign, each once and in order."""
        from scipy.spatial import KDTree

        x = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]
        tree = KDTree(self.space.to_unit(self.ledger.inputs))
        distance, _ = tree.query(self.space.to_unit(x), p=np.inf, distance_upper_bound=SAME)
        x = x[np.isinf(distance)]
        return x[self.space.allows(x)]

    def _start(self, count: int, pool: np.ndarray | None) -> np.ndarray:
        """The next points of a Sobol sequence, or the pool's nearest to them. Likely failures come last."""
        x = self._new(self.space.sobol(len(self.ledger.status) + 8 * count, [self.ledger.seed, 0]))
        x = x[np.argsort((self.chance(self.unit(x)) < 0.5).cpu().numpy(), kind="stable")]
        if pool is None:
            return x[:count]
        free, chosen = self.space.to_unit(pool), []
        for point in self.space.to_unit(x[:count]):
            chosen.append(np.square(free - point).sum(1).argmin())
            free[chosen[-1]] = np.inf
        return pool[chosen]

    def _candidates(self) -> np.ndarray:
        """A third spread evenly, a third drawn towards the faces, and a third close to finished runs."""
        even = self.space.to_unit(self.space.sobol(CANDIDATES // 3, self.rng))
        outer = (1 - np.cos(np.pi * self.rng.random(even.shape))) / 2
        runs = self.rng.choice(self.at(DONE).cpu().numpy(), len(even))
        near = runs + self.rng.normal(size=runs.shape) * 10 ** self.rng.uniform(-2, -0.7, (len(runs), 1))
        reflected = 1 - abs(1 - abs(near))
        return self._new(self.space.from_unit(np.concatenate([even, outer, reflected])))
