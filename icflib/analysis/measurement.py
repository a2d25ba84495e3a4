"""One measured output, and the detector that stands between it and a model's prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from icflib.data.dataset import numbers
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.ranges import Range
from icflib.physics.instrument import InstrumentFunction

MAX_BLURRED = 4096  # points of a signal that has an instrument function


@dataclass
class Measured:
    """A scalar, signal or image, in the model's units. NaN means not measured.

    Each of the last six fields is a nuisance parameter. `True` fits it over a wide range, `(low, high)`
    fits it over that range, a number fixes it and `False` leaves it out.
    """

    values: Any
    errors: Any = None  # one standard deviation
    at: Any = None  # a signal's own coordinates, in any order; the default is the model's axis
    instrument: Any = None  # blurs a signal: a Gaussian's FWHM, or rows of (coordinate, intensity)
    centre: float = 0.0  # the coordinate of those rows that means no displacement
    lines: Sequence[float] = ()  # positions of sharp lines to add to the model, each with a fitted height
    amplitude: Any = False  # multiplies the model
    background: Any = False  # is added to it
    shift: Any = False  # moves a signal along its axis
    noise: Any = None  # beyond the error bars; by default fitted for a signal or image that lacks them
    correlation: Any = None  # of a signal's noise from point to point; by default fitted if the noise is
    jitter: Any = False  # the error of each of a signal's coordinates, which counts where it is steep

    @classmethod
    def from_rows(cls, rows: np.ndarray, options: Mapping[str, Any]) -> Measured:
        """A signal from what `read_columns` returns. `options` gives the other fields."""
        known = [f.name for f in fields(cls)[3:]]
        if unknown := sorted(options.keys() - set(known)):
            raise InputError(f"A measurement has no option {unknown[0]!r}; use {', '.join(known)}.")
        return cls(rows[:, 1], rows[:, 2] if rows.shape[1] > 2 else None, rows[:, 0], **options)


class Detector:
    """Turns the model's output `name` into the values that were measured, given the nuisance `ranges`.

    `typical` is the size of that output over the prior. A logged scalar is compared in its logarithm.
    """

    def __init__(self, name: str, measured: Measured, scaling: Scaling, typical: float) -> None:
        self.name, self.measured, self.shape = name, measured, scaling.fields[name].shape
        self.log = scaling.fields[name].log and not self.shape
        self._read(np.asarray(scaling.axes[name][0]) if name in scaling.axes else None)
        self.ranges = self._ranges(typical)
        self.blur = None if measured.instrument is None else self._blur()
        self.lines = {f"{name} line {p:g}": p for p in numbers("lines", measured.lines).ravel()}
        if self.lines and self.blur is None:
            raise self._fault("`lines` take their shape from an `instrument`; give one")
        self.ranges |= dict.fromkeys(self.lines, Range(0.0, 2 * float(abs(self.y).max())))
        if self.signal:
            self._check_reach()

    def _fault(self, cause: str) -> InputError:
        return InputError(f"The measurement of {self.name!r}: {cause}.")

    def _read(self, axis: np.ndarray | None) -> None:
        """Set `y`, `bars` and a signal's `at`: the measured values only, in the order of the axis."""
        given, self.signal = self.measured, len(self.shape) == 1 and self.shape[0] > 1
        options = ("at", "instrument", "shift", "correlation", "jitter")
        asked = [key for key in options if getattr(given, key) is not getattr(Measured, key)]
        if not self.signal and asked:
            raise self._fault(f"only a signal takes `{asked[0]}`")
        y, self.at = numbers(self.name, given.values).astype(float), np.zeros(self.shape)
        if self.signal:
            if axis is None and given.at is not None:
                raise self._fault("the model has no axis to place `at` on; give the simulations `axes`")
            axis = np.arange(float(self.shape[0])) if axis is None else axis
            self.axis, self.rising = np.unique(axis, return_index=True)
            self.at = axis if given.at is None else numbers("at", given.at)
        bars = numbers("errors", np.nan if given.errors is None else given.errors)
        if y.shape != self.at.shape or bars.shape not in ((), y.shape) or self.signal and y.ndim != 1:
            raise self._fault(f"values of shape {y.shape} and errors of {bars.shape} must be {self.at.shape}")
        y, bars, at = (np.broadcast_to(a, y.shape).ravel() for a in (y, bars, self.at))
        bad = np.isinf(y) | np.isinf(bars) | (bars < 0) | ~np.isfinite(at) | self.log & (y <= 0)
        for i in np.flatnonzero(bad)[:1]:
            needs = "positive, as the model learned its logarithm" if self.log else "finite"
            raise self._fault(f"value {i + 1} is {y[i]:g} ± {bars[i]:g}, at {at[i]:g}; it must be {needs}")
        order = np.argsort(at, kind="stable")
        self.kept = order[~np.isnan(y[order])]
        self.y, self.bars, self.at = y[self.kept], bars[self.kept], at[self.kept]
        if not len(self.y):
            raise self._fault("every value is NaN")

    def _ranges(self, typical: float) -> dict[str, Range]:
        size = float(abs(self.y).max()) or 1.0
        span, reach = float(np.ptp(self.y)) or size, 0.02 * float(np.ptp(self.at))
        wide = {
            "amplitude": Range(size / typical / 100, size / typical * 100, log=True),
            "background": Range(-size, size),
            "shift": Range(-reach, reach),
            "noise": Range(1e-4 * span, span, log=True),
            "correlation": Range(0.0, 0.99),
            "jitter": Range(1e-3 * reach, reach, log=True),
        }
        asked = {kind: getattr(self.measured, kind) for kind in wide}
        if asked["noise"] is None:
            asked["noise"] = bool(self.shape and np.isnan(self.bars).any())
        if asked["correlation"] is None:  # what a model misses is seldom white
            asked["correlation"] = self.signal and (asked["noise"] is True or np.ndim(asked["noise"]) > 0)
        ranges = {}
        for kind, given in asked.items():
            if given is not False and given is not None:
                if self.log and kind == "background":
                    raise self._fault("a logged scalar takes no `background`; subtract it first")
                key = f"{self.name} {kind}"
                ranges[key] = wide[kind] if given is True else Range.checked(key, given, wide[kind].log)
        link = ranges.get(f"{self.name} correlation")
        if link and not -1 < link.low <= link.high < 1:
            raise self._fault("a `correlation` lies between -1 and 1")
        return ranges

    def _blur(self) -> np.ndarray:
        """The instrument as a matrix on the model's axis. Sets its function, `response`."""
        self.response = InstrumentFunction(self.measured.instrument, self.measured.centre)
        if len(self.axis) > MAX_BLURRED:
            raise self._fault(f"an `instrument` can blur at most {MAX_BLURRED:,} points of the model's axis")
        if self.response.area < np.median(np.diff(self.axis)):
            raise self._fault("`instrument` is narrower than a step of the model's axis; check its unit")
        blur = self.response(self.axis[:, None] - self.axis) * np.gradient(self.axis)
        return blur / np.maximum(blur.sum(1, keepdims=True), 1e-300)

    def _check_reach(self) -> None:
        shift = self.ranges.get(f"{self.name} shift", Range(0.0, 0.0))
        wings = np.zeros(1) if self.blur is None else self.response.offsets[self.response.heights > 0.01]
        low, high = self.at[0] - shift.high - wings.max(), self.at[-1] - shift.low - wings.min()
        (first, last), slack = self.axis[[0, -1]], 1e-6 * np.ptp(self.axis)
        if low < first - slack or high > last + slack:
            raise self._fault(
                f"with any shift and instrument it needs the model from {low:g} to {high:g}, but that covers "
                f"{first:g} to {last:g}. Check the unit, or set the values at the ends to NaN"
            )

    def value(self, kind: str, points: Mapping[str, np.ndarray], otherwise: float = 0.0) -> np.ndarray:
        """One nuisance parameter as a column, or `otherwise` if it is left out."""
        return np.reshape(points.get(f"{self.name} {kind}", otherwise), (-1, 1))

    def sampled(self, output: np.ndarray, points: Mapping[str, np.ndarray]) -> np.ndarray:
        """The model's `output` after blur and shift, at the measured places: (N, measured)."""
        if not self.signal:
            return output.reshape(len(output), -1)[:, self.kept]
        output = output[:, self.rising] if self.blur is None else output[:, self.rising] @ self.blur.T
        return _cubic(self.axis, output, self.at - self.value("shift", points))

    def expected(self, output: np.ndarray, points: Mapping[str, np.ndarray]) -> np.ndarray:
        """What the detector would record, without noise."""
        y = self.value("amplitude", points, 1) * self.sampled(output, points) + self.value(
            "background", points
        )
        for key, position in self.lines.items():
            y += points[key][:, None] * self.response(self.at - self.value("shift", points) - position)
        return y

    def rms_slope(self, output: np.ndarray, points: Mapping[str, np.ndarray]) -> np.ndarray:
        """The root mean square, over the points, of the slope of `expected`."""
        if not self.signal:
            return np.zeros(len(self.y))
        step, shift = np.diff(self.axis).min(), self.value("shift", points)
        moved = ({**points, f"{self.name} shift": shift + side * step / 2} for side in (-1, 1))
        return np.sqrt(np.mean(np.subtract(*(self.expected(output, p) for p in moved)) ** 2, axis=0)) / step


def _cubic(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Hermite interpolation of each row of `y` at its own row of `at`. Straight lines would flatten peaks."""
    left = np.clip(np.searchsorted(x, at) - 1, 0, len(x) - 2)
    width, index = np.diff(x)[left], left + len(x) * np.arange(len(y))[:, None]
    t, slope = (at - x[left]) / width, np.gradient(y, x, axis=1)
    start, rise = y.take(index), y.take(index + 1) - y.take(index)
    bend = (1 - t) * (width * slope.take(index) - rise) - t * (width * slope.take(index + 1) - rise)
    return start + t * (rise + (1 - t) * bend)
