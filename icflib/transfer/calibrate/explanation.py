"""Explanations of the gap, and their average.

A shift of some input can nearly always mimic missing physics at a few shots. It then fits them well, and
predicts badly elsewhere. So calibration explains the shots twice, with shifts of the inputs and without, and
averages the two. Where they disagree, the intervals widen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.model.base import Model, rebuild
from icflib.model.random_functions import heavy_tails
from icflib.transfer.calibrate.fit import Evaluation, Fit
from icflib.transfer.calibrate.simulation import Simulation

SHARPNESS = 3  # an explanation's weight falls as this power of its variance
NEGLIGIBLE = 0.03  # a weight that is not worth a second prediction
Moments = tuple[Tensor, Tensor, Tensor]  # (N, values): the mean, the model's variance and that of the noise


@dataclass
class Explanation:
    """A `simulation` and what was fitted on top of it."""

    simulation: Simulation
    fit: Fit
    weight: float = 1.0

    def _base_errors(self, at: Evaluation) -> tuple[Tensor, dict[str, tuple[Tensor, Tensor]]]:
        """Where the base is evaluated; its error's variance there, and the excess over that at the shots."""
        base, found = self.simulation.base, {}
        u = self.simulation.moved(at.inputs[0], at.shifts).to(base.device)
        for name, spread in base.spread_at(u, list(at.fields)).items():
            variance = spread.model.double().nan_to_num().square().reshape(len(spread.model), -1)
            found[name] = variance, (variance - self.fit.fields[name].base_error).clamp(min=0)
        return u, found

    def moments(self, at: Evaluation) -> dict[str, Moments]:
        (_, theirs), trust, found = self._base_errors(at), self.fit.functions.accounts.trust.mean(), {}
        for name, (model, scatter) in self.fit.variances(at).items():
            own, centre = self.fit.fields[name], at.fields[name].mean(0)
            model = own.factor**2 * model + theirs[name][1] + sum(d.at(at.places) ** 2 for d in own.doubts)
            noise = scatter + trust * own.bars.variance(self.simulation.base.scaling.fields[name], centre)
            found[name] = centre, model, own.factor**2 * noise
        return found

    def draws(self, at: Evaluation, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Of the true value, each a whole function: `(count, N, values)`."""
        (where, theirs), tail = self._base_errors(at), rng.uniform(size=count)
        of_base = self.simulation.base.error_draws(where, list(at.fields), count, int(rng.integers(2**31)))
        doubts = max(len(own.doubts) for own in self.fit.fields.values())
        sides = torch.from_numpy(rng.standard_normal((doubts, count, 1, 1)))
        draws = self.fit.draws(at, count, rng)
        for name, z in at.fields.items():
            own, (variance, excess) = self.fit.fields[name], theirs[name]
            doubt = sum(side * d.at(at.places) for side, d in zip(sides, own.doubts))
            drawn = (own.factor * draws[name] + doubt) * heavy_tails(tail, own.dof)[:, None, None]
            beyond = of_base[name].reshape(drawn.shape).nan_to_num() * (excess / (variance + 1e-300)).sqrt()
            draws[name] = z.mean(0) + drawn + beyond
        return draws

    def state(self) -> dict[str, Any]:
        simulation = {name: part for name, part in vars(self.simulation).items() if name != "base"}
        return {"simulation": simulation, "fit": asdict(self.fit), "weight": self.weight}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], base: Model) -> Explanation:
        simulation = rebuild(Simulation, {**state["simulation"], "base": base})
        return cls(simulation, rebuild(Fit, state["fit"]), state.get("weight", 1.0))


def evaluations(
    each: Sequence[Explanation], u: Tensor, fields: Sequence[str], given: bool
) -> list[Evaluation]:
    """Each one's mean at the base's inputs `u`. One call of the base describes the points for all."""
    points, first = (
        torch.cat([e.fit.described(u) + e.fit.description.offset for e in each]),
        each[0].simulation,
    )
    scalars = {name: z.chunk(len(each)) for name, z in first.plain(points, first.scalars).items()}
    return [
        own.fit.evaluate(own.simulation, u, fields, given, {name: z[k] for name, z in scalars.items()})
        for k, own in enumerate(each)
    ]


def weighted(shifted: Explanation, unshifted: Explanation, u: Tensor) -> list[Explanation]:
    """The two, weighted by how sharply they predict new shots at `u`.

    The shots' probability would nearly always choose the shifts, since it takes their model for the truth.
    """

    def log_variance(own: Explanation) -> Tensor:
        each = own.moments(own.fit.evaluate(own.simulation, u, list(own.fit.fields))).values()
        return (
            torch.stack([(model + noise).mean() for _, model, noise in each]).clamp(min=1e-300).log().mean()
        )

    share = float(torch.sigmoid(SHARPNESS * (log_variance(shifted) - log_variance(unshifted))))
    if not share > NEGLIGIBLE:
        return [shifted]
    shifted.weight, unshifted.weight = 1 - share, share
    return [shifted, unshifted]


def average(weights: Sequence[float], each: Sequence[Moments]) -> Moments:
    """The moments of a mixture."""
    centre, model, noise = (sum(w * x for w, x in zip(weights, part)) for part in zip(*each))
    return centre, model + sum(w * (own[0] - centre) ** 2 for w, own in zip(weights, each)), noise  # type: ignore[return-value]
