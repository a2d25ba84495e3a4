"""Synthetic design problems whose true optimum is known: maximise one output, with limits on others."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.field import spans_decades
from icflib.physics import implosion, pulse

OBJECTIVES = ("neutron_yield", "downscattered_ratio", "ion_temperature")
POOL = 600  # runs that set the limits, and start the search for the true optimum
FIRST_RUNS = 10  # of a search that has only a simulator


@dataclass
class DesignProblem:
    """Even seeds use the implosion's nine numbers; odd ones a pulse, an ablator and two numbers.

    A seed draws the objective and one or two other outputs. Each of those is limited on the side that the
    objective pushes it to, at a level that 40% to 70% of random runs meet.
    """

    seed: int

    def __post_init__(self) -> None:
        rng = np.random.default_rng([self.seed, 13])
        self.pulsed = bool(self.seed % 2)
        self.ranges = {**pulse.SHAPES, **pulse.TARGETS} if self.pulsed else implosion.BOUNDS
        self.pool = rng.random((POOL, len(self.ranges) + self.pulsed))
        self.pooled = pooled = self._run(self.inputs(self.pool))
        self.objective = str(rng.choice(OBJECTIVES))
        self.above: dict[str, float] = {}
        self.below: dict[str, float] = {}
        others = [name for name in pooled if name != self.objective]
        for name in rng.choice(others, rng.integers(1, 3), replace=False).tolist():
            rises, share = np.corrcoef(pooled[name], pooled[self.objective])[0, 1] > 0, rng.uniform(0.4, 0.7)
            level = np.quantile(pooled[name], share if rises else 1 - share)
            (self.below if rises else self.above)[name] = float(level)
        self.outputs = [self.objective, *self.above, *self.below]
        self.log = {name: spans_decades(pooled[name]) for name in self.outputs}  # told to every search

    def inputs(self, unit: np.ndarray) -> dict[str, np.ndarray]:
        """The simulator's inputs at points of the unit cube, whose last axis picks any ablator."""
        named = {n: low + (high - low) * x for (n, (low, high)), x in zip(self.ranges.items(), unit.T)}
        if not self.pulsed:
            return named
        ablator = np.take(list(pulse.ABLATORS), (unit[:, -1] * len(pulse.ABLATORS)).astype(int), mode="clip")
        return {"pulse": pulse.shape(*map(named.pop, pulse.SHAPES)), "ablator": ablator, **named}

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return pulse.simulate(inputs) if self.pulsed else implosion.simulate(inputs, image=False)

    def simulate(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        found = self._run(inputs)
        return {name: found[name] for name in self.outputs}

    def runs(self, unit: np.ndarray) -> Dataset:
        inputs, axes = self.inputs(unit), {"pulse": [pulse.TIME]} if self.pulsed else {}
        return Dataset(inputs, self.simulate(inputs), axes=dict(axes), synthetic=True)

    def random(self, count: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 14]).random((count, self.pool.shape[1]))

    def first(self) -> np.ndarray:
        """Sobol points, stretched to span every input's range, from which every search starts."""
        from scipy.stats import qmc

        unit = qmc.Sobol(self.pool.shape[1], rng=self.seed).random(16)[:FIRST_RUNS]
        return (unit - unit.min(0)) / np.ptp(unit, axis=0)

    def margins(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """`(limits, N)`: by how many of its standard deviations each limited output is inside its limit."""
        sides = [(1, self.above), (-1, self.below)]
        return np.array(
            [s * (outputs[n] - x) / self.pooled[n].std() for s, limits in sides for n, x in limits.items()]
        )

    def feasible(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The objective where the limits hold, and minus infinity elsewhere."""
        return np.where(self.margins(outputs).min(0) >= 0, outputs[self.objective], -np.inf)

    def share(self, value: Any, start: float | None = None) -> Any:
        """How much of the way from `start` (by default a median run) to the true optimum `value` is."""
        start = float(np.median(self.pooled[self.objective])) if start is None else start
        return (value - start) / (self.optimum - start)

    @cached_property
    def optimum(self) -> float:
        """The best feasible value, by SLSQP on the simulator from the best runs (one of each ablator)."""
        order = np.argsort(-self.feasible(self.pooled))
        kinds = self.inputs(self.pool[order])["ablator"] if self.pulsed else np.arange(POOL) % 3
        return max(map(self._climb, self.pool[order[np.unique(kinds, return_index=True)[1]]]))

    def _climb(self, start: np.ndarray) -> float:
        from scipy.optimize import minimize

        size, step, best = len(self.ranges), 1e-5, [-np.inf]
        scale = np.log(self.pooled[self.objective]).std()

        @cache
        def around(*x: float) -> np.ndarray:  # rows: the loss, then the margins; columns: value, then slopes
            unit = np.tile(start, (size + 1, 1))
            unit[:, :size] = np.array(x) + step * np.eye(size + 1, size, -1)
            outputs = self.simulate(self.inputs(unit))
            best.append(self.feasible(outputs)[0])
            rows = np.vstack([-np.log(outputs[self.objective]) / scale, self.margins(outputs) - 1e-4])
            return np.column_stack([rows[:, 0], (rows[:, 1:] - rows[:, :1]) / step])

        limits = {"type": "ineq", "fun": lambda x: around(*x)[1:, 0], "jac": lambda x: around(*x)[1:, 1:]}
        minimize(
            lambda x: (around(*x)[0, 0], around(*x)[0, 1:].copy()), start[:size], jac=True, method="SLSQP",
            bounds=[(0, 1)] * size, constraints=limits, options={"maxiter": 40, "ftol": 1e-4},
        )  # fmt: skip
        return float(max(best))
