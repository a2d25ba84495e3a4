"""Linear centred kernel alignment (Kornblith et al., ICML 2019)."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

MIN_POINTS = 3  # two centred points always align perfectly


def cka(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The similarity, from 0 to 1, of two descriptions `(points, ..., features)` of the same points.

    It ignores rotation, scale and shift. It is NaN with under three points, or if either does not vary.
    """
    x, y = (np.moveaxis(np.asarray(a, dtype=float), 0, -2) for a in (first, second))
    if x.shape[-2] < MIN_POINTS:
        return np.full(x.shape[:-2], np.nan)
    x, y = (a - a[..., :1, :] for a in (x, y))  # makes features that never vary exactly zero
    x, y = (a - a.mean(-2, keepdims=True) for a in (x, y))

    def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.square(a.mT @ b).sum((-2, -1))

    scale = np.sqrt(overlap(x, x) * overlap(y, y))
    return overlap(x, y) / np.where(scale > 0, scale, np.nan)


def grouped_cka(pairs: Sequence[tuple[ArrayLike, ArrayLike]], groups: Sequence[Hashable]) -> np.ndarray:
    """Pool the pairs of each group, take each pool's CKA, and average over pools by their sizes."""
    scores, sizes = [], []
    for group in dict.fromkeys(groups):
        first, second = (
            np.concatenate(side) for side in zip(*(p for p, g in zip(pairs, groups) if g == group))
        )
        scores.append(cka(first, second))
        sizes.append(len(first))
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(scores), axis=0, weights=sizes), np.nan)
