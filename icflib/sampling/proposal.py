"""From a campaign's runs so far to its next points: a Sobol start, then the acquisition rule."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.placeholders import without_placeholders
from icflib.data.scaling import Scaling
from icflib.emulator.emulator import Emulator
from icflib.emulator.fitting import fit_emulator
from icflib.emulator.targets import TrainingSet
from icflib.errors import InputError
from icflib.model.space import SAME, Space
from icflib.runtime import device_for, one_thread
from icflib.sampling import acquisition
from icflib.sampling.aim import Aim
from icflib.sampling.ledger import DONE, FAILED, MISSHAPEN, PENDING, Ledger
from icflib.sampling.training import campaign_scaling, floored, unvaried

CANDIDATES = 6144
REFERENCE = 4096  # evenly spread points, over which errors are averaged
SPACING = 2e-3  # of each range: the least between new points, so that rounding makes no twins of them
AIMING_EFFORT = 0.25  # of the emulator that only shows where the shots lie

Rule = Callable[[dict[str, np.ndarray], int], object]  # from candidates and a count to indices


def starting_runs(space: Space) -> int:
    """How many results the campaign wants before it lets them steer. A further label counts as an input."""
    return 8 + 4 * (len(space) + sum(len(space.bounds[name]) - 2 for name in space.encodings))


@dataclass
class Proposal:
    """One look at a campaign. All that it draws follows from the seed and the number of runs."""

    space: Space
    ledger: Ledger
    device: torch.device

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng([self.ledger.seed, 1, len(self.ledger.status)])
        self.where = device_for(len(self.ledger.status) ** 3, self.device)

    @cached_property
    def data(self) -> Dataset:
        """The finished runs, with NaN for any placeholders."""
        return without_placeholders(self.ledger.data())

    @cached_property
    def _complete(self) -> np.ndarray:
        """Which of `data` have no placeholder. The others count as failures."""
        missing = [np.isnan(y).reshape(len(y), -1).any(1) for y in self.data.outputs.values()]
        return ~np.any(missing, axis=0)

    @cached_property
    def _learned(self) -> Dataset:
        return floored(self.data, self.ledger.log_outputs)

    @cached_property
    def scaling(self) -> Scaling:
        return campaign_scaling(self.space, self._learned, self.ledger.log_outputs)

    def scaled(self, x: np.ndarray) -> Tensor:
        return self.scaling.scale_inputs(self.scaling.input_matrix(self.space.named(x))).to(self.where)

    def _at(self, *states: str) -> Tensor:
        return self.scaled(self.ledger.inputs[self.ledger.rows(*states)])

    @cached_property
    def _failures(self) -> tuple[Tensor, acquisition.FailureModel]:
        """Where runs failed, and the model of that."""
        u = self.scaled(self.space.matrix(self.data))
        complete = torch.from_numpy(self._complete)
        failed = torch.cat([self._at(FAILED, MISSHAPEN), u[~complete]])
        return failed, acquisition.FailureModel.fit(u[complete], failed, self.rng)

    def chance(self, u: Tensor) -> Tensor:
        return self._failures[1].chance(u)

    def reference(self) -> Tensor:
        """Evenly spread points of the allowed region, less any part of it in which runs fail."""
        u = self.scaled(self.space.sobol(REFERENCE, [self.ledger.seed, 2]))
        works = self.chance(u) > 0.5
        return u[works] if works.sum() > 1 else u

    @one_thread()
    def emulator(self, effort: float = 1.0) -> Emulator:
        return fit_emulator(
            self.scaling, self._learned, self.reference(), seed=self.rng, effort=effort, device=self.device
        )

    @one_thread()
    def points(self, count: int, among: np.ndarray | None, aim: Aim | None, rule: Rule | None) -> np.ndarray:
        """Up to `count` new points in physical units."""
        crowding = 0.1 / (len(self.ledger.status) + count)
        spacing = float(np.clip(crowding, SAME, SPACING)) if among is None else SAME
        pool = None if among is None else self._new(among, spacing)
        if pool is not None and len(pool) <= count:
            return pool
        start, done = starting_runs(self.space), len(self.ledger.rows(DONE))
        if done + min(len(self.ledger.rows(FAILED)), start // 4) < start or self._complete.sum() < 6:
            return self._start(count, pool, spacing)
        if rule or not (flat := unvaried(self.data)):
            return self._chosen(count, pool, spacing, aim, rule)
        # Nothing says where an output that has never varied will start to, so every other run looks evenly.
        even = count if len(flat) == len(self.data.outputs) else (count + len(self.ledger.ids) % 2) // 2
        x, self.ledger = self._start(even, pool, spacing), self.ledger.copy()
        self.ledger.add(x)
        pool = None if pool is None else self._new(pool, spacing)
        return (
            np.concatenate([x, self._chosen(count - even, pool, spacing, aim, None)]) if count > even else x
        )

    def _chosen(
        self, count: int, pool: np.ndarray | None, spacing: float, aim: Aim | None, rule: Rule | None
    ) -> np.ndarray:
        reference, weight = self._aimed(aim) if aim else (None, None)
        x = self._new(self._candidates(reference), spacing) if pool is None else self.rng.permutation(pool)
        x = x if aim else x[:CANDIDATES]
        if len(x) <= count:
            return x
        if rule:
            return x[_checked(rule(self.space.named(x), count), count, len(x))]
        u, appeal = self.scaled(x), None
        if reference is None or weight is None:
            reference = self.reference() if pool is None else u
            weight = reference.new_ones(len(reference))
        else:
            distance = torch.cat([torch.cdist(part, reference).amin(1) for part in u.split(1024)])
            appeal = 1 / (1 + distance.argsort().argsort() / acquisition.SHORTLIST).double()
        training = TrainingSet.of(self.scaling, self._learned[self._complete], self.where)
        fields = aim.fields(self.scaling) if aim else self.scaling.fields
        parts = acquisition.expected_errors(training, fields, self.rng)
        weight = weight * ((self.chance(reference) > 0.5) + 1e-6)
        taken = torch.cat([self._at(PENDING), self._failures[0]])
        preference = self.chance(u) ** 4
        return x[acquisition.choose(parts, u, preference, reference, weight, taken, count, self.rng, appeal)]

    def _aimed(self, aim: Aim) -> tuple[Tensor, Tensor]:
        aim.fields(self.scaling)
        u, weight = aim.reference(self.scaling, lambda: self.emulator(AIMING_EFFORT), self.rng)
        beyond = (abs(u - 0.5) > 0.6).double().mean(0).tolist()
        if names := [name for name, share in zip(self.scaling.inputs, beyond) if share > 0.5]:
            warnings.warn(
                f"Most of the designs need runs beyond the campaign's bounds of {names}. Widen those, or "
                "check the units.",
                stacklevel=2,
            )
        return u.to(self.where), weight.to(self.where)

    def _new(self, x: np.ndarray, spacing: float) -> np.ndarray:
        """The allowed rows of `x`, in order, that are this far from the campaign's and from each other."""
        from scipy.spatial import KDTree

        x = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]
        x = x[self.space.allows(x)]
        unit, runs = (self._apart(points) for points in (x, self.ledger.inputs))
        kept = np.isinf(KDTree(runs).query(unit, p=np.inf, distance_upper_bound=spacing)[0])
        pairs = KDTree(unit).query_pairs(spacing, p=np.inf, output_type="ndarray")
        for first, second in pairs[np.argsort(pairs[:, 0])].tolist():
            kept[second] &= not kept[first]
        return x[kept]

    def _apart(self, x: np.ndarray) -> np.ndarray:
        """Points of the cube, but with whole numbers and labels a whole unit apart: no deck rounds those."""
        exact = [name in self.space.whole or name in self.space.encodings for name in self.space.bounds]
        return np.where(exact, x, self.space.to_unit(x))

    def _start(self, count: int, pool: np.ndarray | None, spacing: float) -> np.ndarray:
        """The next points of a Sobol sequence, or the pool's nearest to them. Likely failures come last."""
        skipped, drawn = self.ledger.asked, len(self.ledger.status) + 8 * count
        x = self.space.sobol(skipped + drawn, [self.ledger.seed, 0])
        x = self._new(np.roll(x, -skipped, axis=0), spacing)
        if len(x) < count:  # few points are left, as when every input is a whole number or a category
            x = self._new(np.concatenate([x, self.space.sobol(CANDIDATES, self.rng)]), spacing)
        if len(x) and len(self.ledger.rows(DONE)) and len(self.ledger.rows(FAILED)):
            x = x[np.argsort((self.chance(self.scaled(x)) < 0.5).cpu().numpy(), kind="stable")]
        if pool is None:
            return x[:count]
        free, chosen = self.space.to_unit(pool), []
        for point in self.space.to_unit(x[:count]):
            chosen.append(np.square(free - point).sum(1).argmin())
            free[chosen[-1]] = np.inf
        return pool[chosen]

    def _candidates(self, reference: Tensor | None) -> np.ndarray:
        """A third spread evenly, a third drawn towards the faces, and a third close to finished runs.

        Given the scaled points that matter, the last two thirds lie on and around those instead.
        """
        even = self.space.to_unit(self.space.sobol(CANDIDATES // 3, self.rng))
        if reference is None:
            outer = (1 - np.cos(np.pi * self.rng.random(even.shape))) / 2
            centres, size = self.space.matrix(self.data), len(even)
        else:
            named = self.scaling.physical_inputs(reference.cpu())
            outer, centres, size = even[:0], self.space.matrix(named), 2 * len(even)
        near = self.rng.choice(self.space.to_unit(centres), size)
        near = near + self.rng.normal(size=near.shape) * 10 ** self.rng.uniform(-2, -0.7, (size, 1))
        near = 1 - abs(1 - abs(near)) if reference is None else near.clip(0, 1)
        return self.space.from_unit(np.concatenate([even, outer, near]))


def _checked(chosen: object, count: int, candidates: int) -> np.ndarray:
    rows = np.asarray(chosen)
    whole = rows.ndim == 1 and rows.dtype.kind in "iu" and ((rows >= 0) & (rows < candidates)).all()
    if not whole or not 0 < len(np.unique(rows)) == len(rows) <= count:
        raise InputError(
            f"An acquisition rule returns the indices of up to {count} different candidates, from 0 to "
            f"{candidates - 1}; got {str(chosen)[:200]}."
        )
    return rows
