"""Signals and images that are too large to load, and so stay in their HDF5 file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import h5py
import numpy as np

from icflib.errors import InputError

MAX_LOADED_BYTES = 2**29  # of one array
BLOCK_BYTES = 2**24


@dataclass
class Stored:
    """Some `rows` of an HDF5 dataset. Selecting few enough of them gives an ordinary array."""

    source: h5py.Dataset
    rows: np.ndarray
    cache: dict[str, np.ndarray] = field(default_factory=dict)  # shared by every selection
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()  # applied to the rows on loading

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.source.shape[1:]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.source.dtype == np.float32 else np.float64)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Any:
        first, *rest = rows if isinstance(rows, tuple) else (rows,)
        chosen = replace(self, rows=np.atleast_1d(picked := self.rows[first]))
        if chosen.nbytes > MAX_LOADED_BYTES and not rest:
            return chosen
        return np.asarray(chosen)[(slice(None) if np.ndim(picked) else 0, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Load, with one read for each run of consecutive rows."""
        values = np.empty(self.shape, dtype or self.dtype)
        starts = np.flatnonzero(np.diff(self.rows, prepend=-2) != 1).tolist()
        try:
            for start, stop in zip(starts, [*starts[1:], len(self)]):
                self.source.read_direct(
                    values, np.s_[self.rows[start] : self.rows[stop - 1] + 1], np.s_[start:stop]
                )
        except OSError as error:
            raise InputError(
                f"Cannot read {self.source.name} of {self.source.file.filename}: {error}"
            ) from None
        for step in self.steps:
            values[...] = step(values)
        return values

    def representative(self) -> np.ndarray:
        """Evenly spaced rows, and those with the least and greatest value and sum."""
        summary = row_summary(self)
        ends = [np.argmin(np.nan_to_num(sign * own, nan=np.inf)) for own in summary for sign in (1, -1)]
        spaced = np.arange(0, len(self), 1 + self.nbytes // (4 * BLOCK_BYTES))
        return np.asarray(self[np.union1d(spaced, ends)])


def lazily(source: h5py.Dataset) -> np.ndarray | Stored:
    """The dataset's values, left on disk if they are many. The file is then held open."""
    if source.ndim < 2 or source.dtype.kind not in "fiu":
        return source[...]
    if (stored := Stored(source, np.arange(len(source)))).nbytes <= MAX_LOADED_BYTES:
        return source[...]
    return replace(stored, source=h5py.File(source.file.id.reopen())[source.name])


def mapped(values: Any, step: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply a function that treats each row alone and keeps its shape. Values on disk stay there."""
    if isinstance(values, Stored):
        return replace(values, cache={}, steps=(*values.steps, step))
    return step(values)


def blocks(values: np.ndarray | Stored) -> Iterator[tuple[slice, np.ndarray]]:
    """Consecutive rows, a few megabytes at a time."""
    step = max(1, BLOCK_BYTES * len(values) // max(1, values.nbytes))
    for start in range(0, len(values), step):
        yield (rows := slice(start, start + step)), np.asarray(values[rows])


def row_summary(values: np.ndarray | Stored) -> np.ndarray:
    """The least, the greatest and the sum of each row, (3, N). An empty row has NaN in all three."""
    if not isinstance(values, Stored):
        flat = values.reshape(len(values), prod(values.shape[1:]))
        with np.errstate(all="ignore"):
            return np.array([np.fmin.reduce(flat, 1), np.fmax.reduce(flat, 1), flat.sum(1)])
    if not values.cache:
        whole = replace(values, rows=np.arange(len(values.source)))
        values.cache["summary"] = np.hstack([row_summary(block) for _, block in blocks(whole)])
    return values.cache["summary"][:, values.rows]
