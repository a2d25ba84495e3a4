"""Checking designs with the simulator: run the optimum, add that run to the model, and search again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from icflib.analysis.design.corrected import CorrectedModel
from icflib.analysis.design.goal import Goal, Outlook
from icflib.analysis.design.region import Region
from icflib.analysis.design.search import Search
from icflib.data.dataset import Dataset, numbers
from icflib.emulator.fitting import emulate
from icflib.errors import InputError
from icflib.model.base import Model

GROWTH = 1.15  # of the number of simulations, between fits of a new emulator
WORTHWHILE = 0.003  # the least gain that earns a run: in the output's standard deviations, or in the odds
LAST = 2  # runs that are kept for cautious designs
GAMBLE = 2.0  # spreads that a bold design adds to the output


@dataclass
class Checks:
    """The runs so far. `pose(model)` gives the goal and the region; `model` has learned every run."""

    model: Model
    pose: Callable[[Model], tuple[Goal, Region]]
    simulator: Callable[[dict[str, Any]], Mapping[str, Any]]
    sims: Dataset | None
    rng: np.random.Generator
    runs: Dataset | None = None
    cautions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A simulator says nothing of shots. Its runs go to the model underneath, which is adapted again.
        self.adapted: Any = self.model if hasattr(self.model, "refit") else None
        if not self.adapted and hasattr(self.model, "unmeasured"):
            raise InputError(
                "This model cannot be adapted again, so a simulator's runs would undo what shots taught it. "
                "Check designs with the model of the simulations, or with one from `adapt`'s default method."
            )
        self.base: Model = getattr(self.adapted, "base", self.model)
        self.fitted = len(self.sims) if self.sims is not None else 0
        if self.sims is not None:
            self.base.scaled_inputs(self.sims)  # refuses other inputs before any run is spent

    def run(self, budget: int) -> None:
        """Stop when no design promises more than the best that has been checked, even as a gamble."""
        for step in range(budget):
            goal, region = self.pose(self.model)
            region.near = step == 0  # after that the runs, and not the old simulations, vouch for a design
            best, merit = self.best()
            starts = None if self.runs is None else region.scaled(self.runs)
            bold = replace(goal, explore=GAMBLE, limits=[x._replace(probability=0.5) for x in goal.limits])
            order = [goal, bold] if step < budget - 1 else [goal]
            if step % 2 and step < budget - LAST and not (self.adapted or goal.scatter):
                order.reverse()  # a run that breaks a limit still shows where that limit is
            for each in order:
                u = Search(each, region, self.rng).best(starts, final=False)
                outlook = Outlook(each, u, {})
                promise = outlook.merit + each.explore * outlook.doubt * (each.threshold is None)
                if best is None or (merit < promise - WORTHWHILE and self._new(u, starts)):
                    break
            else:
                return
            if not self._add(region.space.points(region.space.matrix(region.inputs(u[None])))[0], goal):
                return

    @staticmethod
    def _new(u: Tensor, checked: Tensor | None) -> bool:
        return checked is None or bool((checked - u).abs().amax(1).min() > 1e-5)

    def best(self) -> tuple[int | None, float]:
        """The best run, and its merit. If none holds the limits: the nearest to it, and minus infinity."""
        if self.runs is None:
            return None, -np.inf
        goal, region = self.pose(self.model)
        ranks = []
        for row, u in enumerate(region.scaled(self.runs)):
            outlook = self.outlook(goal, u, row)
            ranks.append((float(outlook.margins().clamp(max=0).sum()), outlook.merit, row))
        shortfall, merit, row = max(ranks)
        return row, merit if shortfall == 0 else -np.inf

    def outlook(self, goal: Goal, u: Tensor, row: int, warn: bool = False) -> Outlook:
        """Without shots or scatter, a run's own results are the last word."""
        outlook = Outlook(goal, u, {}, warn)
        if self.runs is not None and not self.adapted and not goal.scatter:
            outlook.know(goal.model.scaling.scale_outputs(self.runs[row]))
        return outlook

    def _add(self, point: dict[str, Any], goal: Goal) -> bool:
        """Run and learn. A failure ends the checks, and is raised only if that loses no run."""
        for name in self.base.scaling.input_names:
            if name not in point:  # a parameter that the shots have calibrated
                point[name] = self.adapted.shifts[name]["inferred"]
        try:
            run = self._as_run(point, self.simulator(dict(point)), goal.names)
        except Exception as error:
            if self.runs is None:
                raise
            self.cautions.append(f"The checks ended early, because run {len(self.runs) + 1} failed: {error}")
            return False
        self.runs = run if self.runs is None else self.runs.joined(run)
        if self.sims is not None and len(self.sims) + len(self.runs) >= GROWTH * self.fitted:
            scaling, every = self.base.scaling, self.sims.joined(self.runs)
            known = {**scaling.inputs, **scaling.fields}
            log = {name: known[name].log for name in [*every.inputs, *every.outputs] if name in known}
            seed = int(self.rng.integers(2**31))
            self.base, self.fitted = emulate(every, log=log, seed=seed, device=self.base.device), len(every)
        corrected = CorrectedModel(self.base, self.runs)
        self.model = self.adapted.refit(corrected) if self.adapted else corrected
        return True

    def _as_run(self, point: Mapping[str, Any], result: Any, needed: list[str]) -> Dataset:
        scaling = self.base.scaling
        if not isinstance(result, Mapping) or any(name not in result for name in needed):
            raise InputError(f"The simulator must return a mapping with {needed}; it gave {result!r:.200}.")
        outputs = {}
        for name in (name for name in scaling.outputs if name in result):
            values, shape = np.array(numbers(name, result[name])), scaling.fields[name].shape
            if values.shape not in (shape, (1, *shape)):
                raise InputError(f"The simulator's {name!r} has shape {values.shape}, not {shape}.")
            if name in needed and not np.isfinite(values).all():
                raise InputError(f"The simulator's {name!r} is {values}, at {dict(point)!r:.200}.")
            outputs[name] = values.reshape(1, *shape)
        names = {*point, *outputs}
        run = Dataset(
            scaling.checked(point),
            outputs,
            units={name: unit for name, unit in scaling.units.items() if name.removesuffix(" axes") in names},
            axes={name: axes for name, axes in scaling.axes.items() if name in names},
        )
        scaling.scale_outputs(run)  # refuses what cannot be logged
        return run
