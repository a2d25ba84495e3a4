"""What measurements say of some inputs or parameters, as joint samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icflib.data.dataset import is_category
from icflib.errors import InputError
from icflib.model.ranges import Range

RATIO = "width / prior's"


@dataclass(repr=False, kw_only=True)
class Posterior:
    """Samples in physical units; row k of each is one joint draw. Read `cautions` first.

    A number's are `(S,)`, a signal's `(S, L)`, and a category's `(S,)` of text.
    """

    samples: dict[str, np.ndarray]
    prior: dict[str, np.ndarray]  # samples too
    ranges: Mapping[str, Range] = field(default_factory=dict)  # of the numbers; by default the samples' own
    cautions: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return " ".join([f"Posterior of {', '.join(self.samples) or 'nothing'}.", *self.cautions])

    @property
    def numbers(self) -> list[str]:
        """The names that are neither signals nor categories."""
        return [name for name, values in self.samples.items() if values.ndim == 1 and not is_category(values)]

    def range(self, name: str) -> Range:
        """The bounds of a number."""
        both = np.concatenate([self.samples[name], self.prior[name]])
        return self.ranges.get(name) or Range(float(both.min()), float(both.max()))

    def interval(self, name: str, level: float = 0.9) -> tuple[Any, Any]:
        """The central interval that holds a number with probability `level`; two curves, for a signal."""
        if name not in self.samples or not 0 < level < 1:
            raise InputError(
                f"Give one of {list(self.samples)} and a level in (0, 1); got {name!r}, {level}."
            )
        if is_category(self.samples[name]):
            raise InputError(f"{name!r} is a category, so has no interval; use `probabilities({name!r})`.")
        ends = np.quantile(self.samples[name], [(1 - level) / 2, (1 + level) / 2], axis=0)
        return tuple(ends.tolist() if ends.ndim == 1 else ends)

    def probabilities(self, name: str) -> dict[str, float]:
        """The probability of each label of a category."""
        if name not in self.samples or not is_category(self.samples[name]):
            raise InputError(f"{name!r} is not a category of this posterior, which has {list(self.samples)}.")
        return {
            label: float(np.mean(self.samples[name] == label))
            for label in np.unique(self.prior[name]).tolist()
        }

    def summary(self) -> dict[str, dict[str, float]]:
        """Each number's median and 90% interval, and that interval's width over the prior's.

        A signal has only that ratio, of the whole band, and each label of a category its probability.
        """
        rows: dict[str, dict[str, float]] = {}
        for name, values in self.samples.items():
            if is_category(values):
                rows |= {
                    f"{name} = {label}": {"probability": p} for label, p in self.probabilities(name).items()
                }
                continue
            ends = np.array([np.quantile(v, [0.05, 0.95], axis=0) for v in (values, self.prior[name])])
            rows[name] = {}
            if values.ndim == 1:
                rows[name] = {
                    "median": float(np.median(values)),
                    "5%": float(ends[0, 0]),
                    "95%": float(ends[0, 1]),
                }
                ends = np.log(ends) if self.range(name).log else ends
            now, before = (np.linalg.norm(high - low) for low, high in ends)
            rows[name][RATIO] = float(now / before) if before else 1.0
        return rows
