"""Which runs to make next: those that most reduce the expected squared error over all allowed inputs.

Running x lowers a Gaussian process's variance at r by cov(x, r)^2 / var(x), whatever the result turns out
to be (Cohn, Ghahramani and Jordan, JAIR 4, 129 (1996)). So a batch is built one point at a time, each
conditioned on the pending points and on those before it, which keeps it diverse. Each r is weighted by how
much larger than that variance the leave-one-out errors near it were.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.emulator.gaussian_process import GaussianProcess
from icflib.emulator.targets import TrainingSet

ITERATIONS = 40  # of a kernel's optimiser
SHORTLIST = 768  # candidates, and reference points, that are weighed against each other
MOST_AT_ONCE = 256  # points from one shortlist


def chance_of_success(good: Tensor, failed: Tensor, u: Tensor, rng: np.random.Generator) -> Tensor:
    """The chance that a run at each of `u` succeeds, from a process fitted to successes (1) and failures (0).

    Failures that have no pattern, such as lost nodes, are learned as noise and exclude no region.
    """
    if not len(failed) or not len(good):
        return u.new_ones(len(u))
    labels = torch.cat([u.new_ones(len(good), 1), u.new_zeros(len(failed), 1)])
    process, _, _ = GaussianProcess.fit(
        torch.cat([good, failed]), labels - labels.mean(), rng, ITERATIONS // 2
    )
    chance = labels.mean() + torch.cat([process.mean(part) for part in u.split(1024)])[:, 0]
    return chance.clamp(0.01, 1)


@dataclass
class Ignorance:
    """What one group of fields leaves unknown: a process, and the squared error per unit of its variance."""

    process: GaussianProcess
    ratios: Tensor  # (runs,)

    def weight(self, u: Tensor) -> Tensor:
        return torch.cat([self.process.nearness(part, 8) @ self.ratios for part in u.split(1024)])

    def error(self, u: Tensor) -> Tensor:
        return self.weight(u) * self.process.variance(u)


def survey(training: TrainingSet, rng: np.random.Generator) -> list[Ignorance]:
    """Fit one process to each group. Errors are in units of each field's variance, so that fields compare."""
    parts, held_out = [], torch.empty_like(training.coefficients)
    for names, columns in training.targets.groups:
        y = training.coefficients[:, columns]
        process, held_out[:, columns], variance = GaussianProcess.fit(training.u, y, rng, ITERATIONS)
        errors = [
            training.residuals(name, held_out).square().mean(1)
            / (training.values[name].var(0).mean() + 1e-20)
            for name in names
        ]
        parts.append(Ignorance(process, (torch.stack(errors).sum(0) + 1e-20) / variance))
    return parts


class Gains:
    """One group's posterior covariances between candidates and reference points, as points are taken."""

    def __init__(
        self, part: Ignorance, candidates: Tensor, reference: Tensor, weight: Tensor, taken: Tensor
    ) -> None:
        known = part.process
        process = (
            GaussianProcess(known.kernel, torch.cat([known.u, taken]), known.solved) if len(taken) else known
        )
        both = torch.cat([candidates, reference])
        explained, self.count = process.explained(both), len(candidates)
        self.covariance = process.kernel(candidates, both) - explained[:, : self.count].T @ explained
        self.noise = process.kernel.noise(candidates)
        self.weight = weight * part.weight(reference)

    def variance(self) -> Tensor:
        return self.covariance.diagonal().clamp_min(0) + self.noise

    def gain(self) -> Tensor:
        return self.covariance[:, self.count :].square() @ self.weight / self.variance()

    def take(self, index: int) -> None:
        row = self.covariance[index].clone()
        self.covariance.addr_(row[: self.count] / self.variance()[index], row, alpha=-1)


def _shortlist(score: Tensor, rng: np.random.Generator) -> tuple[np.ndarray, Tensor]:
    """Draw points with chances that grow with `score`, and the weights that undo that preference."""
    share = score / score.sum() + 0.1 / len(score)
    keys = share.cpu().numpy() / rng.exponential(size=len(score))
    order = np.argsort(-keys)
    threshold = keys[order[SHORTLIST]] if len(order) > SHORTLIST else 1e-300
    return order[:SHORTLIST], 1 / -torch.expm1(-share[order[:SHORTLIST]] / threshold)


def choose(
    parts: list[Ignorance],
    candidates: Tensor,
    reference: Tensor,
    chances: tuple[Tensor, Tensor],
    taken: Tensor,
    count: int,
    rng: np.random.Generator,
) -> list[int]:
    """The indices of `count` candidates. `taken` holds pending and failed points, and `chances` the
    chances of success at the candidates and at the reference points."""
    promise, matters = chances[0] ** 4, (chances[1] > 0.5) + 1e-6
    at_candidates, at_reference = (sum(part.error(u) for part in parts) for u in (candidates, reference))
    free, chosen = np.arange(len(candidates)), list[int]()
    while len(chosen) < count:
        listed = free[_shortlist((at_candidates * promise)[free], rng)[0]]
        points, weight = _shortlist(at_reference * matters, rng)
        before = torch.cat([taken, candidates[chosen]])
        gains = [
            Gains(p, candidates[listed], reference[points], weight * matters[points], before) for p in parts
        ]
        still_open = promise[listed].clone()
        for _ in range(min(count - len(chosen), MOST_AT_ONCE)):
            best = int(((sum(part.gain() for part in gains) + 1e-300) * still_open).argmax())
            chosen.append(int(listed[best]))
            still_open[best] = -1
            for part in gains:
                part.take(best)
        free = np.setdiff1d(free, chosen)
    return chosen
