"""A Gaussian process whose kernel learns where the function changes fast and where it is large.

    k(x, x') = s(x) s(x') Matern(|z(x) - z(x')|) + h(x) . h(x')

z stretches each input and adds the output of a small network, which also gives log s. h holds the inputs
that are only ever 0 or 1, so that each label of a category has an offset of its own. All the columns of
the targets share the kernel. The leave-one-out formulas are those of Rasmussen and Williams, Gaussian
Processes for Machine Learning (2006), chapter 5.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icflib.runtime import stop_if_cancelled

HIDDEN, EXTRA_AXES, WAVES = 16, 3, 4
LEAST_NOISE = 1e-10  # of the prior variance
WHOLE, BLOCK, MOST_BLOCKS = 400, 256, 4  # a kernel is learned from so many runs at once, or else in blocks
MOST_CENTRES = 1200  # of a sparse process
ENTRIES = 2**16  # of a covariance matrix, that are computed at once: they then stay in the cache
# Matérn's kernel of order p + 1/2 is exp(-r) times the polynomial in r with the coefficients MATERN[p].
MATERN = ((1,), (1, 1), (1, 1, 1 / 3), (1, 1, 2 / 5, 1 / 15), (1, 1, 3 / 7, 2 / 21, 1 / 105))


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Between the rows of `(..., N, axes)` and those of `(..., M, axes)`. None is quite zero."""
    left, right = _lifted(a, b)
    return (left @ right).clamp_min_(1e-30)


def distances_in_pieces(a: Tensor, b: Tensor) -> Iterator[Tensor]:
    """`squared_distances`, for as many rows of `a` at a time as suit the device."""
    left, right = _lifted(a, b)
    rows = max(16, ENTRIES * (1 if a.device.type == "cpu" else 256) // len(b))
    return ((part @ right).clamp_min_(1e-30) for part in left.split(rows))


def _lifted(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is the squared distances."""
    left = torch.cat([-2 * a, a.square().sum(-1, keepdim=True), torch.ones_like(a[..., :1])], -1)
    right = torch.cat([b, torch.ones_like(b[..., :1]), b.square().sum(-1, keepdim=True)], -1)
    return left, right.mT.contiguous()


def matern(squared: Tensor, *orders: int) -> list[Tensor]:
    """The correlations of these orders at `squared` distances.

    It works in t = -r / ln 2, since `rsqrt` and `exp2` take under half the time of `sqrt` and `exp`.
    """
    t = torch.addcmul(squared.new_zeros(()), squared, squared.rsqrt(), value=-1 / log(2))
    decay, found = t.exp2(), []
    for order in orders:
        *lower, total = (squared.new_tensor(c * (-log(2)) ** power) for power, c in enumerate(MATERN[order]))
        for coefficient in reversed(lower):
            total = torch.addcmul(coefficient, total, t)
        found.append(total * decay)
    return found


def two_valued(u: Tensor) -> Tensor:
    """Which columns are 1 in some runs and 0 in all the others, as those of a category are."""
    return ((u == 0) | (u == 1)).all(0) & u.any(0)


@dataclass
class Kernel:
    weights: dict[str, Tensor]
    order: int = 2  # functions have this many derivatives

    @classmethod
    def start(cls, u: Tensor, rng: np.random.Generator) -> Kernel:
        """Nearly stationary, with length scales that grow with the diagonal of the cube."""
        inputs, labels = u.shape[1], two_valued(u)
        weights = {
            "stretch": np.full(inputs, np.log(1.5 / inputs**0.5)),
            "noise": np.array(-7.0),
            "waves": np.zeros((inputs, WAVES)),
            "hidden": rng.normal(size=(inputs, HIDDEN)) * 3 / inputs**0.5,
            "bias": rng.normal(size=HIDDEN),
            "bend": rng.normal(size=(HIDDEN, inputs + EXTRA_AXES)) * 0.01,
            "size": np.zeros(HIDDEN),
        }
        offsets = {"offsets": labels.to(u.dtype)} if labels.any() else {}
        return cls({name: torch.as_tensor(w, device=u.device) for name, w in weights.items()} | offsets)

    def offsets(self, u: Tensor) -> Tensor:
        """h. A weight of zero has no slope, so it stays zero."""
        return u * self.weights["offsets"] if "offsets" in self.weights else u[..., :0]

    def features(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """z and s."""
        w, frequency = self.weights, torch.pi * torch.arange(1, WAVES + 1, device=u.device)
        warped = u - 0.5 + 0.3 * (torch.sin(u[..., None] * frequency) / frequency * w["waves"]).sum(-1)
        stretch = w["stretch"].exp()
        typical = stretch.square().mean().sqrt()
        hidden = torch.tanh(warped * stretch / typical @ w["hidden"] + w["bias"])
        z = F.pad(warped * stretch, (0, EXTRA_AXES)) + 0.1 * typical * hidden @ w["bend"]
        return z, (0.2 * hidden @ w["size"]).exp()

    def correlations(self, za: Tensor, zb: Tensor) -> Iterator[Tensor]:
        """For a few rows of `za` at a time."""
        return (matern(squared, self.order)[0] for squared in distances_in_pieces(za, zb))

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        (za, sa), (zb, sb) = self.features(a), self.features(b)
        covariance = torch.cat([part * sb for part in self.correlations(za, zb)]).mul_(sa[:, None])
        return covariance.addmm_(self.offsets(a), self.offsets(b).T)

    def variance(self, u: Tensor) -> Tensor:
        return self.features(u)[1] ** 2 + self.offsets(u).square().sum(1)

    def noise(self, u: Tensor) -> Tensor:
        """The variance that no other run can explain: a simulator's own scatter, or rounding."""
        return (self.weights["noise"].exp() + LEAST_NOISE) * self.features(u)[1] ** 2

    def among(self, u: Tensor) -> Tensor:
        covariance = self(u, u)
        covariance.diagonal().add_(self.noise(u))
        return covariance

    def penalty(self) -> Tensor:
        """Twice the negative log prior, which holds the kernel near a stationary one when runs are few."""
        w = self.weights
        strengths = {"waves": 1, "bend": 1, "size": 1, "hidden": 0.1, "stretch": 0.05}
        return torch.stack([value * w[name].square().sum() for name, value in strengths.items()]).sum()

    def of_order(self, order: int) -> Kernel:
        """A rougher or smoother kernel, with about the same reach."""
        stretch = self.weights["stretch"] + np.log(order / self.order)
        return Kernel({**self.weights, "stretch": stretch}, order)

    def loss(self, u: Tensor, y: Tensor) -> Tensor:
        """Twice the negative log posterior for each run, with the overall variance at its best.

        `u` and `y` are `(blocks, runs, ...)`, and blocks count as independent. The slope by the large
        matrices is written out by hand, and autograd takes it on from z, s, h and the noise.
        """
        (z, s), count = self.features(u), u.shape[0] * u.shape[1]
        noise, y = self.weights["noise"].exp() + LEAST_NOISE, y / s[..., None]
        h = self.offsets(u) / s[..., None]
        with torch.no_grad():
            covariance, rougher = matern(squared_distances(z, z), self.order, self.order - 1)
            covariance.baddbmm_(h, h.mT).diagonal(0, 1, 2).add_(noise)
            factor, failed = torch.linalg.cholesky_ex(covariance)
            if failed.any() or not (volume := 2 * factor.diagonal(0, 1, 2).log().mean()).isfinite():
                return 1e3 + 0 * noise.nan_to_num()  # the line search steps back
            inverse = torch.cholesky_inverse(factor)
            solved = inverse @ y
            misfit = (solved * y).sum() + 1e-12
            slope = inverse.baddbmm_(solved, solved.mT, beta=1 / count, alpha=-1 / float(misfit))
            by_noise, by_h = slope.diagonal(0, 1, 2).sum(), 2 * slope @ h
            slope.mul_(rougher).diagonal(0, 1, 2).zero_()
            by_z = (slope @ z - slope.sum(2, keepdim=True) * z) * (2 / (2 * self.order - 1))
        linear = (by_z * z).sum() + (by_h * h).sum() + by_noise * noise + 2 * (solved * y).sum() / misfit
        return misfit.log() + volume + linear - linear.detach() + 2 * s.log().mean() + self.penalty() / count

    def learned(self, u: Tensor, y: Tensor, iterations: int, names: Collection[str]) -> Kernel:
        """A kernel whose named weights have taken so many steps towards the least `loss`."""
        own = {name: w.clone().requires_grad_(name in names) for name, w in self.weights.items()}
        optimiser = torch.optim.LBFGS(
            [own[name] for name in names], max_iter=iterations, history_size=20, line_search_fn="strong_wolfe"
        )

        def evaluate() -> Tensor:
            stop_if_cancelled()
            optimiser.zero_grad()
            if (loss := Kernel(own, self.order).loss(u, y)).requires_grad:
                loss.backward()
            return loss.detach()

        if iterations and y.any():
            optimiser.step(evaluate)
        return Kernel({name: w.detach() for name, w in own.items()}, self.order)


def learn_kernels(
    start: Kernel, u: Tensor, y: Tensor, rng: np.random.Generator, iterations: int, orders: Sequence[int]
) -> tuple[Kernel, Kernel]:
    """The best stationary kernel, and the kernel that it becomes when set free.

    Halfway, the other `orders` get a short trial, and the likeliest goes on.
    """
    some = torch.from_numpy(rng.permutation(len(u))[None, :WHOLE])
    stationary = start.learned(u[some], y[some], 20, ["stretch", "noise"])
    rows = some if len(u) <= WHOLE else _neighbourhoods(stationary.features(u)[0], rng)
    u, y = u[rows], y[rows]
    free = stationary.learned(u, y, iterations // 2 if orders else iterations, start.weights)
    if orders:
        trials = [free.of_order(order).learned(u, y, 8, ["stretch", "noise"]) for order in orders]
        free = min([free, *trials], key=lambda kernel: float(kernel.loss(u, y)))
        free = free.learned(u, y, iterations // 2, start.weights)
    return stationary, free


def _neighbourhoods(z: Tensor, rng: np.random.Generator) -> Tensor:
    """Rows `(blocks, runs)`: a sample from each cell, after halving space along its longest axes."""
    points, cells = z.cpu().numpy(), [np.arange(len(z))]
    while len(cells) < MOST_BLOCKS and len(cells[0]) > 1.5 * BLOCK:
        ordered = [cell[np.argsort(points[cell, points[cell].var(0).argmax()])] for cell in cells]
        cells = [half for cell in ordered for half in np.array_split(cell, 2)]
    size = min(BLOCK, *map(len, cells))
    return torch.from_numpy(np.stack([rng.permutation(cell)[:size] for cell in cells]))


@dataclass
class GaussianProcess:
    """A kernel conditioned on runs at `u`. Variances are relative: callers set their scale from residuals."""

    kernel: Kernel
    u: Tensor
    solved: Tensor  # the inverse covariance times the targets

    @classmethod
    def fit(
        cls,
        u: Tensor,
        y: Tensor,
        rng: np.random.Generator,
        iterations: int,
        rows: np.ndarray | None = None,
        orders: Sequence[int] = (),
    ) -> tuple[GaussianProcess, Tensor, Tensor]:
        """Learn the kernel from `rows` (by default all), then condition on every run.

        Few runs can mislead the free kernel, so the stationary one is kept if it does better on the rows
        that are left over. Also returns each run's prediction from the other runs, and its variance.
        """
        rows = np.arange(len(u)) if rows is None else rows
        seen = torch.from_numpy(rows)
        stationary, free = learn_kernels(Kernel.start(u, rng), u[seen], y[seen], rng, iterations, orders)
        fits = [cls.conditioned(free, u, y)]
        if len(unseen := np.setdiff1d(np.arange(len(u)), rows)) and len(rows) <= 2 * WHOLE:
            fits.append(cls.conditioned(stationary, u, y))
        return min(fits, key=lambda fit: float((y - fit[1])[unseen].norm(dim=1).sum()))

    @classmethod
    def conditioned(cls, kernel: Kernel, u: Tensor, y: Tensor) -> tuple[GaussianProcess, Tensor, Tensor]:
        process = cls(kernel, u, y)
        process.solved, precision = process.solve(y), torch.cholesky_inverse(process.factor).diag()
        return process, y - process.solved / precision[:, None], 1 / precision

    @cached_property
    def factor(self) -> Tensor:
        return _factor(self.kernel, self.u)

    @cached_property
    def features(self) -> tuple[Tensor, Tensor]:
        return self.kernel.features(self.u)

    def solve(self, y: Tensor) -> Tensor:
        """The inverse covariance times `y`."""
        return torch.cholesky_solve(y, self.factor)

    def mean(self, u: Tensor) -> Tensor:
        (z, s), (runs, sizes) = self.kernel.features(u), self.features
        weights = sizes[:, None] * self.solved
        mean = torch.cat([part @ weights for part in self.kernel.correlations(z, runs)]) * s[:, None]
        return mean.addmm(self.kernel.offsets(u), self.kernel.offsets(self.u).T @ self.solved)

    def sparse(self, points: Tensor, tolerance: Tensor) -> GaussianProcess:
        """A process whose mean is within `tolerance` `(points, columns)` of this one's, from few of `points`.

        It interpolates the mean, and takes in the worst point until none is left: the f-greedy method, by
        pivoted Cholesky steps. This process itself is returned if that would save little.
        """
        covariance, mean = self.kernel(points, points), self.mean(points)
        covariance.diagonal().mul_(1 + 0.01 * LEAST_NOISE)
        left, ratios, chosen = mean.clone(), torch.empty_like(mean), list[int]()
        factor = points.new_empty(min(int(0.8 * len(self.u)), MOST_CENTRES), len(points))
        for count in range(len(factor)):
            size, worst = torch.div(left, tolerance, out=ratios).norm(dim=1).max(0)
            if count and size <= 1:
                lower = factor[:count, chosen].T.tril()
                return GaussianProcess(self.kernel, points[chosen], torch.cholesky_solve(mean[chosen], lower))
            column = covariance[worst].addmv(factor[:count].T, factor[:count, worst], alpha=-1)
            if not (pivot := column[worst]) > 0:
                break
            left.addr_(column, left[worst] / pivot, alpha=-1)
            factor[count] = column / pivot.sqrt()
            chosen.append(int(worst))
        return self

    def explained(self, u: Tensor) -> Tensor:
        """E, such that the posterior covariance of points a and b is k(a, b) - E(a)^T E(b)."""
        return torch.linalg.solve_triangular(self.factor, self.kernel(self.u, u), upper=False)

    def variance(self, u: Tensor) -> Tensor:
        explained = torch.cat([self.explained(part).square().sum(0) for part in u.split(1024)])
        return (self.kernel.variance(u) - explained).clamp_min(0) + self.kernel.noise(u)

    def nearness(self, u: Tensor, neighbours: int, own: bool = True) -> Tensor:
        """Weights `(N, runs)` that average over about `neighbours` runs near each point.

        With `own=False` the points are the runs themselves, and each leaves itself out.
        """
        distances = squared_distances(self.kernel.features(u)[0], self.features[0])
        if not own:
            distances.fill_diagonal_(torch.inf)
        reach = distances.kthvalue(min(neighbours, len(self.u) - 1), dim=1, keepdim=True).values
        return torch.softmax(-4 * distances / (reach + 1e-12), dim=1)


def _factor(kernel: Kernel, u: Tensor) -> Tensor:
    """The Cholesky factor of the runs' covariance, with more jitter if rounding requires it."""
    covariance = kernel.among(u)
    for jitter in (1e-8, 1e-6, 1e-3):
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if not failed:
            return factor
        covariance.diagonal().mul_(1 + jitter)
    return torch.linalg.cholesky(covariance)
