"""Which runs to make next: those that most reduce the expected squared error at a set of reference points.

The gain of a run comes from a Gaussian process's covariances (`icflib.model.variance_reduction`), given the
finished and the pending runs. Each reference point is weighted by how much larger than the process's
variance the leave-one-out errors near it were.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.emulator.gaussian_process import GaussianProcess
from icflib.emulator.targets import TrainingSet
from icflib.model.variance_reduction import Gains, greedy

ITERATIONS = 40  # of a kernel's optimiser
SHORTLIST = 768  # candidates, and reference points, that are weighed against each other
MOST_AT_ONCE = 256  # points from one shortlist


@dataclass
class FailureModel:
    """The chance that a run succeeds, from a process fitted to successes (1) and failures (0).

    Failures that have no pattern, such as lost nodes, are learned as noise and exclude no region.
    """

    process: GaussianProcess | None = None
    rate: float = 1.0

    @classmethod
    def fit(cls, good: Tensor, failed: Tensor, rng: np.random.Generator) -> FailureModel:
        if not len(failed) or not len(good):
            return cls()
        labels = torch.cat([good.new_ones(len(good), 1), good.new_zeros(len(failed), 1)])
        fit = GaussianProcess.fit(torch.cat([good, failed]), labels - labels.mean(), rng, ITERATIONS // 2)
        return cls(fit[0], len(good) / len(labels))

    def chance(self, u: Tensor) -> Tensor:
        if self.process is None:
            return u.new_ones(len(u))
        return (self.rate + torch.cat([self.process.mean(part) for part in u.split(1024)])[:, 0]).clamp(
            0.01, 1
        )


@dataclass
class ExpectedError:
    """Of one group of fields: a process, and the squared error per unit of its variance."""

    process: GaussianProcess
    ratios: Tensor  # (runs,)

    def weight(self, u: Tensor) -> Tensor:
        return torch.cat([self.process.nearness(part, 8) @ self.ratios for part in u.split(1024)])

    def at(self, u: Tensor) -> Tensor:
        return self.weight(u) * self.process.variance(u)

    def gains(self, candidates: Tensor, reference: Tensor, weight: Tensor, taken: Tensor) -> Gains:
        """`taken` holds points that are as good as run: a variance does not depend on the result."""
        process, kernel = self.process, self.process.kernel
        if len(taken):
            process = GaussianProcess(kernel, torch.cat([process.u, taken]), process.solved)
        explained = process.explained(both := torch.cat([candidates, reference]))
        covariance = kernel(candidates, both) - explained[:, : len(candidates)].T @ explained
        return Gains(covariance, kernel.noise(candidates), weight * self.weight(reference))


def expected_errors(
    training: TrainingSet, fields: Collection[str], rng: np.random.Generator
) -> list[ExpectedError]:
    """One for each group with any of these fields. The unit is each field's variance, so fields compare."""
    parts, held_out = [], torch.zeros_like(training.coefficients)
    for names, columns in training.targets.groups:
        if wanted := [name for name in names if name in fields]:
            y = training.coefficients[:, columns]
            process, held_out[:, columns], variance = GaussianProcess.fit(training.u, y, rng, ITERATIONS)
            errors = [
                training.residuals(name, held_out).square().mean(1)
                / (training.values[name].var(0).mean() + 1e-20)
                for name in wanted
            ]
            parts.append(ExpectedError(process, (torch.stack(errors).sum(0) + 1e-20) / variance))
    return parts


def _shortlist(score: Tensor, rng: np.random.Generator) -> tuple[np.ndarray, Tensor]:
    """Draw points with chances that grow with `score`, and the weights that undo that preference."""
    share = score / score.sum() + 0.1 / len(score)
    keys = share.cpu().numpy() / rng.exponential(size=len(score))
    order = np.argsort(-keys)
    threshold = keys[order[SHORTLIST]] if len(order) > SHORTLIST else 1e-300
    return order[:SHORTLIST], 1 / -torch.expm1(-share[order[:SHORTLIST]] / threshold)


def choose(
    parts: list[ExpectedError],
    candidates: Tensor,
    preference: Tensor,
    reference: Tensor,
    weight: Tensor,
    taken: Tensor,
    count: int,
    rng: np.random.Generator,
    appeal: Tensor | None = None,
) -> list[int]:
    """The indices of `count` candidates, whose gains are multiplied by `preference`.

    `weight` says how much each reference point matters. A candidate is shortlisted by its `appeal`, which
    by default is its own expected error.
    """
    appeal = torch.stack([part.at(candidates) for part in parts]).sum(0) if appeal is None else appeal
    at_reference = torch.stack([part.at(reference) for part in parts]).sum(0)
    free, chosen = np.arange(len(candidates)), list[int]()
    while len(chosen) < count:
        listed = free[_shortlist((appeal * preference)[torch.from_numpy(free)], rng)[0]]
        rows, undo = _shortlist(at_reference * weight, rng)
        before = torch.cat([taken, candidates[chosen]])
        gains = [p.gains(candidates[listed], reference[rows], undo * weight[rows], before) for p in parts]
        chosen += listed[greedy(gains, min(count - len(chosen), MOST_AT_ONCE), preference[listed])].tolist()
        free = np.setdiff1d(free, chosen)
    return chosen
