"""Greedy variance reduction: which measurements most lower a weighted sum of variances.

Measuring x lowers a Gaussian variance at r by cov(x, r)^2 / var(x), whatever the result turns out to be
(Cohn, Ghahramani and Jordan, JAIR 4, 129 (1996)). So a batch is built one candidate at a time, each
conditioned on those before it, which keeps it diverse.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


class Gains:
    """What measuring each of C candidates would teach about R reference values, as candidates are taken.

    `noise` is the variance of a measurement: `(C,)`, or `(C, M)` if a candidate measures M values at once.
    `covariance` is `(C M, C M + R)`: of the measured values with themselves, then with the reference values.
    It is updated in place. `weight` is `(R,)`.
    """

    def __init__(self, covariance: Tensor, noise: Tensor, weight: Tensor) -> None:
        self.covariance, self.noise, self.weight = covariance, noise.reshape(len(noise), -1), weight

    def _whitening(self) -> Tensor:
        """`(C, M, M)`: turns a candidate's measurements into independent ones of unit variance."""
        count, size = self.noise.shape
        blocks = self.covariance[:, : count * size].unflatten(0, (count, size)).unflatten(2, (count, size))
        own = blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        variances, axes = torch.linalg.eigh(own + torch.diag_embed(self.noise))
        least = self.noise.amin(1, keepdim=True).maximum(1e-12 * variances[:, -1:])  # against rounding
        return axes.mT * variances.maximum(least).clamp_min(torch.finfo(own.dtype).tiny).rsqrt()[..., None]

    def gain(self) -> Tensor:
        """How much each candidate would lower the weighted sum of the reference values' variances."""
        across = self.covariance[:, self.noise.numel() :].unflatten(0, self.noise.shape)
        return ((self._whitening() @ across).square() @ self.weight).sum(1)

    def take(self, index: int) -> None:
        """Condition on a candidate."""
        rows = self._whitening()[index] @ self.covariance.unflatten(0, self.noise.shape)[index]
        self.covariance.addmm_(rows[:, : self.noise.numel()].T, rows, alpha=-1)


def greedy(parts: Sequence[Gains], count: int, promise: Tensor | None = None) -> list[int]:
    """The indices of `count` different candidates, best first.

    The `parts` are independent of each other, so their gains add. `promise` multiplies a candidate's gain.
    """
    chosen: list[int] = []
    for _ in range(count):
        gain = torch.stack([part.gain() for part in parts]).sum(0) + 1e-300
        gain = gain if promise is None else gain * promise
        gain[chosen] = -1
        chosen.append(int(gain.argmax()))
        for part in parts:
            part.take(chosen[-1])
    return chosen
