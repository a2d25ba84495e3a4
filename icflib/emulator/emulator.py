"""The default emulator: Gaussian processes and small networks, blended by their errors on held-out runs.

Processes win on smooth maps of few inputs, and networks on many inputs that act through a few combinations.
The same held-out errors give the intervals and the emulator's estimate of its own error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from icflib.data.scaling import Scaling
from icflib.emulator.ensemble import NetworkEnsemble
from icflib.emulator.gaussian_process import GaussianProcess, Kernel, squared_distances
from icflib.emulator.targets import PrincipalComponents, Targets, TrainingSet
from icflib.model.base import Model, tensors
from icflib.model.prediction import MAX_RESIDUALS, Spread

PROCESSES, NETWORKS = 3, 6  # members, and so folds
NEIGHBOURS = 16  # runs whose held-out errors set the spread at a point
DOF = 4.0  # of Student's t: an emulator's errors have heavy tails
T_90 = 2.1318  # its 95th percentile
LEAST_KEPT = 0.7  # of a member's squared error, after averaging the members


@dataclass
class Errors:
    """The held-out errors of one field."""

    ratios: Tensor  # (runs, values): each error over the first process's standard deviation there
    level: float = 1.0  # corrects the mean of the squared errors that the ratios imply
    widen: float = 1.0  # makes 90% of the errors lie in their 90% interval

    @classmethod
    def fit(cls, residuals: Tensor, variance: Tensor, process: GaussianProcess, reference: Tensor) -> Errors:
        """Calibrate on the runs, each weighted by the share of `reference` that it stands for.

        Chosen runs crowd where the map is hard, so unweighted they would overstate a typical point's error.
        """
        ratios = residuals / variance.sqrt()[:, None]
        nearest = squared_distances(reference, process.u).argmin(1)
        squares, weights = ratios.square(), torch.bincount(nearest, minlength=len(ratios)) + 0.01
        expected = process.nearness(process.u, NEIGHBOURS, own=False) @ squares
        varies = expected > 0
        if not varies.any():
            return cls(ratios)
        level = (weights * variance) @ squares.mean(1) / ((weights * variance) @ expected.mean(1))
        score = _ninth_decile((squares / expected)[varies], weights[:, None].expand_as(ratios)[varies])
        return cls(ratios, float(level), score**0.5 / T_90)

    def allow_for_averaging(self, disagreement: Tensor, squared: Tensor) -> None:
        """Narrow the intervals: held-out errors are single members', and their average does better.

        `level` gets no such credit. A few large errors decide the mean square, and members share those.
        """
        if (varies := squared > 0).any() and self.widen > 0:
            share = _ninth_decile((disagreement / squared)[varies]) / (T_90 * self.widen) ** 2
            self.widen *= max(1 - share, LEAST_KEPT) ** 0.5

    def squared(self, process: GaussianProcess, u: Tensor, pooled: bool = False) -> Tensor:
        """The uncalibrated squared error at each point: of each value or, if `pooled`, their mean."""
        squares = self.ratios.square().mean(1, keepdim=True) if pooled else self.ratios.square()
        local = torch.cat([process.nearness(part, NEIGHBOURS) @ squares for part in u.split(1024)])
        return local * process.variance(u)[:, None]


def _ninth_decile(values: Tensor, weights: Tensor | None = None) -> float:
    counts = None if weights is None else weights.cpu().numpy()
    return float(np.quantile(values.cpu().numpy(), 0.9, weights=counts, method="inverted_cdf"))


@dataclass(eq=False, repr=False)
class Emulator(Model):
    """What `Campaign.fit` returns.

    `mse` is each output's estimated mean squared error over the allowed inputs, in its own units after any
    (natural) logarithm. `error` is the root of that, as a share of the output's standard deviation there.
    """

    scaling: Scaling
    targets: Targets
    processes: list[list[GaussianProcess]]  # by group, then by member
    committee: NetworkEnsemble
    share: Tensor  # (columns,): the networks' weight in the blend
    errors: dict[str, Errors]
    device: torch.device
    mse: dict[str, float] = field(default_factory=dict)
    error: dict[str, float] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, training: TrainingSet, reference: Tensor, rng: np.random.Generator, effort: float = 1.0
    ) -> Emulator:
        """`reference` holds evenly spread points of the unit cube, to average errors over."""
        u, y, targets = training.u, training.coefficients, training.targets
        folds = rng.permutation(len(u)) % NETWORKS
        committee = NetworkEnsemble.fit(u, y, folds, rng, max(1, round(effort * min(6 * len(u), 2400))))
        by_networks = committee(u)[folds, np.arange(len(u))]
        processes, errors, by_processes, share = [], {}, torch.empty_like(y), y.new_empty(y.shape[1])
        for names, columns in targets.groups:
            members, by_processes[:, columns], variance = _processes(u, y[:, columns], folds, rng, effort)
            for name in names:
                own = targets.columns[name]
                share[own] = _share(
                    training.residuals(name, by_processes), training.residuals(name, by_networks)
                )
                residuals = training.residuals(name, by_processes.lerp(by_networks, share))
                errors[name] = Errors.fit(residuals, variance, members[0], reference)
            processes.append(members)
        emulator = cls(training.scaling, targets, processes, committee, share, errors, u.device)
        emulator._estimate_error(reference)
        return emulator

    def _members(self, u: Tensor, fields: Sequence[str]) -> Tensor:
        """Each member's blended coefficients, `(NETWORKS, N, columns)`. Only these fields' are complete."""
        by_networks = self.committee(u)
        by_processes = torch.zeros_like(by_networks)
        for (names, columns), members in zip(self.targets.groups, self.processes):
            if set(names) & set(fields):
                means = torch.stack([member.mean(u) for member in members])
                by_processes[..., columns] = means.repeat(NETWORKS // PROCESSES, 1, 1)
        return by_processes.lerp(by_networks, self.share)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        coefficients = self._members(u, fields).mean(0)
        return {name: self._shaped(name, self.targets.decode(name, coefficients)) for name in fields}

    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        spread = {}
        for name in fields:
            errors = self.errors[name]
            model = self._shaped(name, errors.widen * errors.squared(self._process(name), u).sqrt()).cpu()
            kept = errors.ratios[:: 1 + len(errors.ratios) // MAX_RESIDUALS]
            spread[name] = Spread(
                model, model.new_zeros(1, *model.shape[1:]), self._shaped(name, kept).cpu(), DOF
            )
        return spread

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        return flat.reshape(len(flat), *self.scaling.fields[name].shape)

    def _process(self, name: str) -> GaussianProcess:
        return next(
            group[0] for (names, _), group in zip(self.targets.groups, self.processes) if name in names
        )

    def _estimate_error(self, reference: Tensor) -> None:
        few = reference[:256]
        coefficients = self._members(few, list(self.errors))
        for name, errors in self.errors.items():
            members = torch.stack([self.targets.decode(name, member) for member in coefficients])
            errors.allow_for_averaging(members.var(0), errors.squared(self._process(name), few))
            squared = errors.level * float(errors.squared(self._process(name), reference, pooled=True).mean())
            self.mse[name] = squared * self.scaling.fields[name].span ** 2
            self.error[name] = (squared / max(float(members.mean(0).var(0).mean()), squared, 1e-20)) ** 0.5

    def __repr__(self) -> str:
        errors = ", ".join(f"{name} {value:.2%}" for name, value in self.error.items())
        return f"Emulator({len(self.processes[0][0].u)} runs; estimated error: {errors})"

    def state(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling.state(),
            "codes": {name: vars(code) for name, code in self.targets.codes.items()},
            "u": self.processes[0][0].u,
            "processes": [[[p.kernel.weights, p.solved] for p in members] for members in self.processes],
            "committee": self.committee.layers,
            "share": self.share,
            "errors": {name: vars(errors) for name, errors in self.errors.items()},
            "mse": self.mse,
            "error": self.error,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        u = tensors(state["u"], device)
        processes = [
            [
                GaussianProcess(Kernel(tensors(weights, device)), u, tensors(solved, device))
                for weights, solved in group
            ]
            for group in state["processes"]
        ]
        return cls(
            Scaling.from_state(state["scaling"]),
            Targets(
                {
                    name: PrincipalComponents(**parts)
                    for name, parts in tensors(state["codes"], device).items()
                }
            ),
            processes,
            NetworkEnsemble([tensors(layer, device) for layer in state["committee"]]),
            tensors(state["share"], device),
            {name: Errors(**parts) for name, parts in tensors(state["errors"], device).items()},
            device,
            state["mse"],
            state["error"],
        )


def _processes(
    u: Tensor, y: Tensor, folds: np.ndarray, rng: np.random.Generator, effort: float
) -> tuple[list[GaussianProcess], Tensor, Tensor]:
    """The members, each run's prediction by the one whose kernel never saw it, and the first's variances."""
    members, variances, held_out = [], [], torch.empty_like(y)
    for fold in range(PROCESSES):
        unseen = folds % PROCESSES == fold
        member, left_out, variance = GaussianProcess.fit(
            u, y, rng, max(1, round(110 * effort)), np.flatnonzero(~unseen)
        )
        held_out[unseen] = left_out[unseen]
        members.append(member)
        variances.append(variance)
    return members, held_out, variances[0]


def _share(first: Tensor, second: Tensor) -> Tensor:
    """The weight on the second of two predictors that minimises the squares of their blended residuals."""
    gap = first - second
    return ((first * gap).sum() / (gap.square().sum() + 1e-300)).clamp(0, 1)
