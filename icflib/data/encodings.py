"""Inputs that are not one number, as the columns that a model sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import labels, numbers
from icflib.data.field import Field
from icflib.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

MAX_CATEGORIES = 64
MAX_COMPONENTS = 32
LOST = 1e-5  # the share of a signal's variance that its components may leave out
QUIET = 0.1  # a time at which the signals vary by less than this share of the most is not enlarged further
MAJOR = 0.05  # a component with this share of the first one's standard deviation fills the range 0 to 1


@dataclass
class OneHot:
    """A category, as a column for each label that is 1 for that label and 0 for the others."""

    name: str
    labels: list[str]

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> OneHot:
        found = np.unique(values).tolist()
        if len(found) > MAX_CATEGORIES:
            raise InputError(
                f"Input {name!r} is text, such as {found[-1]!r}, with {len(found):,} different values; a "
                f"category has at most {MAX_CATEGORIES}. Give numbers as numbers, and names as `names`."
            )
        return cls(name, found)

    @property
    def columns(self) -> list[str]:
        return [f"{self.name} = {label}" for label in self.labels]

    def fields(self) -> dict[str, Field]:
        ends = np.array([len(self.labels) == 1, 1.0])
        return {column: Field.fit(column, ends, log=False) for column in self.columns}

    def rows(self, given: Any) -> np.ndarray:
        """`(N,)` of text, from one label or many."""
        return np.atleast_1d(labels(given))

    def index(self, values: Any) -> np.ndarray:
        """Each value's place among the labels."""
        distinct, where = np.unique(self.rows(values), return_inverse=True)
        if unknown := [label for label in distinct.tolist() if label not in self.labels]:
            raise InputError(f"Input {self.name!r} is {unknown[0]!r}, which is none of {self.labels}.")
        return np.array([self.labels.index(label) for label in distinct], int)[where]

    def encode(self, values: Any) -> Tensor:
        return _tensor(np.eye(len(self.labels))[self.index(values)])

    def decode(self, columns: Tensor) -> np.ndarray:
        """The label of the largest column."""
        return np.array(self.labels)[columns.argmax(-1).cpu().numpy()]


@dataclass
class SignalBasis:
    """A signal, as its principal components: signal = mean + spread × (columns @ basis).

    Each time is divided by its own spread first, so that the foot of a pulse counts beside its peak. Once
    scaled, a major component spans 0 to 1, and a minor one only its share, `weights`, about the middle.
    """

    name: str
    mean: np.ndarray  # (L,)
    spread: np.ndarray  # (L,)
    basis: np.ndarray  # (components, L), orthonormal
    ends: np.ndarray  # (2, components): the least and the greatest in the simulations
    weights: np.ndarray  # (components,)
    envelope: np.ndarray  # (2, L): the least and the greatest simulated value at each time
    tolerance: float  # of the root mean square that the components leave out, in units of `spread`

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> SignalBasis:
        envelope = np.array([values.min(0), values.max(0)], float)
        mean, std = values.mean(0, dtype=float), values.std(0, dtype=float)
        if np.ptp(envelope, axis=0).max() <= 4 * np.finfo(values.dtype).eps * abs(mean).max():
            spread, none = np.full(len(mean), abs(mean).max() or 1.0), np.zeros((1, len(mean)))
            return cls(name, mean, spread, none, np.zeros((2, 1)), np.zeros(1), envelope, 0.01)
        spread = np.maximum(std, QUIET * std.max())
        z = (values - mean) / spread
        sample = z[np.random.default_rng(0).permutation(len(z))[: max(512, 2**21 // len(mean))]]
        _, sizes, basis = np.linalg.svd(sample, full_matrices=False)
        left_out = np.append(np.cumsum(sizes[::-1] ** 2)[::-1], 0)  # by the first 0, 1, 2... components
        count = min(int(np.argmax(left_out <= LOST * left_out[0])), MAX_COMPONENTS)
        basis = basis[:count] * np.where(basis[:count].sum(1, keepdims=True) < 0, -1, 1)
        noise = len(sizes) ** 0.5 * np.median(sizes) if left_out[count] > LOST * left_out[0] else 0
        full = np.clip(noise, MAJOR * sizes[0], sizes[0])  # the many components of noise stay small together
        columns = z @ basis.T
        ends, weights = np.array([columns.min(0), columns.max(0)]), np.minimum(sizes[:count] / full, 1)
        missed = np.sqrt(np.mean((z - columns @ basis) ** 2, axis=1))
        tolerance = max(1.5 * missed.max(), 0.5 * np.sqrt(np.mean(z**2)))
        return cls(name, mean, spread, basis, ends, weights, envelope, float(tolerance))

    @property
    def columns(self) -> list[str]:
        return [f"{self.name} component {k + 1}" for k in range(len(self.basis))]

    @property
    def steady(self) -> np.ndarray:
        """The value at each time at which every simulation had the same, and NaN at the others."""
        return np.where(self.envelope[0] == self.envelope[1], self.envelope[0], np.nan)

    def fields(self) -> dict[str, Field]:
        half = np.ptp(self.ends, axis=0) / 2 / np.maximum(self.weights, 1e-300)
        limits = self.ends.mean(0)[:, None] + half[:, None] * [-1, 1]
        return {column: Field.fit(column, ends, log=False) for column, ends in zip(self.columns, limits)}

    def rows(self, given: Any) -> np.ndarray:
        """`(N, L)`, from one signal or many."""
        given = given.tolist() if getattr(given, "dtype", None) == np.dtype(object) else given
        values = np.asarray(numbers(self.name, given))
        if values.shape[-1:] != self.mean.shape or values.ndim > 2:
            raise InputError(
                f"Input {self.name!r} has shape {values.shape}, but is a signal of {len(self.mean)} points. "
                "For one on another grid, give a Dataset with its `axes`; the simulations need theirs too."
            )
        return np.atleast_2d(values)

    def encode(self, values: Any) -> Tensor:
        """`(..., L)` to `(..., components)`. A tensor keeps its device and its gradient."""
        values = _tensor(values)
        return (values - values.new_tensor(self.mean)) @ values.new_tensor((self.basis / self.spread).T)

    def decode(self, columns: Any) -> Tensor:
        columns = _tensor(columns)
        return columns.new_tensor(self.mean) + columns @ columns.new_tensor(self.basis * self.spread)

    def unlike(self, values: np.ndarray) -> np.ndarray:
        """Which signals have a feature that the components cannot express, and that a model so cannot see."""
        z = (values - self.mean) / self.spread
        missed = np.einsum("nl,nl->n", z, z) - np.sum((z @ self.basis.T) ** 2, axis=1)
        return np.asarray(missed > len(self.mean) * self.tolerance**2)


Encoding = OneHot | SignalBasis


def _tensor(values: Any) -> Tensor:
    import torch  # late, because `icflib tell` checks its points here and should start quickly

    return values.double() if torch.is_tensor(values) else torch.tensor(values, dtype=torch.float64)


def encoding_from_state(state: Mapping[str, Any]) -> Encoding:
    return OneHot(**state) if "labels" in state else SignalBasis(**state)
