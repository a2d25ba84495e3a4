"""Where a design may lie, in a model's scaled inputs: within bounds, near simulations, shaped like them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import numbers
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.ranges import Range, Signals
from icflib.model.scatter import signal_axis
from icflib.model.space import Space

TIMES = 128  # of a signal, at which its value and slope are limited
SLACK = 0.01  # of a signal's widest range of slopes, so that a flat stretch does not pin it
FEWEST = 8  # points that a search can start from
REACH = 0.98  # of the support's radius


class Region:
    """`space`, less the signals that are unlike the simulated ones or have too much `energy` or `peak`.

    At every time, a designed signal's value and slope lie within the simulated signals'. So a pulse is not
    negative, and rises and falls where simulated ones do. These limits are linear in the scaled inputs.
    """

    def __init__(self, scaling: Scaling, space: Space, energy: Any = None, peak: Any = None) -> None:
        space.need_freedom()
        self.scaling, self.space, self.near = scaling, space, True
        self.signals = {n: own for n, own in space.ranges.items() if isinstance(own, Signals) and own.size}
        self.energy, self.peak = self._by_signal("energy", energy), self._by_signal("peak", peak)
        # Only numbers and signals have a range here. A search leaves a category as it found it.
        ends = self.scaled(space.at(np.repeat([[0.0], [1.0]], len(space), axis=1)))
        self.low, self.high = ends[0], ends[0].clone()
        for name in space.numbers:
            self.high[scaling.columns(name)] = ends[1, scaling.columns(name)]
        rows = [torch.zeros(len(self.low) + 1, 0).double()]
        for name, own in self.signals.items():
            columns, fields = scaling.columns(name), [scaling.inputs[key] for key in own.encoding.columns]
            ends = torch.stack([f.scale(x) for f, x in zip(fields, torch.tensor(own.encoding.ends.T))], 1)
            self.low[columns], self.high[columns] = ends
            rows.append(self._shape_limits(name, own))
        self.linear, self.free = torch.cat(rows, 1), self.low < self.high
        if self.energy or self.peak:
            self._check_limits()

    def _check_limits(self) -> None:
        """Refuse an energy or a peak that is lower than any simulated signal's."""
        for name, own in self.signals.items():
            values = own.encoding.decode(torch.from_numpy(own.simulated)).numpy()
            energies, peaks = values @ self._weights(name), values.max(1)
            if not (
                (energies <= self.energy.get(name, np.inf)) & (peaks <= self.peak.get(name, np.inf))
            ).any():
                raise InputError(
                    f"No simulated {name!r} is within the limits: their energies start at "
                    f"{energies.min():.4g} and their peaks at {peaks.min():.4g}. "
                    "The energy is the integral along the signal's axis."
                )

    def _by_signal(self, what: str, given: Any) -> dict[str, float]:
        if given is not None and not isinstance(given, Mapping):
            if len(self.signals) != 1:
                raise InputError(f"Give `{what}` by signal; those that are free are {list(self.signals)}.")
            given = dict.fromkeys(self.signals, given)
        found = {}
        for name, value in (given or {}).items():
            if name not in self.signals:
                raise InputError(f"`{what}` names {name!r}, but the free signals are {list(self.signals)}.")
            limit = numbers(f"{what} of {name}", value)
            if limit.shape or not 0 < limit < np.inf:
                raise InputError(f"The `{what}` of {name!r} is one positive number; got {value!r}.")
            found[name] = float(limit)
        return found

    def _weights(self, name: str) -> np.ndarray:
        """A signal times these is its energy, by the trapezoidal rule."""
        half = abs(np.diff(signal_axis(self.scaling, name))) / 2
        return np.append(half, 0) + np.append(0, half)

    def _shape_limits(self, name: str, own: Signals) -> Tensor:
        """Columns c such that [u, 1] @ c must not be negative."""
        basis, width = own.encoding, len(self.low)
        curves = self.scaling.physical_inputs(torch.eye(width + 1, width).double())[name].numpy()
        curves[:-1] -= curves[-1]  # now the signal is [u, 1] @ curves
        one, simulated = np.eye(width + 1)[:, -1:], basis.decode(torch.from_numpy(own.simulated)).numpy()
        at = np.unique(np.linspace(0, len(basis.mean) - 1, TIMES).astype(int))
        values, slopes = np.vstack([simulated, basis.envelope])[:, at], np.diff(simulated[:, at])
        limits = []
        for rows, seen, slack in [(curves[:, at], values, 1e-4), (np.diff(curves[:, at]), slopes, SLACK)]:
            if (size := np.ptp(seen, axis=0).max(initial=0)) > 0:
                limits += [(rows - one * seen.min(0)) / size + one * slack]
                limits += [(one * seen.max(0) - rows) / size + one * slack]
        if name in self.peak:
            limits.append((one * self.peak[name] - curves[:, at]) / basis.spread.max())
        if name in self.energy:
            weights = self._weights(name)
            limits.append((one * self.energy[name] - curves @ weights[:, None]) / (basis.spread @ weights))
        return torch.from_numpy(np.hstack(limits))

    def scaled(self, inputs: Any) -> Tensor:
        return self.scaling.scale_inputs(self.scaling.input_matrix(inputs))

    def shape_margins(self, u: Tensor) -> Tensor:
        """`(N, limits)`, negative where a signal breaks a limit."""
        return u @ self.linear[:-1] + self.linear[-1]

    def support_margin(self, u: Tensor) -> Tensor:
        """`(N,)`, negative where the simulations are too far away."""
        return REACH - self.scaling.support.distance(u) * self.near

    def inputs(self, u: Tensor) -> dict[str, np.ndarray]:
        """The inputs by name. What rounding and the search's tolerance left outside a limit is put right."""
        found = {name: np.asarray(x) for name, x in self.scaling.physical_inputs(u.detach()).items()}
        for name, own in self.space.ranges.items():
            if isinstance(own, Range):
                values = found[name].clip(own.low, own.high)
                found[name] = values.round().astype(int) if own.whole else values
            elif isinstance(own, Signals) and own.fixed is not None:
                found[name] = np.tile(own.fixed, (len(u), 1))
            elif isinstance(own, Signals):
                values = np.minimum(found[name].clip(*own.encoding.envelope), self.peak.get(name, np.inf))
                excess = values @ self._weights(name) / self.energy.get(name, np.inf)
                found[name] = values / np.maximum(excess * (1 + 1e-12), 1)[:, None]
        return found

    def allows(self, u: Tensor) -> np.ndarray:
        """Which points meet the user's constraint."""
        if self.space.constraint is None or not len(u):
            return np.ones(len(u), bool)
        return self.space.allows(self.space.matrix(self.inputs(u)))

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        """Up to `count` allowed points with simulated signals, near the simulations if any are."""
        unit = self.space.draw(2 * count, rng, min(count, 100))
        u = self.scaled(self.space.at(unit))
        if not self.scaling.inputs.keys() - self.scaling.simulated.keys():
            x = np.column_stack([self.scaling.simulated[column] for column in self.scaling.inputs])
            runs = self.scaling.scale_inputs(torch.from_numpy(x))[torch.from_numpy(rng.permutation(len(x)))]
            within = runs[(self.shape_margins(runs) >= 0).all(1)]
            runs = within if len(within) else runs
            runs = runs[torch.from_numpy(np.arange(len(u)) % len(runs))]
            for name in self.signals:
                u[:, self.scaling.columns(name)] = runs[:, self.scaling.columns(name)]
            # Where the simulations fill little of the box, few random points are near them.
            u = torch.cat([u, torch.where(self.free, runs.clamp(self.low, self.high), u)])
        near = self.support_margin(u) >= 0
        pool = (u[near] if near.sum() >= FEWEST else u)[: 2 * count]
        pool = pool[self.allows(pool)]
        return (pool if len(pool) >= FEWEST else self.scaled(self.space.at(unit)))[:count]
