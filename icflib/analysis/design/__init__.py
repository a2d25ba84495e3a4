"""The next shot: the one that should perform best, or the one that should teach the model most."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from icflib.analysis.design import covariance
from icflib.analysis.design.checks import Checks
from icflib.analysis.design.frontier import Frontier
from icflib.analysis.design.goal import Goal, Outlook, checked_limits
from icflib.analysis.design.region import Region
from icflib.analysis.design.search import Search
from icflib.data.dataset import Dataset, numbers
from icflib.errors import InputError, check_whole
from icflib.model.base import Model
from icflib.model.odds import conditions
from icflib.model.scatter import Scatter
from icflib.model.space import Constraint, Space
from icflib.model.variance_reduction import greedy
from icflib.runtime import one_thread

MAX_SHOTS, MAX_DONE = 100, 2000  # to choose at once, and already fired
MAX_CHECKS = 200
WIDENED = 1.5  # times the model's own spread: an allowance that the user should hear of
CANDIDATES, REFERENCE = 256, 192  # points that are weighed against each other


class Design(dict[str, np.ndarray]):
    """The inputs by name, each with one row, and what to expect of them.

    `expected` has the output and the limited ones, averaged over any scatter. `held` is the probability that
    each limit holds, and `odds` that of passing `threshold`. All three allow for `optimism`: the spreads by
    which an optimiser's pick tends to flatter each output. `model` has learned the simulator's `runs`.
    """

    def __init__(self, inputs: Mapping[str, np.ndarray], outlook: Outlook) -> None:
        super().__init__(inputs)
        self.model, self.optimism = outlook.goal.model, dict(outlook.optimism)
        self.expected = {name: outlook.expected(name) for name in outlook.goal.names}
        self.held, self.odds = outlook.held, outlook.odds
        self.runs: Dataset | None = None
        self.cautions: list[str] = []


@one_thread()
def best_shot(
    model: Model,
    output: str,
    bounds: Mapping[str, Any] | None = None,
    *,
    minimise: bool = False,
    threshold: float | None = None,
    above: Mapping[str, float] | None = None,
    below: Mapping[str, float] | None = None,
    probability: float | Mapping[str, float] = 0.9,
    scatter: Mapping[str, Any] | None = None,
    noise: bool = True,
    energy: float | Mapping[str, float] | None = None,
    peak: float | Mapping[str, float] | None = None,
    explore: float = 0.0,
    constraint: Constraint | None = None,
    simulator: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    budget: int = 10,
    sims: Dataset | None = None,
    seed: int = 0,
) -> Design:
    """The inputs that maximise a scalar's expected value or, given a `threshold`, the odds of passing it.

    Outputs stay `above` and `below` their limits, each with that `probability`; `scatter` and `noise` are as
    in `Prediction.probability`. `energy` and `peak` limit a signal input. `explore` adds that many of the
    model's spreads to the expected value. A `simulator` checks up to `budget` designs; with the `sims` that
    the model learned, a new emulator is fitted as the runs add up. See docs/design.md.
    """

    def pose(model: Model) -> tuple[Goal, Region]:
        scaling, level = model.scaling, None
        if scaling.fields_of([output]) != [output] or scaling.fields[output].shape:
            raise InputError(f"Only a scalar can be maximised, and {output!r} is a signal or an image.")
        if threshold is not None:
            level = conditions(scaling, output, threshold, None)[output][0]
            if level.shape or not level.isfinite():
                raise InputError(f"`threshold` is one value that {output!r} can take; got {threshold}.")
        goal = Goal(
            model, output, -1 if minimise else 1, float(explore), None if level is None else float(level),
            checked_limits(model, above, below, probability),
            None if scatter is None else Scatter(scaling, scatter, seed), noise,
        )  # fmt: skip
        return goal, Region(scaling, Space.of(model, bounds, constraint), energy, peak)

    if (size := numbers("explore", explore)).shape or not np.isfinite(size):
        raise InputError(f"`explore` is a number of standard deviations; got {explore}.")
    if explore and threshold is not None:
        raise InputError("The odds of passing `threshold` already count the model's doubt; drop `explore`.")
    if simulator is None and sims is not None or simulator is not None and not callable(simulator):
        raise InputError("Checks need a `simulator`: a function from one run's inputs to its outputs.")
    rng, (goal, region) = np.random.default_rng(seed), pose(model)
    if simulator is None:
        design = _searched(goal, region, rng)
    else:
        check_whole("budget", budget, 1, MAX_CHECKS)
        design = _checked(Checks(model, pose, simulator, sims, rng), budget)
    for caution in design.cautions:
        warnings.warn(caution, stacklevel=3)
    return design


def _searched(goal: Goal, region: Region, rng: np.random.Generator) -> Design:
    goal = replace(goal, frontier=Frontier.of(goal.model, goal.names, goal.sign))
    search = Search(goal, region, rng)
    outlook = Outlook(goal, u := search.best(), search.optimism, warn=True)
    design = Design(region.inputs(u[None]), outlook)
    if (outlook.margins() < 0).any():
        raise InputError(
            f"No design was found that holds the limits as surely as asked. {_nearest(design)} "
            "Loosen a limit, lower `probability`, or improve the model there."
        )
    if not region.near or region.support_margin(u[None]) < -0.02:
        design.cautions.append("No simulation is near the designs that are allowed: the model extrapolates.")
    if outlook.widening > WIDENED:
        design.cautions.append(
            "Few simulations are like this design, so the model's errors there may be "
            f"{outlook.widening:.2g} times what `predict` says. `held` and `odds` allow for that. "
            "Check the design with the code."
        )
    return design


def _checked(checks: Checks, budget: int) -> Design:
    checks.run(budget)
    (row, merit), (goal, region) = checks.best(), checks.pose(checks.model)
    assert checks.runs is not None and row is not None
    inputs = {name: checks.runs.inputs[name][[row]] for name in region.space.ranges}
    inputs |= {name: inputs[name].astype(int) for name in region.space.whole}
    design = Design(inputs, checks.outlook(goal, region.scaled(inputs)[0], row, warn=True))
    design.runs, design.cautions = checks.runs, checks.cautions
    if merit == -np.inf:
        design.cautions.append(f"None of the {len(checks.runs)} runs holds the limits. {_nearest(design)}")
    return design


def _nearest(design: Design) -> str:
    parts = [f"{name} = {design.expected[name]:.4g}, held at {p:.0%}" for name, p in design.held.items()]
    return f"The nearest has {'; '.join(parts)}."


def informative_shots(
    model: Model,
    count: int = 1,
    bounds: Mapping[str, Any] | None = None,
    *,
    done: Any = None,
    outputs: Sequence[str] | None = None,
    energy: float | Mapping[str, float] | None = None,
    peak: float | Mapping[str, float] | None = None,
    constraint: Constraint | None = None,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """The inputs of the `count` shots that should most lower the model's variance, summed over `bounds`.

    Each is taken to measure every one of `outputs`. `done` holds shots that are fired or planned.
    """
    check_whole("The number of shots", count, 1, MAX_SHOTS)
    region = Region(model.scaling, Space.of(model, bounds, constraint), energy, peak)
    fields = model.scaling.fields_of(
        [outputs] if isinstance(outputs, str) else list(outputs or model.outputs)
    )
    rng = np.random.default_rng(seed)
    reference, candidates = region.draw(REFERENCE, rng), region.draw(CANDIDATES, rng)
    candidates = candidates[torch.from_numpy(np.arange(max(count, len(candidates))) % len(candidates))]
    fired = candidates[:0] if done is None else region.scaled(done)
    if len(fired) > MAX_DONE:
        raise InputError(f"`done` holds {len(fired):,} shots, and the limit is {MAX_DONE:,}; use a Campaign.")
    parts = covariance.gains(model, fields, [candidates, reference, fired], seed)
    return region.inputs(candidates[greedy(parts, count)])
