"""What a design is to achieve: a merit to maximise, and limits that each hold with a stated probability.

The search needs both smooth and cheap, so it uses a few deliveries and their mean and variance. `Outlook`
has the odds of one design as `probability` gives them, and corrects the search's limits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from icflib.analysis.design.frontier import Frontier
from icflib.data.dataset import numbers
from icflib.errors import InputError
from icflib.model.base import Model
from icflib.model.odds import conditions, quantile, under_scatter, within
from icflib.model.scatter import Scatter

FEW = 32  # deliveries in the search
STEP = 1e-3  # of finite differences, in scaled inputs
SAFETY = 2e-4  # of an output's standard deviation: the search's tolerance, kept inside every limit
NEGLIGIBLE = 1e-4  # a scaled spread whose widening is of no interest
WARY = 2.0  # a model's error at an optimum, over its `disagreement` there
SMOOTHING = 0.4  # of the deliveries' standard deviation, when the search counts those that pass


class Limit(NamedTuple):
    """`sign` × (the output - `level`) must be positive with this probability. The level is scaled."""

    output: str
    sign: int
    level: float
    probability: float


@dataclass
class Goal:
    """Maximise `sign` × `output` plus `explore` spreads, or the odds of passing a scaled `threshold`."""

    model: Model
    output: str
    sign: int
    explore: float
    threshold: float | None
    limits: list[Limit]
    scatter: Scatter | None
    noise: bool
    frontier: Frontier | None = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.output, *(limit.output for limit in self.limits)]))

    def unit(self, name: str) -> float:
        """An output's standard deviation over the simulations, scaled."""
        return float(self.model.scaling.fields[name].variance ** 0.5)

    def offsets(self, u: Tensor) -> Tensor:
        """`(deliveries, columns)`: what the search adds to points near `u`."""
        return self.scatter.around(u[None], FEW, warn=False)[0] - u if self.scatter else 0 * u[None]

    def centres(self, u: Tensor, offsets: Tensor) -> Tensor:
        """`(N, deliveries, outputs)`, with its gradient if `u` has one."""
        delivered, names = (u[:, None] + offsets).flatten(0, 1).to(self.model.device), self.names
        found = (
            self.model.scaled(delivered, names) if u.requires_grad else self.model.centre(delivered, names)
        )
        return torch.stack([found[name].cpu().double() for name in names], -1).unflatten(0, (len(u), -1))

    @torch.no_grad()
    def sizes(self, u: Tensor) -> Tensor:
        """`(N, 3, outputs)`: the logarithms of the model's own spread, any noise, and `disagreement`."""
        u, names = u.to(self.model.device), self.names
        sizes = torch.zeros(len(u), 3, len(names), dtype=torch.float64)
        sizes[:, 2] = self.model.disagreement(u, names)
        if self.limits or self.explore or self.threshold is not None:
            spread = self.model.spread_at(u, names)
            for k, name in enumerate(names):
                sizes[:, 0, k], sizes[:, 1, k] = spread[name].model, self.noise * spread[name].noise
        return sizes.clamp_min(1e-9).log()

    def widened(self, spread: Tensor, disagreement: Tensor, centre: Tensor) -> Tensor:
        """The model's `spread` as it may be at an optimum, where the goal's output is `centre`.

        An optimiser finds the places where one fit is wrong, and other fits are rarely wrong there alike.
        """
        spread = torch.hypot(spread, WARY * disagreement)
        return self.frontier.widened(spread, centre) if self.frontier else spread

    def values(self, centres: Tensor, sizes: Tensor, quantiles: Tensor) -> Tensor:
        """`(N, 1 + limits)`: the merit, then each limit's margin, in standard deviations of the outputs."""
        mean, (own, noise, apart) = centres.mean(1), sizes.exp().unbind(1)
        whole = torch.hypot(self.widened(own, apart, mean[:, 0]), noise)
        varied = (centres - mean[:, None]).square().mean(1)
        field, deliveries = self.model.scaling.fields[self.output], np.log(centres.shape[1])
        if self.threshold is not None:
            narrowed = mean[:, :1] + (centres[..., 0] - mean[:, :1]) * (1 - SMOOTHING**2) ** 0.5
            width = (whole**2 + SMOOTHING**2 * varied + (1e-3 * self.unit(self.output)) ** 2)[:, :1].sqrt()
            z = self.sign * (narrowed - self.threshold) / width
            passes, fails = (torch.special.log_ndtr(side).logsumexp(1) for side in (z, -z))
            merit = (passes - fails).asinh()  # of the log odds, which keeps its slope at 0% and 100%
        else:
            logged = ((field.span * centres[..., 0]).logsumexp(1) - deliveries) / field.span
            expected = logged if field.log else mean[:, 0]
            bonus = self.explore * torch.hypot(own, WARY * apart)[:, 0] - (self.explore <= 0) * apart[:, 0]
            merit = (self.sign * expected + bonus) / self.unit(self.output)
        margins = []
        for (name, sign, level, _), spreads in zip(self.limits, quantiles):
            k = self.names.index(name)
            margin = sign * (mean[:, k] - level) - spreads * (whole[:, k] ** 2 + varied[:, k]).sqrt()
            margins.append((margin / self.unit(name)).clamp(max=1e3))
        return torch.stack([merit, *margins], 1)

    def quantiles(self, u: Tensor) -> Tensor:
        """How many spreads each limit keeps between the prediction and its level."""
        from scipy.special import stdtrit

        spread = self.model.spread_at(u[None].to(self.model.device), self.names)
        return torch.tensor([stdtrit(spread[limit.output].dof, limit.probability) for limit in self.limits])


def linearised(function: Callable[[Tensor], Tensor], u: Tensor, free: Tensor) -> Tensor:
    """`function` at the one point `u`, with a gradient from finite differences along the `free` columns."""
    steps = torch.eye(u.shape[1]).double()[free] * torch.where(u.detach() > 0.5, -STEP, STEP)
    values = function(torch.cat([u.detach(), u.detach() + steps]))
    return values[:1] + torch.tensordot((u - u.detach()) @ steps.T / STEP**2, values[1:] - values[0], 1)


class Outlook:
    """What to expect of the design `u`, once each output's `optimism` (in spreads) is taken off."""

    def __init__(self, goal: Goal, u: Tensor, optimism: Mapping[str, float], warn: bool = False) -> None:
        delivered = goal.scatter.around(u[None], warn=warn) if goal.scatter else u[None, None]
        self.goal, self.optimism = goal, optimism
        centre, self.spread = under_scatter(goal.model, delivered, goal.names)
        self.centre = {n: z - optimism.get(n, 0) * self.spread[n].model for n, z in centre.items()}
        self.widening = 1.0  # the most by which a spread is multiplied
        before = torch.stack([own.model for own in self.spread.values()], -1)
        apart = goal.model.disagreement(u[None].to(goal.model.device), goal.names)[0]
        after = goal.widened(before, apart, centre[goal.output].mean())
        for (name, own), model in zip(self.spread.items(), after.unbind(-1)):
            self.spread[name] = replace(own, model=model)
            ratio = self.spread[name].std(True).mean() / own.std(True).mean().clamp(min=NEGLIGIBLE)
            self.widening = max(self.widening, float(ratio))

    def know(self, values: Mapping[str, Tensor]) -> None:
        """Replace the predictions by true values, scaled."""
        for name, own in self.spread.items():
            self.centre[name] = values[name].double()[None]
            self.spread[name] = replace(own, model=0 * own.model, noise=0 * own.noise)

    @property
    def doubt(self) -> float:
        """The model's own spread of the output, in its standard deviations over the simulations."""
        return float(self.spread[self.goal.output].model.mean()) / self.goal.unit(self.goal.output)

    def expected(self, name: str) -> float:
        """The prediction in physical units, averaged over the deliveries."""
        return float(self.goal.model.scaling.fields[name].unscale(self.centre[name]).mean())

    def passes(self, name: str, sign: int, level: float) -> float:
        ends = torch.tensor([level, sign * np.inf], dtype=torch.float64).sort().values
        spread = self.spread[name]
        return float(within(self.centre[name], spread.std(self.goal.noise), spread.dof, *ends).mean())

    @property
    def held(self) -> dict[str, float]:
        """The probability that each limited output is within its limit, or both its limits."""
        held = {limit.output: 1.0 for limit in self.goal.limits}
        for name, sign, level, _ in self.goal.limits:
            held[name] -= 1 - self.passes(name, sign, level)
        return held

    @property
    def odds(self) -> float | None:
        goal = self.goal
        return None if goal.threshold is None else self.passes(goal.output, goal.sign, goal.threshold)

    @property
    def merit(self) -> float:
        """The odds, or the expected value in standard deviations of the output. More is better."""
        goal = self.goal
        value = goal.model.scaling.fields[goal.output].scale(
            torch.tensor(self.expected(goal.output)).double()
        )
        return goal.sign * float(value) / goal.unit(goal.output) if self.odds is None else self.odds

    def margins(self) -> Tensor:
        """How far each limit's level could move in before its probability is too small."""
        found, held = [], self.held
        for name, sign, level, wanted in self.goal.limits:
            other_side = self.passes(name, sign, level) - held[name]
            wanted += min(other_side, (1 - wanted) / 2)
            edge = quantile(
                self.centre[name], self.spread[name], self.goal.noise, 0.5 + sign * (0.5 - wanted)
            )
            found.append(min(sign * (edge - level) / self.goal.unit(name), 1e3))
        return torch.tensor(found, dtype=torch.float64)


def checked_limits(model: Model, above: Any, below: Any, probability: Any) -> list[Limit]:
    """`probability` is one number, or one for each limited output."""
    given = [not isinstance(side, Mapping | None) or bool(side) for side in (above, below)]
    windows = conditions(model.scaling, None, above, below) if any(given) else {}
    by_output = probability if isinstance(probability, Mapping) else dict.fromkeys(windows, probability)
    if by_output.keys() != windows.keys():
        raise InputError(f"Give one `probability`, or one for each limited output: {list(windows)}.")
    limits = []
    for name, (low, high) in windows.items():
        wanted = numbers("probability", by_output[name])
        if wanted.shape or not 0.5 <= wanted <= 0.999:
            raise InputError(f"A limit is held with a probability from 0.5 to 0.999; got {by_output[name]}.")
        if model.scaling.fields[name].shape or low.shape or high.shape:
            raise InputError(f"A limit is one number, on a scalar; that on {name!r} is not.")
        if high == -np.inf:
            raise InputError(f"{name!r} is always positive, so cannot be below {below[name]}.")
        limits += [Limit(name, s, float(x), float(wanted)) for s, x in [(1, low), (-1, high)] if x.isfinite()]
    return limits
