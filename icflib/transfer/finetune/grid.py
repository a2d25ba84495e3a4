"""The fine-tuning settings of Olson et al., section 4.6."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from icflib.errors import InputError
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.transformer import SIZES

EPOCHS = (5, 10, 20, 30, 40, 50, 75, 100, 200, 300, 400, 500)
RATES = (1e-5, 1e-4, 1e-3)
LOSSES = ("L2", "Huber", "L1")
MAX_SETTINGS = 100_000


class Setting(NamedTuple):
    """One node of the grid. Layers count from 1: the decoder's blocks, then the read-out."""

    alpha: float
    layer: int
    loss: str
    rate: float
    epochs: int
    bias: bool
    spread: bool


@dataclass(frozen=True)
class Grid:
    """The values on each axis, in the order of `Setting`. Each axis is kept sorted."""

    alphas: Sequence[float]
    layers: Sequence[int]
    losses: Sequence[str] = LOSSES
    rates: Sequence[float] = RATES
    epochs: Sequence[int] = EPOCHS
    bias: Sequence[bool] = (False, True)
    spread: Sequence[bool] = (False, True)

    def __post_init__(self) -> None:
        rules: list[tuple[str, Any, Any, str]] = [
            ("alphas", float, lambda v: 0 < v <= 1, "numbers in (0, 1]"),
            ("layers", float, lambda v: v >= 1 and v % 1 == 0, "whole numbers from 1"),
            ("losses", str, lambda v: v in LOSSES, f"some of {LOSSES}"),
            ("rates", float, lambda v: 0 < v < inf, "positive numbers"),
            ("epochs", float, lambda v: v >= 1 and v % 1 == 0, "whole numbers from 1"),
            ("bias", lambda v: v, lambda v: v in (False, True), "false, true or both"),
            ("spread", lambda v: v, lambda v: v in (False, True), "false, true or both"),
        ]
        for name, convert, allowed, wanted in rules:
            given = getattr(self, name)
            try:
                values = set(map(convert, np.atleast_1d(given).tolist()))
            except TypeError, ValueError:
                values = set()
            if not values or not all(map(allowed, values)):
                raise InputError(f"The grid's {name} must be {wanted}; got {given!r}.")
            values = set(map(int, values)) if name in ("layers", "epochs") else values
            object.__setattr__(
                self, name, tuple(sorted(values, key=LOSSES.index if name == "losses" else None))
            )
        if len(self) > MAX_SETTINGS:
            raise InputError(f"The grid has {len(self):,} settings and the limit is {MAX_SETTINGS:,}.")

    @classmethod
    def of(cls, surrogate: Surrogate, grid: str | Mapping[str, Any] | Grid = "auto") -> Grid:
        """`full` is the paper's grid, and `quick` keeps L2 and up to 200 epochs; `auto` is `quick` for the
        quick network and `full` for larger ones. A mapping replaces axes of the full grid.
        """
        layers = range(1, _depth(surrogate) + 1)
        if grid == "auto":
            grid = "full" if surrogate.size.decoder_width > SIZES["quick"].decoder_width else "quick"
        if isinstance(grid, str):
            named: dict[str, Any] = {"full": {}, "quick": {"losses": ["L2"], "epochs": EPOCHS[:9]}}
            if grid not in named:
                raise InputError(f"Unknown grid {grid!r}; use auto, quick, full or a mapping of axes.")
            grid = named[grid]
        if not isinstance(grid, Grid):
            assert isinstance(grid, Mapping)
            axes = [f.name for f in fields(cls)]
            if unknown := [name for name in grid if name not in axes]:
                raise InputError(f"The grid has no axis {unknown[0]!r}; its axes are {axes}.")
            grid = cls(**{"alphas": list(surrogate.networks), "layers": layers, **grid})
        if not set(grid.alphas) <= surrogate.networks.keys() or grid.layers[-1] not in layers:
            raise InputError(
                f"The surrogate has α of {list(surrogate.networks)} and layers 1 to {layers[-1]}."
            )
        return grid

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in vars(self).values())

    def __len__(self) -> int:
        return prod(self.shape)

    def __getitem__(self, index: int) -> Setting:
        """The setting at a flat index."""
        place = np.unravel_index(range(len(self))[index], self.shape)
        return Setting(*(axis[i] for axis, i in zip(vars(self).values(), place)))


def _depth(surrogate: Surrogate) -> int:
    return len(surrogate.networks[surrogate.alpha].layers)


def cautious(surrogate: Surrogate) -> Setting:
    """The setting for when fewer than two shots allow no validation: in effect, a constant offset."""
    return Setting(surrogate.alpha, _depth(surrogate), "L2", RATES[0], EPOCHS[0], True, False)
