"""One field as a few principal components, also where some of its values are missing."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.data.scaling import Field

MAX_COMPONENTS = 128
EXACT_SIZE = 512  # a matrix with more rows and columns than this gets a randomised decomposition
SHRINKAGES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # in the rounds that fill gaps, as shares of the variance


@dataclass
class PrincipalComponents:
    """One scaled field as coefficients whose variances add up to 1: values = mean + coefficients @ basis.

    Signals that were each divided by their own peak have a kink wherever another feature becomes the
    tallest. They are coded with a mean of 1 instead, which is smooth, and divided by their peak on decoding.
    """

    mean: Tensor  # (values,)
    basis: Tensor  # (components, values), with orthogonal rows of one length
    zero: float = 0.0  # the scaled value of a physical zero
    peak: float | None = None  # above `zero`, where every run has the same

    @classmethod
    def fit(cls, field: Field, scaled: Tensor, may_be_peaked: bool) -> tuple[PrincipalComponents, Tensor]:
        """The code of these runs `(N, values)`, and the standard deviation of each coefficient."""
        y, zero, peak = scaled[scaled.isfinite().any(1)].double(), -field.low / field.span, None
        if may_be_peaked and not field.log and _peaked(y - zero):
            peak, y = float(y.amax(1).mean()) - zero, _over_mean(y - zero)
        filled = torch.where(y.isnan(), y.nanmean(0).nan_to_num(float(y.nanmean())), y)
        for shrinkage in SHRINKAGES if y.isnan().any() else ():
            mean, axes, sizes = principal_axes(filled, MAX_COMPONENTS)
            filled = _completed(y, mean, axes * sizes[:, None], shrinkage)
        mean, axes, sizes = principal_axes(filled, MAX_COMPONENTS)
        if (size := sizes.norm()) < 1e-12:  # the field has not varied
            return cls(mean, 0 * axes[:1], zero, peak), 0 * sizes[:1]
        return cls(mean, axes * size, zero, peak), sizes / size

    def encode(self, scaled: Tensor, sizes: Tensor) -> Tensor:
        """Scaled `(N, values)` to `(N, components)`, which are NaN for a run that has no value at all."""
        y = scaled.double() if self.peak is None else _over_mean(scaled.double() - self.zero)
        if (partial := y.isnan().any(1) & y.isfinite().any(1)).any():
            y = y.clone()
            y[partial] = _completed(y[partial], self.mean, self.basis * sizes[:, None], SHRINKAGES[-1])
        return (y - self.mean) @ self.basis.T / self.basis[0].square().sum().clamp_min(1e-300)

    def decode(self, coefficients: Tensor) -> Tensor:
        """`(N, components)` to scaled `(N, values)`."""
        y = torch.addmm(self.mean, coefficients, self.basis)
        return y if self.peak is None else self.zero + self.peak * y / y.amax(1, keepdim=True)


def principal_axes(y: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of the rows, up to `most` unit axes along which they vary, and the deviation along each."""
    centred = y - (mean := y.mean(0))
    if min(y.shape) > EXACT_SIZE:  # subspace iteration: Halko, Martinsson and Tropp, SIAM Review 53 (2011)
        span = y.new_tensor(np.random.default_rng(0).normal(size=(len(y), most + 32)))
        for _ in range(2):
            span = torch.linalg.qr(centred @ torch.linalg.qr(centred.T @ span).Q).Q
        centred = span.T @ centred
    _, sizes, axes = torch.linalg.svd(centred, full_matrices=False)
    kept = int((sizes > 1e-6 * sizes[0]).sum().clamp(1, most))
    return mean, axes[:kept], sizes[:kept] / len(y) ** 0.5


def _completed(y: Tensor, mean: Tensor, loadings: Tensor, shrinkage: float) -> Tensor:
    """`y` with each NaN replaced by its expectation, if rows are mean + (standard normals) @ loadings.

    Each row has its own ridge regression on the values that it has. Conjugate gradients solve them together.
    """
    seen, variances = y.isfinite(), loadings.square().sum(1)
    ridge = shrinkage * variances.sum() + 1e-300
    residual = (y - mean).nan_to_num() @ loadings.T
    solution, direction, before = torch.zeros_like(residual), torch.zeros_like(residual), y.new_ones(())
    for _ in range(min(len(loadings), 20)):
        scaled = residual / (variances + ridge)
        now = (residual * scaled).sum(1, keepdim=True) + 1e-300
        direction, before = scaled + now / before * direction, now
        image = (direction @ loadings * seen) @ loadings.T + ridge * direction
        step = now / ((direction * image).sum(1, keepdim=True) + 1e-300)
        solution, residual = solution + step * direction, residual - step * image
    return torch.where(seen, y, mean + solution @ loadings)


def _over_mean(y: Tensor) -> Tensor:
    return y / y.mean(1, keepdim=True)


def _peaked(y: Tensor) -> bool:
    """Whether the rows are whole and non-negative, and share the height of a peak that is no plateau."""
    if y.shape[1] < 3 or y.isnan().any() or y.max() <= 0 or y.min() < -1e-6 * y.max():
        return False
    first, second = y.topk(2).values.T
    return bool(
        first.min() > (1 - 1e-6) * first.max() and (second < (1 - 1e-6) * first).double().mean() > 0.9
    )
