"""A Gaussian process whose kernel learns where the function changes fast and where it is large.

    k(x, x') = s(x) s(x') Matern52(|z(x) - z(x')|)

z stretches each input and adds the output of a small network, which also gives log s. All the columns of
the targets share the kernel. The leave-one-out formulas are those of Rasmussen and Williams, Gaussian
Processes for Machine Learning (2006), chapter 5.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

HIDDEN, EXTRA_AXES, WAVES = 16, 3, 4
LEAST_NOISE = 1e-10  # of the prior variance
MOST_FOR_KERNEL = 500  # runs that the kernel's parameters are learned from


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2).clamp_min(0)


@dataclass
class Kernel:
    weights: dict[str, Tensor]

    @classmethod
    def start(cls, inputs: int, rng: np.random.Generator, device: torch.device) -> Kernel:
        """Nearly stationary, with length scales that grow with the diagonal of the cube."""
        weights = {
            "stretch": np.full(inputs, np.log(1.5 / inputs**0.5)),
            "noise": np.array(-7.0),
            "waves": np.zeros((inputs, WAVES)),
            "hidden": rng.normal(size=(inputs, HIDDEN)) * 3 / inputs**0.5,
            "bias": rng.normal(size=HIDDEN),
            "bend": rng.normal(size=(HIDDEN, inputs + EXTRA_AXES)) * 0.01,
            "size": np.zeros(HIDDEN),
        }
        return cls({name: torch.as_tensor(w, device=device) for name, w in weights.items()})

    def features(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """z and s."""
        w, frequency = self.weights, torch.pi * torch.arange(1, WAVES + 1, device=u.device)
        warped = u - 0.5 + 0.3 * (torch.sin(u[..., None] * frequency) / frequency * w["waves"]).sum(-1)
        stretch = w["stretch"].exp()
        typical = stretch.square().mean().sqrt()
        hidden = torch.tanh(warped * stretch / typical @ w["hidden"] + w["bias"])
        z = F.pad(warped * stretch, (0, EXTRA_AXES)) + 0.1 * typical * hidden @ w["bend"]
        return z, (0.2 * hidden @ w["size"]).exp()

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        (za, sa), (zb, sb) = self.features(a), self.features(b)
        r2 = squared_distances(za, zb)
        r = (r2 + 1e-14).sqrt()
        return (1 + r + r2 / 3) * torch.exp(-r) * sa[:, None] * sb

    def noise(self, u: Tensor) -> Tensor:
        """The variance that no other run can explain: a simulator's own scatter, or rounding."""
        return (self.weights["noise"].exp() + LEAST_NOISE) * self.features(u)[1] ** 2

    def among(self, u: Tensor) -> Tensor:
        return self(u, u) + torch.diag(self.noise(u))

    def penalty(self) -> Tensor:
        """Twice the negative log prior, which holds the kernel near a stationary one when runs are few."""
        w = self.weights
        strengths = {"waves": 1, "bend": 1, "size": 1, "hidden": 0.1, "stretch": 0.05}
        return torch.stack([value * w[name].square().sum() for name, value in strengths.items()]).sum()

    def learned(self, u: Tensor, y: Tensor, iterations: int, names: Collection[str]) -> Kernel:
        """A kernel whose named weights maximise the posterior, with the overall variance at its best."""
        kernel = Kernel({name: w.clone().requires_grad_(name in names) for name, w in self.weights.items()})
        weights, count = [kernel.weights[name] for name in names], len(u)
        optimiser = torch.optim.LBFGS(
            weights, max_iter=iterations, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            covariance, penalty = kernel.among(u), kernel.penalty() / count
            factor, failed = torch.linalg.cholesky_ex(covariance.detach())
            if failed or not factor.isfinite().all():
                return u.new_tensor(1e3)  # the line search steps back
            inverse = torch.cholesky_inverse(factor)
            solved = inverse @ y
            misfit = (solved * y).sum() + 1e-12
            slope = inverse / count - solved @ solved.T / misfit  # of the loss, by the covariance
            ((covariance * slope).sum() + penalty).backward()
            return misfit.log() + 2 * factor.diag().log().mean() + penalty.detach()

        if y.any():
            optimiser.step(loss)
        return Kernel({name: w.detach() for name, w in kernel.weights.items()})


@dataclass
class GaussianProcess:
    """A kernel conditioned on runs at `u`. Variances are relative: callers set their scale from residuals."""

    kernel: Kernel
    u: Tensor
    solved: Tensor  # the inverse covariance times the targets

    @classmethod
    def fit(
        cls, u: Tensor, y: Tensor, rng: np.random.Generator, iterations: int, rows: np.ndarray | None = None
    ) -> tuple[GaussianProcess, Tensor, Tensor]:
        """Learn the kernel from `rows` (by default all), then condition on every run.

        A stationary kernel is learned first, and then set free. Few runs can mislead the free one, so it is
        kept only if it does better on the rows that are left over, where there are any.
        Also returns each run's prediction from the other runs, and that prediction's variance.
        """
        start = Kernel.start(u.shape[1], rng, u.device)
        rows = rng.permutation(len(u) if rows is None else rows)[:MOST_FOR_KERNEL]
        stationary = start.learned(u[rows], y[rows], 20, ["stretch", "noise"])
        fits = [cls._conditioned(stationary.learned(u[rows], y[rows], iterations, start.weights), u, y)]
        if len(unseen := np.setdiff1d(np.arange(len(u)), rows)):
            fits.append(cls._conditioned(stationary, u, y))
        return min(fits, key=lambda fit: float((y - fit[1])[unseen].norm(dim=1).sum()))

    @classmethod
    def _conditioned(cls, kernel: Kernel, u: Tensor, y: Tensor) -> tuple[GaussianProcess, Tensor, Tensor]:
        factor = _factor(kernel, u)
        solved, precision = torch.cholesky_solve(y, factor), torch.cholesky_inverse(factor).diag()
        return cls(kernel, u, solved), y - solved / precision[:, None], 1 / precision

    @cached_property
    def factor(self) -> Tensor:
        return _factor(self.kernel, self.u)

    def mean(self, u: Tensor) -> Tensor:
        return self.kernel(u, self.u) @ self.solved

    def explained(self, u: Tensor) -> Tensor:
        """E, such that the posterior covariance of points a and b is k(a, b) - E(a)^T E(b)."""
        return torch.linalg.solve_triangular(self.factor, self.kernel(self.u, u), upper=False)

    def variance(self, u: Tensor) -> Tensor:
        explained = torch.cat([self.explained(part).square().sum(0) for part in u.split(1024)])
        return (self.kernel.features(u)[1] ** 2 - explained).clamp_min(0) + self.kernel.noise(u)

    def nearness(self, u: Tensor, neighbours: int, own: bool = True) -> Tensor:
        """Weights `(N, runs)` that average over about `neighbours` runs near each point.

        With `own=False` the points are the runs themselves, and each leaves itself out.
        """
        distances = squared_distances(self.kernel.features(u)[0], self.kernel.features(self.u)[0])
        if not own:
            distances.fill_diagonal_(torch.inf)
        reach = distances.kthvalue(min(neighbours, len(self.u) - 1), dim=1, keepdim=True).values
        return torch.softmax(-4 * distances / (reach + 1e-12), dim=1)


def _factor(kernel: Kernel, u: Tensor) -> Tensor:
    """The Cholesky factor of the runs' covariance, with more jitter if rounding requires it."""
    covariance = kernel.among(u)
    for jitter in (0, 1e-8, 1e-6):
        factor, failed = torch.linalg.cholesky_ex(covariance + torch.diag(jitter * covariance.diag()))
        if not failed:
            return factor
    return torch.linalg.cholesky(covariance + torch.diag(1e-3 * covariance.diag()))
