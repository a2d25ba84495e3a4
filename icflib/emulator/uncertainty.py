"""An emulator's error bars, in a form that is quick to evaluate. For each value of a field,

    variance(x) = level(x) s(x)^2 [f + (1 - f) g(d(x))] + (the field's variance) b(d(x)) + r(x)

- d is the distance from the runs, in the kernel's own coordinates, and s is the kernel's size.
- g is the Gaussian process's variance at that distance, over its value at a typical held-out run.
- level is a local mean of the squared held-out errors, each divided by the rest of its term.
- f is the share of those errors that is the simulator's own scatter.
- b is 0 among the runs and reaches 1 where the process knows nothing, however small the errors were.
- r is the mean squared held-out error of a label that has too few runs to set a level of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.emulator.components import principal_axes
from icflib.emulator.gaussian_process import (
    GaussianProcess,
    Kernel,
    distances_in_pieces,
    squared_distances,
    two_valued,
)
from icflib.model.base import tensors
from icflib.model.prediction import MAX_RESIDUALS, Spread
from icflib.runtime import side_by_side

ANCHORS = 768  # runs from which distances are measured
BLOCK = 16_384  # points that one thread takes at a time
PROBES, KNOTS = 384, 25  # points at which the process's variance is found, and kept
PATTERNS = 12  # principal components of a signal's or image's log level
NEIGHBOURS = (12, 48, 400)  # the numbers of runs that a level may average over
FOLDS = 6
RARE = 12  # a label with fewer runs than this, and under a quarter of them all
DOFS = (3.0, 4.0, 8.0, 30.0)  # of Student's t
MOST_CHECKED = 48_000  # errors in a field, on which its intervals are calibrated
TINY = 1e-30  # a variance that stands for zero


@dataclass
class Distance:
    """How far points are from the runs, and what that does to a Gaussian process's variance."""

    kernel: Kernel
    anchors: Tensor  # (anchors, axes): z of well-spread runs
    spacing: float  # the median squared distance from an anchor to the next
    knots: Tensor  # (3, KNOTS): log d, log g and b

    @classmethod
    def fit(cls, process: GaussianProcess, rng: np.random.Generator) -> Distance:
        z = process.features[0]
        anchors = z[_spread_out(z, ANCHORS)]
        spacing = squared_distances(anchors, anchors).fill_diagonal_(torch.inf).amin(1).median()
        distance = cls(process.kernel, anchors, float(spacing.clamp(1e-12, 1e12)), z.new_empty(0))
        probes = moved(process.u[torch.from_numpy(rng.integers(len(z), size=PROBES))], len(z), 4, rng)
        at, size = process.kernel.features(probes)
        variance = ((process.variance(probes) - process.kernel.noise(probes)) / size**2).clamp(1e-12, 1)
        shares = torch.linspace(0, 1, KNOTS, dtype=z.dtype, device=z.device)
        log_d = distance.interpolated(at, anchors[:, :0])[1].quantile(shares) + 1e-6 * shares
        log_g = variance.log().quantile(shares)  # matching quantiles makes the curve rise
        of_runs = _interpolated(distance.of_runs(z)[1], log_d, log_g)
        beyond = (log_g.exp() - of_runs.quantile(0.98).exp()).clamp_min(0) ** 2
        distance.knots = torch.stack([log_d, log_g - of_runs.median(), beyond])
        return distance

    def interpolated(self, z: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        """The anchors' rows of `table`, averaged with inverse-distance weights at each point, and log d."""
        table = torch.cat([table, table.new_ones(len(table), 1)], 1)

        def summed(block: Tensor) -> Tensor:
            return torch.cat(
                [self._weights(part) @ table for part in distances_in_pieces(block, self.anchors)]
            )

        sums = torch.cat(side_by_side(summed, z.split(BLOCK), z.device))
        return sums[:, :-1] / sums[:, -1:], sums[:, -1].log() / -8

    def of_runs(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Those weights `(runs, anchors)` and log d at the runs, where an anchor leaves itself out."""
        squared = squared_distances(z, self.anchors)
        weights = self._weights(squared.masked_fill_(squared < 1e-3 * self.spacing, 1e6 * self.spacing))
        return weights / weights.sum(1, keepdim=True), weights.sum(1).log() / -8

    def _weights(self, squared: Tensor) -> Tensor:
        return squared.add_(1e-2 * self.spacing).reciprocal_().square_().square_()

    def growth(self, log_d: Tensor) -> tuple[Tensor, Tensor]:
        """g and b. Past the last knot, the deviation grows as the distance does."""
        further = (2 * (log_d - self.knots[0, -1]).clamp_min(0)).exp()
        log_g, beyond = (_interpolated(log_d, self.knots[0], values) for values in self.knots[1:])
        return (log_g.exp() * further)[:, None], (beyond * further)[:, None]


@dataclass
class FieldErrors:
    """The parts of the formula that belong to one field."""

    levels: Tensor  # (anchors, patterns): the log level is `offset` + levels @ `patterns`
    patterns: Tensor  # (patterns, values)
    offset: Tensor  # (values,)
    scatter: float  # f
    variance: Tensor  # (values,)
    dof: float
    to_mean_square: float  # from the squared scale of Student's t to the mean squared error
    residuals: Tensor  # (up to MAX_RESIDUALS, values): held-out errors over their spread, on the CPU
    rare: Tensor | None = None  # (inputs, values): r = u @ rare


class HeldOutRuns:
    """The runs that have a field, and their places among the anchors. Each has an `importance`."""

    def __init__(self, distance: Distance, u: Tensor, present: Tensor, importance: Tensor) -> None:
        self.present, self.importance, self.inputs = present, importance[present], u.shape[1]
        self.rare = u[present] * two_valued(u) * (u[present].sum(0) < min(RARE, int(present.sum()) / 4))
        z, size = distance.kernel.features(u[present])
        self.near, log_d = distance.of_runs(z)
        self.size, self.growth = size[:, None], distance.growth(log_d)[0]
        self.next_run = squared_distances(z, z).fill_diagonal_(torch.inf).argmin(1)
        squared = squared_distances(distance.anchors, z)
        reaches = (squared.kthvalue(min(count, len(z)), keepdim=True).values for count in NEIGHBOURS)
        self.windows = [(squared / reach).mul_(-3).clamp_min_(-60).exp_() for reach in reaches]

    def calibrated(self, values: Tensor, held_out: Tensor, fitted: Tensor) -> FieldErrors:
        """From a field's `values` at all the scored runs, and its errors when held out and when fitted.

        Levels from some runs are judged on the others. That chooses how local they are and how heavy the
        tails, and makes the 90% interval hold 90%.
        """
        errors = held_out[self.present] / self.size
        scatter = self._scatter(errors.nan_to_num(), fitted[self.present].nan_to_num() / self.size)
        rest = scatter + (1 - scatter) * self.growth
        squares = errors.square() / rest
        count = min(48, MOST_CHECKED // len(squares))
        checked = squares[:, torch.from_numpy(np.random.default_rng(0).permutation(squares.shape[1])[:count])]
        expected = [self._cross_validated(window, checked) for window in self.windows]
        fits = [_student(checked, own, self.importance) for own in expected]
        _, dof, widen = fits[best := fits.index(min(fits))]
        weight = self.importance[:, None] * rest * self.size**2
        to_mean_square = (weight * checked).nanmean() / (weight * widen * expected[best]).mean()

        levels = _log_means(self.windows[best], squares)
        offset, patterns, _ = principal_axes(levels, PATTERNS)
        levels = (levels - offset) @ patterns.T
        residuals = torch.zeros_like(held_out)
        residuals[self.present] = errors / (rest * (offset + self.near @ levels @ patterns).exp()).sqrt()
        return FieldErrors(
            levels=levels,
            patterns=patterns,
            offset=torch.where(
                squares.isnan().all(0), 0.0, offset + np.log(widen)
            ),  # 0: no run has the value
            scatter=scatter,
            variance=(values - values.nanmean(0)).square().nanmean(0).double().nan_to_num(1.0),
            dof=dof,
            to_mean_square=float(to_mean_square.nan_to_num(1.0)),
            residuals=residuals[:: 1 + len(values) // MAX_RESIDUALS].nan_to_num().float().cpu(),
            rare=self._of_rare_labels(held_out[self.present].nan_to_num(), scatter),
        )

    def _of_rare_labels(self, held_out: Tensor, scatter: float) -> Tensor | None:
        """A mean of k squares is uncertain, so it is taken over k - 1/2."""
        if not self.rare.any():
            return None
        return (1 - scatter) * self.rare.T @ held_out.square() / (self.rare.sum(0)[:, None] - 0.5).abs()

    def _cross_validated(self, window: Tensor, squares: Tensor) -> Tensor:
        """The level at each run, from the runs in the other folds."""
        runs = torch.arange(len(squares), device=squares.device)
        others = torch.stack(
            [squares.masked_fill(runs[:, None] % FOLDS == k, torch.nan) for k in range(FOLDS)], 1
        )
        levels = self.near @ _log_means(window, others.flatten(1))
        return levels.view_as(others)[runs, runs % FOLDS].exp()

    def _scatter(self, held_out: Tensor, fitted: Tensor) -> float:
        """The share of the held-out errors that is noise.

        A smoother that follows a share h of a run's noise has the error (1 - h) e there, where the held-out
        error e has the variance noise / (1 - h). So the mean product of the two errors is the noise. The part
        of it that the next run shares is misfit. Large errors are scaled down, so that all the runs count.
        """
        size = held_out.square().mean(1, keepdim=True)
        scale = (size + 4 * size.median() + TINY).rsqrt()
        held_out, fitted = held_out * scale, fitted * scale
        noise = (held_out * fitted).sum() - (held_out * fitted[self.next_run]).sum().clamp_min(0)
        most = 1 / (1 + (self.inputs + 1) / len(size))  # even a linear fit has an error of its own
        return float((noise / (held_out.square().sum() + TINY)).clamp(0, most))


@dataclass
class ErrorModel:
    """The error bars of the fields that share a kernel."""

    distance: Distance
    fields: dict[str, FieldErrors]

    def spread(self, u: Tensor, names: Sequence[str]) -> dict[str, Spread]:
        """The spread of these fields, with each one's values flattened."""
        own = [self.fields[name] for name in names]
        (z, size), table = self.distance.kernel.features(u), torch.cat([field.levels for field in own], 1)
        local, log_d = self.distance.interpolated(z, table)
        growth, beyond = self.distance.growth(log_d)
        spread = {}
        for name, field, levels in zip(names, own, local.split([len(f.patterns) for f in own], 1)):
            level = torch.addmm(field.offset, levels, field.patterns).exp_().mul_(size[:, None] ** 2)
            model = (level * ((1 - field.scatter) * growth)).addcmul_(beyond, field.variance)
            model = (model if field.rare is None else model.addmm_(u.clamp(0, 1), field.rare)).sqrt_()
            noise = level.mul_(field.scatter).sqrt_()
            spread[name] = Spread(model.cpu(), noise.cpu(), field.residuals, field.dof)
        return spread

    def mean_square(self, name: str, u: Tensor) -> float:
        """The expected squared error of a new run, averaged over a field's values and the points `u`."""
        sums = [self.spread(part, [name])[name].std(noise=True).square().mean(1) for part in u.split(512)]
        return self.fields[name].to_mean_square * float(torch.cat(sums).mean())

    def state(self) -> dict[str, Any]:
        distance = {**vars(self.distance), "kernel": vars(self.distance.kernel)}
        return {"distance": distance, "fields": {name: vars(field) for name, field in self.fields.items()}}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> ErrorModel:
        distance, fields = tensors(state["distance"], device), tensors(state["fields"], device)
        return cls(
            Distance(**{**distance, "kernel": Kernel(**distance["kernel"])}),
            {name: FieldErrors(**{**f, "residuals": f["residuals"].cpu()}) for name, f in fields.items()},
        )


def error_lengths(process: GaussianProcess, rng: np.random.Generator) -> Tensor:
    """For each input, the step over which the process's errors lose half their correlation."""
    kernel, runs = process.kernel, process.u
    a = runs[torch.from_numpy(rng.integers(len(runs), size=128))]
    a = (a + runs[squared_distances(a, runs).topk(min(3, len(runs)), largest=False).indices[:, -1]]) / 2
    b = moved(a, len(runs), 2, rng)
    both = torch.cat([a, b])
    explained, z = process.explained(both), kernel.features(both)[0]
    covariance = kernel(both, both) - explained.T @ explained
    correlated = covariance.diagonal(len(a)) > 0.5 * covariance.diag().clamp_min(0).view(2, -1).prod(0).sqrt()
    length = (z[: len(a)] - z[len(a) :]).norm(dim=1).quantile(correlated.double().mean())
    steps = 1e-4 * torch.eye(runs.shape[1], dtype=runs.dtype, device=runs.device)
    slopes = (kernel.features(a[:, None] + steps)[0] - z[: len(a), None]) / 1e-4
    return (length + 1e-12) / (slopes.square().sum(2).mean(0).sqrt() + 1e-12)


def _log_means(window: Tensor, squares: Tensor) -> Tensor:
    """The log of the mean of `squares` `(runs, values)`, with each row of `window` as the weights."""
    seen = squares.isfinite().to(window.dtype)
    mean = window @ squares.nan_to_num() / (window @ (seen[:, :1] if seen.all() else seen))
    return (mean.nan_to_num(float(squares.nanmean().nan_to_num())) + TINY).log()


def _student(squares: Tensor, expected: Tensor, weight: Tensor) -> tuple[float, float, float]:
    """The best Student's t: its negative log likelihood, its dof, and its squared scale over `expected`."""
    from scipy.stats import t

    counts = squares.isfinite() & (expected > 1e4 * TINY)
    if not counts.any():
        return 0.0, DOFS[-1], 1.0
    ratios, levels, weights = (
        part[counts].cpu().numpy()
        for part in (squares / expected, expected, weight[:, None].expand_as(counts))
    )
    share = min(1.0, 0.9 * (1 + 1 / len(squares)))  # a new run is one more
    decile, fits = max(np.quantile(ratios, share, weights=weights, method="inverted_cdf"), 1e-12), []
    for dof in DOFS:
        widen = decile / t.ppf(0.95, dof) ** 2
        losses = np.log(widen * levels) / 2 - t.logpdf(np.sqrt(ratios / widen), dof)
        fits.append((float(np.average(losses, weights=weights)), dof, float(widen)))
    return min(fits[: 2 if len(squares) < 100 else None])  # few runs cannot show that the tails are light


def _spread_out(z: Tensor, count: int) -> list[int]:
    """Up to `count` rows, each the farthest from those before it."""
    if len(z) <= count:
        return list(range(len(z)))
    distances, chosen = squared_distances(z, z).cpu().numpy(), [0]
    nearest = distances[0]
    while len(chosen) < count:
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen


def moved(u: Tensor, runs: int, most: float, rng: np.random.Generator) -> Tensor:
    """The points, moved in random directions: from well within the `runs`' spacing to `most`."""
    steps = np.geomspace(0.05 * runs ** (-1 / u.shape[1]), most, len(u))[:, None]
    return u + u.new_tensor(steps * rng.normal(size=u.shape) / u.shape[1] ** 0.5)


def _interpolated(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    right = torch.searchsorted(knots, x.contiguous()).clamp(1, len(knots) - 1)
    share = ((x - knots[right - 1]) / (knots[right] - knots[right - 1])).clamp(0, 1)
    return values[right - 1].lerp(values[right], share)
