"""Smooth random functions, as sums of waves (random Fourier features; Rahimi and Recht, 2007)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from icflib.model.prediction import Spread

WAVES = 64
SMOOTHNESS = 5  # the frequencies' degrees of freedom: twice the order of the Matérn kernel that they give


def frequencies(rng: np.random.Generator, *shape: int) -> Tensor:
    """Frequencies `(..., dimensions, waves)` for a Matérn 5/2 kernel of unit length."""
    stretch = np.sqrt(rng.chisquare(SMOOTHNESS, (*shape[:-2], 1, shape[-1])) / SMOOTHNESS)
    return torch.from_numpy(rng.standard_normal(shape) / stretch)


def waves(x: Tensor, frequencies: Tensor) -> Tensor:
    """Features `(..., N, 2 × waves)` of unit length, whose inner products approximate the kernel."""
    phase = x @ frequencies
    return torch.cat([phase.cos(), phase.sin()], -1) / phase.shape[-1] ** 0.5


def heavy_tails(uniform: np.ndarray, dof: float) -> Tensor:
    """Factors that turn normal draws into Student's t, from `uniform` numbers."""
    from scipy.special import gammaincinv

    return torch.from_numpy(
        (gammaincinv(dof / 2, uniform) * 2 / dof) ** -0.5 if np.isfinite(dof) else 1 + 0 * uniform
    )


def smooth_errors(
    x: Tensor, spread: Mapping[str, Spread], fields: Sequence[str], count: int, seed: int
) -> dict[str, Tensor]:
    """Draws `(count, N, *shape)` at coordinates `x`, each as large as its field's `spread` says.

    Values go together as their held-out residuals did. `spread` has every field of the model, so that the
    draws do not depend on which `fields` are asked for.
    """
    rng, loadings = np.random.default_rng(seed), _loadings(spread)
    basis = waves(x.double(), frequencies(rng, x.shape[1], WAVES))
    tail, factors = rng.uniform(size=count), len(next(iter(loadings.values())))
    weights = torch.from_numpy(rng.standard_normal((count, 2 * WAVES, factors), np.float32)).double()
    draws = {}
    for name in fields:
        own, mix = spread[name], loadings[name]
        unit = basis @ (weights @ mix) if mix.shape[1] < len(x) else basis @ weights @ mix
        unit *= heavy_tails(tail, own.dof)[:, None, None]
        draws[name] = unit.reshape(count, len(x), *own.model.shape[1:]) * own.model
    return draws


def _loadings(spread: Mapping[str, Spread]) -> dict[str, Tensor]:
    """For each field, `(factors, values)` with columns of unit length and the residuals' correlations."""
    rows, parts = max(len(own.residuals) for own in spread.values()), []
    for index, own in enumerate(spread.values()):
        part = torch.zeros(rows + len(spread), own.model.shape[1:].numel(), dtype=torch.float64)
        part[: len(own.residuals)] = own.residuals.reshape(len(own.residuals), -1).nan_to_num()
        part[rows + index] = part.norm(dim=0) == 0  # values with no residuals vary on their own
        parts.append(part / part.norm(dim=0))
    every = torch.cat(parts, 1)
    if every.shape[1] < len(every):
        every = torch.linalg.qr(every, mode="r").R
    return dict(zip(spread, every.split([part.shape[1] for part in parts], 1)))
