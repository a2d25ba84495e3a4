"""Outputs as a few components, each of which gets a discrepancy of its own.

A scalar is one component. A signal or image has some *patterns*, the ways in which shifts change it, and
what they leave is split into *bands* from smooth to fine. So a smooth error is corrected even where the
fine detail is all noise.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

PATTERNS = 10
BAND_EDGES = (4, 12, 48, 256)  # in half waves across the signal or image


@dataclass
class Components:
    """Of one field. A pattern's coefficient is in units of the field's standard deviation."""

    shape: tuple[int, ...]
    patterns: Tensor  # (patterns, values), orthonormal
    unit: float

    @classmethod
    def of(cls, shape: tuple[int, ...], variance: float, changes: Tensor) -> Components:
        """From typical `changes` of the field, `(any, values)`."""
        values = changes.shape[1]
        if values <= PATTERNS:
            return cls(shape, torch.eye(values).to(changes), variance**0.5)
        level = torch.ones(1, values).to(changes) / values**0.5
        rest = torch.linalg.svd(changes - changes.mean(1, keepdim=True), full_matrices=False).Vh
        patterns = torch.linalg.qr(torch.cat([level, rest[: PATTERNS - 1]]).T).Q.T
        return cls(shape, patterns.contiguous(), (variance * values / len(patterns)) ** 0.5)

    def coefficients(self, values: Tensor) -> Tensor:
        """`(..., values)` to `(..., patterns)`."""
        return values @ self.patterns.T / self.unit

    @property
    def masks(self) -> np.ndarray:
        """Which cosine waves make up each band: `(bands, *shape)`."""
        if len(self.patterns) == self.patterns.shape[1]:
            return np.zeros((0, *self.shape), bool)
        orders = np.meshgrid(*map(np.arange, self.shape[-2:]), indexing="ij")
        band = np.broadcast_to(np.digitize(np.linalg.norm(orders, axis=0), BAND_EDGES), self.shape)
        return np.stack([band == index for index in np.unique(band)])

    def bands(self, values: Tensor) -> Tensor:
        """What the patterns leave of `(N, values)`, as `(bands, N, values)`."""
        from scipy.fft import dctn, idctn

        if not len(masks := self.masks):
            return values.new_zeros(0, *values.shape)
        rest, axes = values - values @ self.patterns.T @ self.patterns, range(-min(2, len(self.shape)), 0)
        waves = dctn(rest.reshape(len(rest), *self.shape).numpy(), axes=axes, norm="ortho")
        return torch.from_numpy(idctn(masks[:, None] * waves, axes=axes, norm="ortho")).flatten(2)

    def profiles(self, bands: Tensor) -> Tensor:
        """Where each band of `(bands, N, values)` has its variance: `(bands, values)`, with a mean of 1."""
        from scipy.ndimage import gaussian_filter

        energy = bands.square().mean(1).reshape(len(bands), *self.shape).numpy()
        axes = list(range(-min(2, len(self.shape)), 0))
        smooth = gaussian_filter(energy, [self.shape[axis] / 24 for axis in axes], axes=axes)
        profile = torch.from_numpy(smooth).flatten(1) + 1e-300
        return 0.9 * profile / profile.mean(1, keepdim=True) + 0.1
