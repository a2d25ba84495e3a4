"""Which of a campaign's runs a told point is, when its inputs may have been rounded in an input deck."""

from decimal import Decimal

import numpy as np

from icflib.errors import InputError
from icflib.model.space import SAME, Space
from icflib.sampling.ledger import PENDING, Ledger

# The most that rounding is taken to move a point, as shares of each range. A finished run gets the lesser,
# so that a round number near it still counts as a new point.
FOR_PENDING, FOR_FINISHED = 0.03, 0.001


def last_digit(x: np.ndarray) -> np.ndarray:
    """The place value of each number's last digit, and no less than single precision resolves."""
    digits = [Decimal(f"{value:.12g}").normalize().as_tuple().exponent for value in x.flat]
    return np.maximum(10.0 ** np.reshape(digits, x.shape), 2e-7 * abs(x))


class Matcher:
    """Finds runs in a ledger that is being changed. Only continuous inputs can have been rounded."""

    def __init__(self, ledger: Ledger, space: Space) -> None:
        self.ledger, self.space = ledger, space
        self._continuous = np.array([n in space.numbers and n not in space.whole for n in space.bounds])

    def _distances(self, runs: np.ndarray, x: np.ndarray) -> np.ndarray:
        """`(runs, inputs)`, as shares of each range."""
        shares = abs(self.space.to_unit(runs) - self.space.to_unit(x[None]))
        return np.where(self._continuous | (runs == x), shares, np.inf)

    def near(self, x: np.ndarray) -> list[int]:
        """The rows that this point may be, the nearest first."""
        inputs, pending = self.ledger.inputs, np.array(self.ledger.status, dtype=object) == PENDING
        distances = self._distances(inputs, x)
        farthest = distances.max(axis=1)
        rows = np.flatnonzero(farthest <= np.where(pending, FOR_PENDING, FOR_FINISHED))
        rounded = abs(inputs[rows] - x) <= np.maximum(last_digit(x), last_digit(inputs[rows]))
        rows = rows[(rounded | pending[rows, None] & (distances[rows] <= SAME)).all(axis=1)]
        return sorted(rows.tolist(), key=lambda row: (farthest[row], not pending[row]))

    def by_id(self, number: int, x: np.ndarray | None, place: str) -> list[int]:
        """The row with this id, then others at its point. Any inputs that are given must agree with it."""
        if number not in self.ledger.ids:
            if x is None or not 0 < number <= self.ledger.last_id:
                raise InputError(f"{place}: the campaign has no run with the id {number}.")
            return self.near(x)  # it was cancelled
        row = self.ledger.ids.index(number)
        own = self.ledger.inputs[row]
        if x is not None:
            rounded = self._continuous & (abs(own - x) <= 0.501 * np.maximum(last_digit(x), last_digit(own)))
            for column in np.flatnonzero(~rounded & (self._distances(own[None], x)[0] > FOR_PENDING))[:1]:
                name = list(self.space.bounds)[column]
                raise InputError(
                    f"{place}: {name!r} is {self.space.point(x)[name]!r}, but run {number} has "
                    f"{self.space.point(own)[name]!r}. Check its unit, or leave out the id of a new point."
                )
        return [row, *(other for other in self.near(own) if other != row)]
