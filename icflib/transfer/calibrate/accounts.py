"""Accounts of the gap between simulations and shots.

Each unknown function (a shift, or a component's discrepancy) is a Gaussian process over a shot's
*description*: its inputs and its simulated scalars. The process is a sum of a few kinds of term, and an
*account* says how large each kind is in each function. Some accounts are as simple as an offset or a
scale factor, and others are rich. `sizes` has their prior.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor

ONSETS = 2


@dataclass
class Places:
    """N points, as the functions see them."""

    description: Tensor  # (N, D): inputs and simulated scalars, centred on the shots and of order 1
    coordinates: Tensor  # (N, any): in which the base model's own errors are correlated
    levels: Tensor  # (N, functions): the logarithm of a scalar's size, over that at the shots; otherwise 0

    def __getitem__(self, rows: Any) -> Places:
        return Places(self.description[rows], self.coordinates[rows], self.levels[rows])


def squared_exponential(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.mT - (a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :]) / 2).exp()


@dataclass
class Accounts:
    """M accounts of F functions. The terms are the `features`, then the smooth one, then the base's error."""

    variances: Tensor  # (M, F, terms)
    scatter: Tensor  # (M, F): the variance from shot to shot, beyond the error bars
    frequencies: Tensor  # (M, D): the inverse lengths of the smooth term
    slopes: Tensor  # (M, ONSETS, D): an onset is a logistic function of one direction
    offsets: Tensor  # (M, ONSETS)
    exponents: Tensor  # (M, F): a scalar's discrepancy grows as this power of its size
    trend: Tensor  # (M, D): the gradient of the logarithm of every function's size
    trust: Tensor  # (M,): multiplies the squared error bars
    unrest: Tensor  # (M, n): multiplies each shot's scatter, which gives the noise heavy tails

    def __len__(self) -> int:
        return len(self.trust)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def to(self, *where: Any) -> Self:
        return type(self)(*(getattr(self, f.name).to(*where) for f in fields(self)))

    def features(self, at: Places) -> Tensor:
        """A constant, the description and the onsets: `(M, N, 1 + D + ONSETS)`."""
        onsets = 2 * torch.sigmoid(at.description @ self.slopes.mT + self.offsets[:, None])
        return torch.cat(
            [torch.ones_like(onsets[..., :1]), at.description.expand(len(self), -1, -1), onsets], -1
        )

    def kernels(self, a: Places, b: Places) -> list[Tensor]:
        """Those of the smooth term and of the base's error, each `(M, A, B)`."""
        smooth = squared_exponential(*(at.description * self.frequencies[:, None] for at in (a, b)))
        return [smooth, squared_exponential(a.coordinates, b.coordinates).expand_as(smooth)]

    def envelope(self, at: Places) -> Tensor:
        """How large each function is here, beside its size at the shots: `(M, N, F)`."""
        growth = self.exponents[:, None] * at.levels + (self.trend @ at.description.T)[..., None]
        return (2 * torch.tanh(growth / 2)).exp()

    def covariances(self, shots: Places, bars: Tensor) -> Tensor:
        """Of each function over the shots, `(M, F, n, n)`. `bars` `(F, n)` holds squared error bars."""
        features, envelope = self.features(shots), self.envelope(shots).mT
        kernels = [
            features[:, :, None] * features[:, None],
            *(k[..., None] for k in self.kernels(shots, shots)),
        ]
        terms = (self.variances @ torch.cat(kernels, -1).flatten(1, 2).mT).unflatten(2, 2 * [bars.shape[1]])
        return terms * envelope[..., None] * envelope[:, :, None] + self.noise(envelope, bars).diag_embed()

    def noise(self, envelope: Tensor, bars: Tensor) -> Tensor:
        """The variance that is each shot's own: `(M, F, n)`."""
        return self.scatter[..., None] * self.unrest[:, None] * envelope**2 + self.trust[:, None, None] * bars
