"""How a model's inputs are taken to vary, before any new measurement.

An input that the shots recorded is spread evenly over its bounds. One that they lacked follows the adapted
model's posterior: its own quantiles give its spread, and a normal mixture, fitted to the normal scores of the
posterior's samples, gives the way in which several such numbers go together (their copula).
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from icflib.analysis.mixture import Mixture
from icflib.model.base import Model
from icflib.model.ranges import Categories, Domain, Range, Signals
from icflib.model.space import Constraint, Space

QUANTILES = 257
JITTER = 0.01  # in standard deviations: gives an exact relation between parameters a width


class InputPrior:
    """`model` takes every input, and `space` maps the cube to them. The `joint` coordinates are dependent."""

    def __init__(
        self,
        model: Model,
        bounds: Mapping[str, Any] | None,
        constraint: Constraint | None,
        rng: np.random.Generator,
    ) -> None:
        given: Any = model
        samples = getattr(getattr(given, "posterior", None), "samples", {})
        self.model: Model = given.with_parameters() if samples else model
        ranges, self.rng = Space.of(self.model, bounds).ranges, rng
        learned = {name: samples[name] for name in ranges if name in samples and name not in (bounds or ())}
        for name, value in getattr(getattr(given, "unmeasured", None), "nominal", {}).items():
            if name not in ranges and not samples:
                warnings.warn(
                    f"{name!r} is held at {value:g}, as this model has no posterior for it. "
                    "`adapt` with its default method gives one.",
                    stacklevel=3,
                )
        ranges |= {name: _spread_like(ranges[name], values) for name, values in learned.items()}
        self.space = Space.from_ranges(ranges, constraint)
        tied = [name for name in self.space.free if name in learned and name in self.space.numbers]
        self.joint = [self.space.coordinates[name].start for name in tied if len(tied) > 1]
        if self.joint:
            shares = np.column_stack([self.space.numbers[name].share(learned[name]) for name in tied])
            rows = np.unique(shares, axis=0, return_inverse=True)[1].ravel()  # a sampler repeats some
            distinct = rows.max() + 1
            z = ndtri(shares.clip(0.5 / distinct, 1 - 0.5 / distinct))
            self.mixture = Mixture(z + JITTER * rng.normal(size=(distinct, len(tied)))[rows], rng, 40, np.inf)

    def draw(self, count: int, space: Space) -> np.ndarray:
        """Allowed points of the cube of a `space` that starts with these inputs."""
        return space.allowed_draws(count, lambda n: self.tied(self.rng.random((n, len(space)))), count)

    def tied(self, unit: np.ndarray) -> np.ndarray:
        """These points of the cube, with new draws of the joint coordinates."""
        if self.joint:
            unit[:, self.joint] = ndtr(self.mixture.draw(len(unit)))
        return unit

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """At the normal scores of points of the cube, up to a constant."""
        own = -0.5 * np.sum(np.delete(z, self.joint, axis=1) ** 2, axis=1)
        return own + self.mixture.log_density(z[:, self.joint]) if self.joint else own

    def redrawn(self, unit: np.ndarray, free: np.ndarray) -> np.ndarray:
        """These points, with the `free` ones of the joint coordinates drawn again, given the others."""
        unit = unit.copy()
        unit[:, self.joint] = ndtr(self.mixture.redrawn(ndtri(unit[:, self.joint]), free))
        return unit


def _spread_like(domain: Domain, samples: np.ndarray) -> Domain:
    if isinstance(domain, Signals):
        return replace(domain, simulated=domain.encoding.encode(samples).numpy())
    if isinstance(domain, Categories):  # each label as often as it is likely
        return replace(domain, allowed=np.sort(samples)[:: 1 + len(samples) // QUANTILES].tolist())
    quantiles = np.quantile(samples, np.linspace(0, 1, QUANTILES)).tolist()
    return Range(quantiles[0], quantiles[-1], domain.log, quantiles=tuple(quantiles))
