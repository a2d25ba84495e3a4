"""The inputs that a campaign may choose: a box, less what a constraint excludes, mapped to the unit cube."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset, numbers
from icflib.errors import InputError

MAX_INPUTS = 64
MAX_DRAWS = 2**20  # before a constraint is declared too tight
SAME = 1e-4  # of each range: points this close are one point, as after rounding in an input deck

Constraint = Callable[[dict[str, Any]], Any]


def names(given: str | Sequence[str]) -> list[str]:
    """A list of names, from one or several."""
    return [given] if isinstance(given, str) else list(given)


class Space:
    """`bounds` gives each input's (low, high). Inputs named in `log` are spread evenly in the logarithm.

    `constraint` takes one point, as a mapping of numbers, and says whether it is allowed.
    """

    def __init__(
        self, bounds: Mapping[str, Any], log: Sequence[str] = (), constraint: Constraint | None = None
    ) -> None:
        if not isinstance(bounds, Mapping) or not 1 <= len(bounds) <= MAX_INPUTS:
            raise InputError(f"Give bounds for 1 to {MAX_INPUTS} inputs by name, such as {{'T': (1, 100)}}.")
        if unknown := [name for name in names(log) if name not in bounds]:
            raise InputError(
                f"`log` names {unknown[0]!r}, but the inputs are {list(bounds)}. Outputs go in `log_outputs`."
            )
        if constraint is not None and not callable(constraint):
            raise InputError("A constraint is a function of one point, such as lambda p: p['a'] < p['b'].")
        self.log = [name for name in bounds if name in names(log)]
        self.bounds = {name: self._checked(name, pair) for name, pair in bounds.items()}
        self.constraint = constraint
        self._logged = np.array([name in self.log for name in bounds])
        self._ends = np.array(list(self.bounds.values())).T
        self._low, self._high = self._warp(self._ends)

    def _checked(self, name: str, given: Any) -> list[float]:
        pair = numbers(name, given)
        if not isinstance(name, str):
            raise InputError(f"The input name {name!r} is not text; put it in quotes.")
        if pair.shape != (2,) or not np.isfinite(pair).all() or pair[0] >= pair[1]:
            raise InputError(
                f"The bounds of {name!r} must be two finite numbers, low then high; got {given}."
            )
        if name in self.log and pair[0] <= 0:
            raise InputError(f"{name!r} is in `log`, so its bounds must be positive; got {given}.")
        return pair.tolist()

    def __len__(self) -> int:
        return len(self.bounds)

    def _warp(self, x: np.ndarray) -> np.ndarray:
        return np.where(self._logged, np.log(np.maximum(x, np.finfo(float).tiny)), x)

    def matrix(self, points: Any) -> np.ndarray:
        """`(N, inputs)` in physical units, from a mapping, DataFrame or Dataset. One point may be numbers."""
        source = points.inputs if isinstance(points, Dataset) else points
        if not hasattr(source, "keys"):
            raise InputError(f"Give the points by name, as a mapping or DataFrame of {list(self.bounds)}.")
        if missing := [name for name in self.bounds if name not in source]:
            raise InputError(f"Input {missing[0]!r} is missing; the campaign needs {list(self.bounds)}.")
        checked = Dataset({name: np.atleast_1d(numbers(name, source[name])) for name in self.bounds})
        return np.stack(list(checked.inputs.values()), axis=1)

    def named(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `x` by name."""
        return dict(zip(self.bounds, x.T.copy()))

    def point(self, row: np.ndarray) -> dict[str, float]:
        """One row by name, as plain numbers."""
        return dict(zip(self.bounds, row.tolist()))

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        return (self._warp(x) - self._low) / (self._high - self._low)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        x = self._low + unit * (self._high - self._low)
        return np.exp(x, out=x, where=self._logged).clip(*self._ends)

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Which values lie beyond their bounds by more than rounding."""
        return abs(self.to_unit(x) - 0.5) > 0.5 + SAME

    def allows(self, x: np.ndarray) -> np.ndarray:
        """Which rows are inside the bounds and meet the constraint."""
        allowed = np.asarray(~self.outside(x).any(axis=1))
        if self.constraint is not None:
            allowed[allowed] = [self._meets(self.constraint, self.point(row)) for row in x[allowed]]
        return allowed

    @staticmethod
    def _meets(constraint: Constraint, point: dict[str, float]) -> bool:
        verdict = constraint(point)
        if not isinstance(verdict, bool | np.bool_):
            raise InputError(f"The constraint must return True or False, but gave {verdict!r} at {point}.")
        return bool(verdict)

    def sobol(self, count: int, seed: Any) -> np.ndarray:
        """The first `count` allowed points of a scrambled Sobol sequence; fewer if few are allowed."""
        from scipy.stats import qmc

        engine = qmc.Sobol(len(self), rng=np.random.default_rng(seed))
        return self._draw(count, engine.random)

    def random(self, count: int, seed: Any) -> np.ndarray:
        """`count` independent allowed points; fewer if the constraint is tight."""
        rng = np.random.default_rng(seed)
        return self._draw(count, lambda size: rng.random((size, len(self))))

    def _draw(self, count: int, draw: Callable[[int], np.ndarray]) -> np.ndarray:
        kept, drawn = np.zeros((0, len(self))), 0
        while len(kept) < count and drawn < MAX_DRAWS:
            x = self.from_unit(draw(1024))
            kept, drawn = np.concatenate([kept, x[self.allows(x)]]), drawn + len(x)
        if len(kept) < min(count, 100):
            raise InputError(
                f"The constraint allows {len(kept)} of {drawn:,} points within the bounds. "
                "Narrow the bounds, or choose inputs in which the allowed region is larger."
            )
        return kept[:count]
