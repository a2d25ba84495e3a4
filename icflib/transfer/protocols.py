"""Which shots train, which validate and which test."""

from collections.abc import Sequence
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from icflib.errors import InputError

MAX_SPLITS = 1000
MAX_LEAVE_ONE_OUT = 12  # with more training shots than this, validation is 5-fold
FOLDS = 5


class Split(NamedTuple):
    """Rows to learn from, and rows to score on."""

    train: tuple[int, ...]
    test: tuple[int, ...]

    @classmethod
    def of(cls, train: Sequence[int], test: Sequence[int]) -> Split:
        return cls(tuple(sorted(map(int, train))), tuple(sorted(map(int, test))))


def _check(shots: int, training: int, splits: int) -> None:
    if not 1 <= training < shots:
        raise InputError(f"With {shots} shots, a split cannot train on {training} and test on the rest.")
    if not 1 <= splits <= MAX_SPLITS:
        raise InputError(f"That makes {splits:,} splits; use between 1 and {MAX_SPLITS:,}.")


def leave_out(shots: int, count: int = 1) -> list[Split]:
    """Every way to hold `count` shots out for testing."""
    _check(shots, shots - count, comb(shots, max(count, 0)))
    return [Split.of(list(set(range(shots)) - set(test)), test) for test in combinations(range(shots), count)]


def random_splits(shots: int, training: int, count: int, first: int = 0) -> list[Split]:
    """Split s trains on the start of `default_rng(s).permutation(shots)`, for s from `first` on."""
    _check(shots, training, count)
    orders = [np.random.default_rng(s).permutation(shots).tolist() for s in range(first, first + count)]
    return [Split.of(order[:training], order[training:]) for order in orders]


def choose(shots: int, held: int | None, training: int | None, count: int, first: int) -> list[Split]:
    """The splits that a study asks for. By default, every shot is tested once."""
    if held is not None and training is not None:
        raise InputError("Give sweep_leave_out or sweep_train_shots, not both.")
    if training is not None:
        return random_splits(shots, training, count, first)
    if held is None and shots < 2:
        raise InputError("Testing needs two shots or more. `icflib.adapt` can still use a single one.")
    return folds(range(shots)) if held is None else leave_out(shots, held)


def folds(rows: Sequence[int]) -> list[Split]:
    """The validation folds within some training rows. A single row allows none."""
    count = len(rows) if len(rows) <= MAX_LEAVE_ONE_OUT else FOLDS
    held = [rows[start::count] for start in range(count)] if count > 1 else []
    return [Split.of(list(set(rows) - set(test)), test) for test in held]
