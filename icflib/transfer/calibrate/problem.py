"""One round of calibration: the shots, linearised about some shifts, under a hypothesis."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from icflib.transfer.calibrate.evidence import Posterior
from icflib.transfer.calibrate.observations import PRECISION, Observations
from icflib.transfer.calibrate.priors import Hypothesis
from icflib.transfer.calibrate.process import Process, weigh


class Problem:
    """Shots are described at their inputs plus the `constant` part of the shifts.

    `rows` (M, any) names the shots that each member sees.
    """

    def __init__(self, seen: Observations, shifts: Tensor, constant: Tensor) -> None:
        described = seen.shifted.describe(seen.u + constant)
        self.seen, self.constant, self.middle = seen, constant, described.mean(0)
        self.described = described - self.middle
        self.y, self.jacobian = seen.linearise(shifts)

    def covariances(self, h: Hypothesis, rows: Tensor) -> tuple[Tensor, Tensor]:
        """C and G of `evidence`. A missing value is cut off from the others, and so informs nothing."""
        kernels, eye = h.kernels(self.described[rows], self.described[rows]), torch.eye(rows.shape[1])
        measured, bars = (x[:, rows].transpose(0, 1) for x in (self.seen.measured, self.seen.feature_bars))
        noise = bars * h.trust[:, None, None] + h.scatter[..., None] + PRECISION
        errors = weigh(h.discrepancy, kernels) + noise.diag_embed()
        errors = torch.where(measured[..., None] & measured[..., None, :], errors, eye)
        steady = 1 + 1e-10 * eye.double()  # positive definite in spite of rounding
        return (weigh(h.shift, kernels) + h.jitter[..., None, None] * eye) * steady, errors * steady

    def posterior(self, covariances: tuple[Tensor, ...], rows: Tensor) -> Posterior:
        return Posterior(
            self.y[:, rows].transpose(0, 1), self.jacobian[:, rows].transpose(0, 1), *covariances
        )

    def shifts(self, h: Hypothesis) -> tuple[Tensor, Tensor]:
        """Each member's shifts of all the shots (M, K, n), and the variance of their average (M, K)."""
        rows = torch.arange(len(self.described)).expand(len(h.trust), -1)
        each = zip(*(x.split(1) for x in self.covariances(h, rows)))  # one at a time, to bound the memory
        found = [(p.mean, p.variance_of_average()) for p in (self.posterior(own, rows[:1]) for own in each)]
        means, variances = map(torch.cat, zip(*found))
        return means, variances

    def moves(self, h: Hypothesis, shifts: Tensor) -> list[Process]:
        """A process for each direction, through the members' `shifts`."""
        kernels, one = h.kernels(self.described[None], self.described[None]), shifts.new_ones(1)
        return [
            Process.fit(kernels, variances, jitter, one, values, jitter[:, None, None].expand_as(values))
            for variances, jitter, values in zip(
                *(x.unbind(1) for x in (h.shift, h.jitter, shifts[..., None]))
            )
        ]

    def discrepancies(self, h: Hypothesis, residuals: Mapping[str, Tensor]) -> dict[str, Process]:
        """A process for what the shifts leave of each field.

        A signal or image takes its mix of kinds from its patterns. Each of its points takes its size from
        its own residuals, with the patterns' estimate counting as one more shot.
        """
        kernels, seen, found = h.kernels(self.described[None], self.described[None]), self.seen, {}
        parts = (h.discrepancy, h.scatter)
        for (name, values), *own in zip(residuals.items(), *(x.split(seen.counts, 1) for x in parts)):
            variances, scatter = (x.mean(1) for x in own)
            size = seen.variation[name]
            noise = seen.bars[name] * h.trust[:, None, None] + seen.floor[name]
            if name in seen.shifted.averages:
                total = weigh(variances, kernels).diagonal(dim1=1, dim2=2).mean(1) + scatter
                variances, scatter = variances / total[:, None], scatter / total
                excess = (values.square() - noise.mean(0)).nansum(0).clamp(min=0)
                size = (excess + total.mean() * size) / ((~values.isnan()).sum(0) + 1)
            noise = noise + scatter[:, None, None] * size
            found[name] = Process.fit(kernels, variances, scatter, size, values[None], noise)
        return found
