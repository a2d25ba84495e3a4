"""The search for a design: screen random points, climb from the best, and allow for the optimiser's curse."""

import warnings
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from icflib.analysis.design.goal import SAFETY, Goal, Outlook, linearised
from icflib.analysis.design.region import Region

CANDIDATES, STARTS, MOST_STARTS = 384, 3, 6
ROUGH, FINE, ROUNDS = 15, 40, 4  # steps from each start, steps from the best, and corrections of the limits
PENALTY = 100.0  # merit lost for each unit by which limits are broken
RIVALS, ERRORS = 192, 256  # designs and draws of the model's error that measure the optimiser's curse
SCREENING = 4  # deliveries that rank the candidates
POPULATION = 32
HOPELESS = 0.2  # of an output's standard deviation: a limit that a search misses by this much cannot be met


class Search:
    """`best()` gives the scaled inputs of the design. `optimism` is then set."""

    def __init__(self, goal: Goal, region: Region, rng: np.random.Generator) -> None:
        self.goal, self.region, self.rng = goal, region, rng
        self.candidates = region.draw(CANDIDATES, rng)
        region.near = region.near and bool((region.support_margin(self.candidates) >= 0).any())
        self.free, self.visited = region.free, [self.candidates[:0]]
        self.quantiles, self.offsets = goal.quantiles(self.candidates[0]), goal.offsets(self.candidates[0])
        self.corrections = torch.full((len(goal.limits),), SAFETY, dtype=torch.float64)
        self.optimism: dict[str, float] = {}
        self.steps = FINE
        self.differentiable = _differentiable(goal, self.candidates[:1])

    def best(self, also: Tensor | None = None, final: bool = True) -> Tensor:
        """`also` holds more points to start from. A design that will be checked is not `final`: it gets a
        shorter search, which the next one continues, and no allowance for the curse.
        """
        self.steps = FINE if final else ROUGH
        if also is not None:
            self.candidates = torch.cat([self.candidates, also])
        scores = self._score(self._rows(self.candidates, self.offsets[:SCREENING]), self.candidates)
        self.candidates = self.candidates[scores.argsort(descending=True, stable=True)]
        starts = self._starts()[: None if final or also is None else 2]
        u = self._settle(self._pick(torch.stack([self._climb(start, ROUGH, 1e-3) for start in starts])))
        self.optimism = self._curse(u) if final else {}
        for attempt in range(ROUNDS if self.goal.limits else 0):
            exact = Outlook(self.goal, u, self.optimism).margins()
            self.offsets = self.goal.offsets(u)
            assumed = self._rows(u[None])[0, 1:-1]
            if (assumed < -HOPELESS).any() and attempt:
                break
            if (exact >= 0).all() and (torch.minimum(exact, assumed) > exact - 0.003).all():
                break
            self.corrections = self.corrections + assumed - exact + SAFETY * 3 ** (attempt + 1)
            u = self._settle(u)
        return u

    def _starts(self) -> Tensor:
        """The best candidate of each combination of categories, and the best few that lie well apart."""
        u = self.candidates
        _, kinds = np.unique(u[:, ~self.free].numpy().round(6), axis=0, return_inverse=True)
        chosen = np.sort(np.unique(kinds, return_index=True)[1])[:MOST_STARTS].tolist()
        while len(chosen) < STARTS:
            distances = torch.cdist(u, u[chosen]).amin(1)
            chosen.append(int((distances >= 0.5 * distances.median()).double().argmax()))
        return u[chosen]

    def _values(self, u: Tensor, centres: Tensor, sizes: Tensor) -> list[Tensor]:
        """The merit, each limit's margin and the support's. Kept apart, the last one's slope is cheap."""
        merit, *margins = self.goal.values(centres, sizes, self.quantiles).unbind(1)
        parts = [merit, *map(torch.sub, margins, self.corrections), self.region.support_margin(u)]
        return [part.nan_to_num(-1e6) for part in parts]

    def _rows(self, u: Tensor, offsets: Tensor | None = None) -> Tensor:
        centres = self.goal.centres(u, self.offsets if offsets is None else offsets)
        return torch.stack(self._values(u, centres, self.goal.sizes(u)), 1)

    def _score(self, rows: Tensor, u: Tensor) -> Tensor:
        worst_shape = torch.cat([self.region.shape_margins(u), 0 * u[:, :1]], 1).amin(1)
        return rows[:, 0] + PENALTY * (rows[:, 1:].clamp(max=0).sum(1) + worst_shape)

    def _pick(self, u: Tensor) -> Tensor:
        return u[self._score(self._rows(u), u).argmax()]

    def _settle(self, u: Tensor) -> Tensor:
        """The best design near `u` that can be delivered: whole where it must be, and allowed."""
        region = self.region
        u = region.scaled(region.inputs(self._climb(u, self.steps, 1e-5)[None]))[0]
        if whole := region.space.whole:
            rest = self.free.clone()
            rest[[region.scaling.columns(name).start for name in whole]] = False
            u = region.scaled(region.inputs(self._climb(u, self.steps, 1e-5, rest)[None]))[0]
        return u if region.allows(u[None])[0] else self._evolve(u)

    def _climb(self, start: Tensor, steps: int, tolerance: float, free: Tensor | None = None) -> Tensor:
        """The best point that SLSQP visits. The spread's slope is always a finite difference."""
        from scipy.optimize import minimize

        free, region, goal = self.free if free is None else free, self.region, self.goal
        seen: dict[bytes, tuple[Tensor, Tensor, np.ndarray]] = {}

        def at(x: np.ndarray) -> tuple[Tensor, Tensor, np.ndarray]:
            if x.tobytes() not in seen:
                u = start.masked_scatter(free, torch.from_numpy(x).clamp(region.low[free], region.high[free]))
                with torch.enable_grad():
                    u = u[None].requires_grad_()
                    if self.differentiable:
                        centres = goal.centres(u, self.offsets)
                    else:
                        centres = linearised(lambda points: goal.centres(points, self.offsets), u, free)
                    row = [part[0] for part in self._values(u, centres, linearised(goal.sizes, u, free))]
                    slopes = [torch.autograd.grad(value, u, retain_graph=True)[0][0] for value in row]
                jacobian = torch.stack(slopes)[:, free].nan_to_num().numpy()
                seen[x.tobytes()] = u.detach()[0], torch.stack(row).detach(), jacobian
            return seen[x.tobytes()]

        if not free.any():
            return start
        linear, first = region.linear[:-1][free].T.numpy(), start[free].numpy()
        base = region.shape_margins(start).numpy() - linear @ first
        limits = {
            "type": "ineq",
            "fun": lambda x: np.concatenate([at(x)[1][1:], base + linear @ x]),
            "jac": lambda x: np.vstack([at(x)[2][1:], linear]),
        }

        def stop_if_long(_: np.ndarray) -> None:
            if len(seen) > 2 * steps:  # line searches that fail would cost ten evaluations a step
                raise StopIteration

        with warnings.catch_warnings(), suppress(StopIteration):
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            minimize(
                lambda x: (-float(at(x)[1][0]), -at(x)[2][0]), first, jac=True, method="SLSQP",
                bounds=list(zip(region.low[free].tolist(), region.high[free].tolist())), constraints=limits,
                callback=stop_if_long, options={"maxiter": steps, "ftol": tolerance},
            )  # fmt: skip
        points, rows = (torch.stack([entry[k] for entry in seen.values()]) for k in (0, 1))  # type: ignore[misc]
        self.visited.append(points)
        return points[self._score(rows, points).argmax()]

    def _evolve(self, refused: Tensor) -> Tensor:
        """Differential evolution, for a `constraint` that stops the climb: a yes or no has no gradient."""
        region, rng = self.region, self.rng
        u = self.candidates[region.allows(self.candidates[: 2 * POPULATION]).nonzero()[0][:POPULATION]]
        scores = self._score(self._rows(u), u)
        for _ in range(min(30 * int(self.free.sum()), 200)):
            a, b = (u[torch.from_numpy(rng.permutation(len(u)))] for _ in range(2))
            leader = torch.where(torch.from_numpy(rng.random((len(u), 1)) < 0.1), refused, u[scores.argmax()])
            step = torch.from_numpy(rng.uniform(0.3, 0.9, (len(u), 1))) * (leader - u + a - b)
            trial = torch.where(self.free, (u + step).clamp(region.low, region.high), u)
            trial = region.scaled(region.inputs(trial))
            tried = self._score(self._rows(trial), trial)
            better = (tried > scores).numpy()
            better[better] = region.allows(trial[better])
            u[better], scores[better] = trial[better], tried[better]
            if scores.max() - scores.median() < 1e-4:
                break
        self.candidates = torch.cat([u[scores.argsort(descending=True)], self.candidates])
        return u[scores.argmax()]

    def _curse(self, best: Tensor) -> dict[str, float]:
        """By how many spreads each output is too high where an optimiser stops (Smith and Winkler, 2006).

        Take the model for the truth, add draws of its own error, and see what error each draw's winner has.
        The rivals lie between the design and the other points that the search has seen.
        """
        goal, rng, names = self.goal, self.rng, self.goal.names
        pools = torch.cat(self.visited), self.candidates[: len(self.candidates) // 2]
        others = torch.cat(
            [pool[torch.from_numpy(rng.integers(len(pool), size=RIVALS // 2))] for pool in pools]
        )
        shares = torch.from_numpy(1.3 * rng.random((RIVALS, 1))).square().clamp(max=1)
        u = torch.where(self.free, best.lerp(others, shares), others)
        u = torch.cat([best[None], u[self.region.allows(u)]])
        centres, sizes = goal.centres(u, 0 * self.offsets[:1]), goal.sizes(u)
        centres = centres + goal.centres(best[None], self.offsets) - centres[0]
        draws = goal.model.error_draws(u.to(goal.model.device), names, ERRORS, int(rng.integers(2**31)))
        errors = torch.stack([torch.cat([draws[name], -draws[name]]) for name in names], -1)
        values = goal.values(
            (centres + errors[:, :, None]).flatten(0, 1), sizes.repeat(len(errors), 1, 1), self.quantiles
        )
        rows = torch.cat([values[:, :1], values[:, 1:] - self.corrections], 1)
        outside = self._score(torch.stack([0 * u[:, 0], self.region.support_margin(u)], 1), u)
        scores = (rows[:, 0] + PENALTY * rows[:, 1:].clamp(max=0).sum(1)).reshape(len(errors), -1) + outside
        winners, spread = scores.argmax(1), goal.model.spread_at(u.to(goal.model.device), names)
        own = torch.stack([spread[name].model.expand(len(u)) for name in names], -1)
        excess = (errors[torch.arange(len(errors)), winners] / own[winners]).nan_to_num(0, 0, 0).mean(0)
        favoured = {(goal.output, goal.sign), *(limit[:2] for limit in goal.limits)}
        return {name: x * ((name, np.sign(x)) in favoured) for name, x in zip(names, excess.tolist())}


def _differentiable(goal: Goal, u: Tensor) -> bool:
    """Whether autograd sees through the model, which a user's own may not allow."""
    try:
        with torch.enable_grad():
            return goal.centres(u.clone().requires_grad_(), 0 * u).requires_grad
    except RuntimeError:  # as from `.numpy()`
        return False
