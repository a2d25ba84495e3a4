"""An emulator's error bars, in a form that is quick to evaluate. For each value of a field,

    variance(x) = level(x) s(x)^2 [f + (1 - f) g(d(x))] + (the field's variance) b(d(x))

- d is the distance from the runs, in the kernel's own coordinates, and s is the kernel's size.
- g is the Gaussian process's variance at that distance, over its value at a typical held-out run.
- level is a local mean of the squared held-out errors, each divided by the rest of its term.
- f is the share of those errors that is the simulator's own scatter.
- b is 0 among the runs and reaches 1 where the process knows nothing, however small the errors were.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.emulator.components import principal_axes
from icflib.emulator.gaussian_process import GaussianProcess, Kernel, in_pieces, squared_distances
from icflib.model.base import tensors
from icflib.model.prediction import MAX_RESIDUALS, Spread

ANCHORS = 768  # runs from which distances are measured
PROBES, KNOTS = 384, 25  # points at which the process's variance is found, and kept
PATTERNS = 12  # principal components of a signal's or image's log level
NEIGHBOURS = (12, 48, 400)  # the numbers of runs that a level may average over
DOFS = (3.0, 4.0, 8.0, 30.0)  # of Student's t
MOST_CHECKED = 64  # values of a field, on which its intervals are calibrated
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
        probes = _moved(process.u[rng.integers(len(z), size=PROBES)], len(z), 4, rng)
        at, size = process.kernel.features(probes)
        variance = (1 - process.explained(probes).square().sum(0) / size**2).clamp_min(1e-12)
        shares = torch.linspace(0, 1, KNOTS, dtype=z.dtype, device=z.device)
        log_d = distance.weights(at)[1].quantile(shares) + 1e-6 * shares
        log_g = variance.log().quantile(shares)  # matching quantiles makes the curve rise
        of_runs = _interpolated(distance.weights(z, own=False)[1], log_d, log_g)
        beyond = (log_g.exp() - of_runs.quantile(0.98).exp()).clamp_min(0) ** 2
        distance.knots = torch.stack([log_d, log_g - of_runs.median(), beyond])
        return distance

    def weights(self, z: Tensor, own: bool = True) -> tuple[Tensor, Tensor]:
        """Inverse-distance weights `(N, anchors)`, and log d. Unless `own`, an anchor leaves itself out."""
        squared = squared_distances(z / self.spacing**0.5, self.anchors / self.spacing**0.5)
        if not own:
            squared.masked_fill_(squared < 1e-3, 1e6)
        weights = squared.add_(1e-2).reciprocal_().square_().square_()
        total = weights.sum(1, keepdim=True)
        return weights.div_(total), total[:, 0].log() / -8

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
    residuals: Tensor  # (up to MAX_RESIDUALS, values): held-out errors over their spread


@dataclass
class ErrorModel:
    """The error bars of the fields that share a kernel."""

    distance: Distance
    fields: dict[str, FieldErrors]

    def add(
        self, name: str, u: Tensor, values: Tensor, held_out: Tensor, fitted: Tensor, weight: Tensor
    ) -> None:
        """Calibrate a field on its `values` at runs `u`, and the errors there when held out and when fitted.

        Each run has a `weight`. Levels from some of the runs are judged on the others, which chooses
        how local they are and how heavy the tails, and makes the 90% interval hold 90%.
        """
        present = held_out.isfinite().any(1)
        z, size = self.distance.kernel.features(u[present])
        errors, weight = held_out[present] / size[:, None], weight[present]
        near, log_d = self.distance.weights(z, own=False)
        scatter = _scatter(z, errors.nan_to_num(), fitted[present].nan_to_num() / size[:, None], u.shape[1])
        rest = scatter + (1 - scatter) * self.distance.growth(log_d)[0]
        squares = errors.square() / rest
        checked = squares[:, :: -(-squares.shape[1] // MOST_CHECKED)]
        to_anchors, trials = squared_distances(self.distance.anchors, z), []
        folds = 8 if len(z) <= 600 else 2
        for neighbours in NEIGHBOURS:
            expected = torch.empty_like(checked)
            for fold in range(folds):
                own = torch.arange(len(z), device=z.device) % folds == fold
                levels = _log_levels(to_anchors[:, ~own], checked[~own], neighbours)
                expected[own] = (near[own] @ levels).exp()
            trials.append((*_student(checked, expected, weight), neighbours, expected))
        _, dof, widen, neighbours, expected = min(trials, key=lambda trial: trial[0])
        importance = weight[:, None] * rest * size[:, None] ** 2
        to_mean_square = (importance * checked).nanmean() / (importance * widen * expected).mean()

        levels = _log_levels(to_anchors, squares, neighbours) + np.log(widen)
        offset, patterns, _ = principal_axes(levels, PATTERNS)
        variance = (values - values.nanmean(0)).square().nanmean(0).double().nan_to_num(1.0)
        offset = torch.where(squares.isnan().all(0), 0.0, offset)  # a value that no run has may be anything
        residuals = torch.zeros_like(held_out)
        residuals[present] = errors.nan_to_num() / (rest * (near @ levels).exp()).sqrt()
        self.fields[name] = FieldErrors(
            (levels - levels.mean(0)) @ patterns.T,
            patterns,
            offset,
            scatter,
            variance,
            dof,
            float(to_mean_square.nan_to_num(1.0)),
            residuals[:: 1 + len(u) // MAX_RESIDUALS].float().cpu(),
        )

    def spread(self, u: Tensor, names: Sequence[str]) -> dict[str, Spread]:
        """The spread of these fields, with each one's values flattened."""
        own = [self.fields[name] for name in names]
        (z, size), table = self.distance.kernel.features(u), torch.cat([field.levels for field in own], 1)
        parts = map(self.distance.weights, in_pieces(z, len(table)))
        local, log_d = map(torch.cat, zip(*((near @ table, log_d) for near, log_d in parts)))
        growth, beyond = self.distance.growth(log_d)
        spread = {}
        for name, field, levels in zip(names, own, local.split([len(f.patterns) for f in own], 1)):
            level = torch.addmm(field.offset, levels, field.patterns).exp_().mul_(size[:, None] ** 2)
            model = (level * ((1 - field.scatter) * growth)).addcmul_(beyond, field.variance).sqrt_()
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
    a = runs[rng.integers(len(runs), size=128)]
    a = (a + runs[squared_distances(a, runs).topk(min(3, len(runs)), largest=False).indices[:, -1]]) / 2
    b = _moved(a, len(runs), 2, rng)
    both = torch.cat([a, b])
    explained, z = process.explained(both), kernel.features(both)[0]
    covariance = kernel(both, both) - explained.T @ explained
    correlated = covariance.diagonal(len(a)) > 0.5 * covariance.diag().clamp_min(0).view(2, -1).prod(0).sqrt()
    length = (z[: len(a)] - z[len(a) :]).norm(dim=1).quantile(correlated.double().mean())
    steps = 1e-4 * torch.eye(runs.shape[1], dtype=runs.dtype, device=runs.device)
    slopes = (kernel.features(a[:, None] + steps)[0] - z[: len(a), None]) / 1e-4
    return (length + 1e-12) / (slopes.square().sum(2).mean(0).sqrt() + 1e-12)


def _scatter(z: Tensor, held_out: Tensor, fitted: Tensor, inputs: int) -> float:
    """The share of the held-out errors that is noise.

    A smoother that follows a share h of a run's noise has the error (1 - h) e there, where e is the
    held-out error and has the variance noise / (1 - h). So the mean product of the two errors is the noise.
    The part of it that the next run shares is misfit. Large errors are scaled down, so that all runs count.
    """
    next_run = squared_distances(z, z).fill_diagonal_(torch.inf).argmin(1)
    size = held_out.square().mean(1, keepdim=True)
    scale = (size + 4 * size.median() + TINY).rsqrt()
    held_out, fitted = held_out * scale, fitted * scale
    noise = (held_out * fitted).sum() - (held_out * fitted[next_run]).sum().clamp_min(0)
    return float((noise / (held_out.square().sum() + TINY)).clamp(0, 1 / (1 + (inputs + 1) / len(z))))


def _log_levels(distances: Tensor, squares: Tensor, neighbours: int) -> Tensor:
    """For each row of squared `distances` to runs, the log of their mean `squares` over the nearest."""
    reach = distances.kthvalue(min(neighbours, distances.shape[1]), dim=1, keepdim=True).values
    weights = (distances / (reach + TINY)).mul_(-3).clamp_min_(-60).exp_()
    mean = weights @ squares.nan_to_num() / (weights @ squares.isfinite().to(weights.dtype))
    return (mean.nan_to_num(float(squares.nanmean())) + TINY).log()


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


def _moved(u: Tensor, runs: int, most: float, rng: np.random.Generator) -> Tensor:
    """The points, moved in random directions: from well within the `runs`' spacing to `most`."""
    steps = np.geomspace(0.05 * runs ** (-1 / u.shape[1]), most, len(u))[:, None]
    return u + u.new_tensor(steps * rng.normal(size=u.shape) / u.shape[1] ** 0.5)


def _interpolated(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    right = torch.searchsorted(knots, x.contiguous()).clamp(1, len(knots) - 1)
    share = ((x - knots[right - 1]) / (knots[right] - knots[right - 1])).clamp(0, 1)
    return values[right - 1].lerp(values[right], share)
