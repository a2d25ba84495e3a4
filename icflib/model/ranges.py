"""The values that one input may take: numbers, categories or signals.

Each kind maps `size` coordinates of the unit cube to `width` columns of a matrix of floats, and those columns
to the values that users see. A fixed input has no coordinate.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from icflib.data.dataset import numbers
from icflib.data.encodings import OneHot, SignalBasis
from icflib.errors import InputError

SAME = 1e-4  # of each range: points this close are one point, as after rounding in an input deck
MAX_FREE_COMPONENTS = 12
SLIGHT = 0.1  # a signal's component of less weight than this is held at its mean


class Range(NamedTuple):
    """Values spread evenly from `low` to `high`, or evenly in the logarithm. Equal ends fix the value.

    With `quantiles`, at even steps of probability from `low` to `high`, they are spread as those say.
    """

    low: float
    high: float
    log: bool = False
    whole: bool = False
    quantiles: tuple[float, ...] = ()

    @classmethod
    def checked(cls, name: str, given: Any, log: bool, whole: bool = False, may_fix: bool = True) -> Range:
        """From (low, high), or from one number if it `may_fix` the value."""
        ends = numbers(name, given)
        pair = ends.shape == (2,) and ends[0] < ends[1]
        fixed = may_fix and ends.shape in ((), (2,)) and ends.flat[0] == ends.flat[-1]
        if not (pair or fixed) or not np.isfinite(ends).all():
            other = ", or one to fix it" if may_fix else ""
            raise InputError(
                f"The bounds of {name!r} must be two finite numbers, low then high{other}; got {given}."
            )
        if log and ends.min() <= 0:
            raise InputError(f"{name!r} is spread evenly in its logarithm, so must be positive; got {given}.")
        if whole and (ends % 1).any():
            raise InputError(f"{name!r} is a whole number, so its bounds must be; got {given}.")
        return cls(float(ends.min()), float(ends.max()), log, whole)

    @property
    def size(self) -> int:
        return int(self.low < self.high)

    @property
    def width(self) -> int:
        return 1

    def at(self, share: np.ndarray) -> np.ndarray:
        """The values at these shares of the range. Each whole number has an equal cell."""
        if self.quantiles:
            return np.interp(share, np.linspace(0, 1, len(self.quantiles)), self.quantiles)
        low, high = self.low, self.high + self.whole
        values = low * (high / low) ** share if self.log else low + (high - low) * share
        return np.clip(np.floor(values) if self.whole else values, self.low, self.high)

    def share(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `at`, which goes on beyond the ends. A whole number is in the middle of its cell."""
        if self.quantiles:
            return np.interp(values, self.quantiles, np.linspace(0, 1, len(self.quantiles)))
        low, high, values = self.low, self.high + self.whole, values + self.whole / 2
        if self.log:
            return np.log(np.maximum(values, np.finfo(float).tiny) / low) / np.log(high / low)
        return (values - low) / (high - low)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self.at(unit if self.size else np.zeros((len(unit), 1)))

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        return self.share(x) if self.size else x[:, :0]

    def outside(self, x: np.ndarray) -> np.ndarray:
        if self.whole:
            return (x < self.low) | (x > self.high) | (x % 1 != 0)
        return (
            abs(self.share(x) - 0.5) > 0.5 + SAME if self.size else abs(x - self.low) > SAME * abs(self.low)
        )

    def values(self, x: np.ndarray) -> np.ndarray:
        return x[:, 0].astype(int if self.whole and not (x % 1).any() else float)


@dataclass
class Categories:
    """The `allowed` labels, equally likely. The column is a label's place among all those of `encoding`."""

    encoding: OneHot
    allowed: list[str]
    width = 1

    @property
    def size(self) -> int:
        return int(len(self.allowed) > 1)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        cells = Range(0, len(self.allowed) - 1, whole=True).from_unit(unit).astype(int)
        return self.encoding.index(self.allowed)[cells].astype(float)

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        cells = np.full(len(self.encoding.labels), -1)
        cells[self.encoding.index(self.allowed)] = range(len(self.allowed))
        return Range(0, len(self.allowed) - 1, whole=True).to_unit(cells[x.astype(int)])

    def outside(self, x: np.ndarray) -> np.ndarray:
        return ~np.isin(x, self.encoding.index(self.allowed))

    def values(self, x: np.ndarray) -> np.ndarray:
        return np.array(self.encoding.labels)[x[:, 0].astype(int)]


@dataclass
class Signals:
    """Signals like the simulated ones, or one `fixed` signal. The columns are the signal itself.

    Each leading principal component has a coordinate, its quantile among the `simulated` ones. Independent
    coordinates so give signals with the simulations' mean and covariance.
    """

    encoding: SignalBasis
    simulated: np.ndarray  # (runs, components)
    fixed: np.ndarray | None = None

    @property
    def size(self) -> int:
        leading = int(np.sum(self.encoding.weights >= SLIGHT))
        return min(leading, MAX_FREE_COMPONENTS) if self.fixed is None else 0

    @property
    def width(self) -> int:
        return len(self.encoding.mean)

    @cached_property
    def _quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        shares = np.linspace(0, 1, 33)
        return shares, np.quantile(self.simulated[:, : self.size], shares, axis=0).T

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        if self.fixed is not None:
            return np.tile(self.fixed, (len(unit), 1))
        (shares, quantiles), columns = self._quantiles, np.zeros((len(unit), len(self.encoding.basis)))
        for k, own in enumerate(quantiles):
            columns[:, k] = np.interp(unit[:, k], shares, own)
        return self.encoding.decode(columns).numpy().clip(*self.encoding.envelope)

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        (shares, quantiles), unit = self._quantiles, self.encoding.encode(x).numpy()[:, : self.size]
        for k, own in enumerate(quantiles):
            unit[:, k] = np.interp(unit[:, k], own, shares)
        return unit

    def outside(self, x: np.ndarray) -> np.ndarray:
        low, high = self.encoding.envelope if self.fixed is None else (self.fixed, self.fixed)
        return (x < low - SAME * self.encoding.spread) | (x > high + SAME * self.encoding.spread)

    def values(self, x: np.ndarray) -> np.ndarray:
        return x.copy()


Domain = Range | Categories | Signals
