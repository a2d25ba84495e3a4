"""A Gaussian process over shots, for each of M members and each of P values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from icflib.transfer.calibrate.evidence import inverse

CHUNK = 2**22  # numbers in the matrices that are solved at once


@dataclass
class Process:
    """The covariance of value p is `size[p]` times the kernels weighted by `variances`."""

    variances: Tensor  # (M, kinds)
    scatter: Tensor  # (M,): the variance from shot to shot, in the same unit
    size: Tensor  # (P,)
    weights: Tensor  # (M, n, P)
    inverse: Tensor  # (M, n, n): of the shots' covariance, at the field's typical noise
    levels: Tensor  # (M, P): how far each member's mean lies from the others', on average over the shots
    seen: Tensor  # (P,): 1 where any shot measured the value

    @classmethod
    def fit(
        cls, kernels: Tensor, variances: Tensor, scatter: Tensor, size: Tensor, values: Tensor, noise: Tensor
    ) -> Process:
        """Condition on `values` (M or 1, n, P), NaN if missing. `noise` (M, n, P) includes the scatter."""
        covariance, eye = weigh(variances, kernels), torch.eye(values.shape[1]).to(values)
        clarity = torch.where(values.isnan(), 0, size / noise)

        def invert(root: Tensor) -> Tensor:
            """(K + diag(1 / root²))⁻¹ for roots (M, any, n), of which some may be zero."""
            outer = root[..., None] * root[..., None, :]
            return outer * inverse(covariance[:, None] * outer + eye)

        step = max(1, CHUNK // covariance.numel())
        pairs = zip(clarity.sqrt().mT.split(step, 1), values.nan_to_num().mT.split(step, 1))
        weights = torch.cat([(invert(root) * y[:, :, None]).sum(-1) for root, y in pairs], 1).mT
        typical = invert((clarity @ size / size.sum()).sqrt()[:, None])[:, 0]
        seen = (~values.isnan()).flatten(0, 1).any(0).to(values)
        levels = (covariance.mean(1, keepdim=True) @ weights)[:, 0]
        return cls(variances, scatter, size, weights.contiguous(), typical, levels - levels.mean(0), seen)

    def mean(self, kernels: Tensor) -> Tensor:
        """Averaged over the members, from the kernels between N new points and the shots: (N, P)."""
        return torch.einsum("mxi,mip->xp", weigh(self.variances, kernels), self.weights) / len(self.weights)

    def constant(self) -> Tensor:
        """The part of the mean that is the same everywhere: (P,)."""
        return (self.variances[:, :1] * self.weights.sum(1)).mean(0)

    def variance(self, kernels: Tensor, diagonal: Tensor) -> Tensor:
        """Each member's variance for a new shot, averaged: (N, P)."""
        cross = weigh(self.variances, kernels)
        prior = (weigh(self.variances, diagonal) + self.scatter[:, None]).mean(0)[:, None]
        explained = ((cross @ self.inverse) * cross).sum(-1).mean(0)[:, None]
        return (prior - explained * self.seen).clamp(min=0) * self.size

    def deviations(self, kernels: Tensor) -> Iterator[Tensor]:
        """How each member's mean departs from the average, (N, P), beyond what it does at the shots."""
        mean = self.mean(kernels)
        for cross, weights, level in zip(weigh(self.variances, kernels), self.weights, self.levels):
            yield cross @ weights - level - mean


def weigh(variances: Tensor, kernels: Tensor) -> Tensor:
    """Sum kernels (M, kinds, ...) with weights (M, kinds) or (M, any, kinds)."""
    flat = variances.reshape(len(variances), -1, variances.shape[-1]) @ kernels.flatten(2)
    return flat.reshape(*variances.shape[:-1], *kernels.shape[2:])
