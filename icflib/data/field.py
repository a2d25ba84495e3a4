"""One quantity's map from physical units to the range from 0 to 1."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


def spans_decades(values: np.ndarray) -> bool:
    """True if the values are positive, cover a factor of ten, and are less skewed in the logarithm.

    The last test keeps a quantity that is spread evenly from near zero on its linear scale.
    """
    if not 0 < 10 * float(np.nanmin(values)) <= np.nanmax(values):
        return False
    sample = values[:: 1 + values.size // 2**20].astype(float)
    sample = sample[np.isfinite(sample)]

    def skew(x: np.ndarray) -> float:
        return abs(np.mean(((x - x.mean()) / (x.std() or 1)) ** 3))

    return bool(skew(np.log(sample)) < skew(sample / np.nanmax(values)))


@dataclass(frozen=True)
class Field:
    """One learned quantity: scaled = (value, or its logarithm, - low) / span."""

    name: str
    shape: tuple[int, ...]
    log: bool
    low: float
    span: float
    constant: bool
    variance: float  # of the scaled values over the simulations; squared errors are reported in this unit

    @classmethod
    def fit(cls, name: str, values: np.ndarray, log: bool | None = None) -> Field:
        """Fit to the simulations' values. `log=None` decides from the values."""
        if np.isnan(values).all():
            raise InputError(f"{name!r} has no value in any simulation; leave it out.")
        log = spans_decades(values) if log is None else log
        if log and np.nanmin(values) <= 0:
            raise InputError(f"{name!r} cannot be logged: a simulation has the value {np.nanmin(values):g}.")
        values = np.log(values) if log else values
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if high - low <= 4 * np.finfo(values.dtype).eps * abs(high):
            return cls(name, values.shape[1:], log, low, 1.0 if log else abs(low) or 1.0, True, 1.0)
        sample = (values[:: 1 + values.size // 2**23] - low) / (high - low)
        variance = float(
            np.ma.masked_invalid(sample).var(axis=0).filled(0).mean()
            if sample.ndim > 1
            else np.nanvar(sample)
        )
        return cls(name, values.shape[1:], log, low, high - low, False, variance if variance > 1e-14 else 1.0)

    @property
    def kind(self) -> str:
        """`scalars`, `signals` or `images`."""
        return ("scalars", "signals", "images", "images")[len(self.shape)]

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest simulated value."""
        ends = self.low + np.array([0, self.span * (not self.constant)])
        low, high = (np.exp(ends) if self.log else ends).tolist()
        return low, high

    def scale(self, values: Tensor) -> Tensor:
        return ((values.log() if self.log else values) - self.low) / self.span

    def unscale(self, scaled: Tensor) -> Tensor:
        values = scaled.double() * self.span + self.low
        return values.exp() if self.log else values

    def slope(self, values: Any) -> Any:
        """d(physical) / d(scaled) at these physical values."""
        return self.span * values if self.log else self.span
