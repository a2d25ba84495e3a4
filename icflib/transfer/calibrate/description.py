"""From a shot's inputs to its description, on which its shifts and its discrepancy depend."""

from dataclasses import dataclass

import torch
from torch import Tensor

from icflib.transfer.calibrate.accounts import Places
from icflib.transfer.calibrate.simulation import Simulation
from icflib.transfer.unmeasured import UNIFORM_STD

FLOOR = 0.1  # of the mean square of a scalar that is not logged
Scalars = dict[str, Tensor]  # each (N, 1), scaled


@dataclass
class Description:
    """The inputs, and the scalars simulated there. Their unit is their spread over the shots, which may cover
    only a corner. The simulations count as one more shot in that, since three shots may bunch by chance.
    """

    offset: Tensor  # (columns,): the average shot's shift
    middle: Tensor  # (D,)
    unit: Tensor  # (D,)
    floors: Tensor  # (scalars,): added to a scalar's square, so that its size stays clear of zero
    typical: Tensor  # (scalars,): the shots' mean logarithm of that size
    own: Tensor  # (scalars, functions): 1 where the function is that scalar's discrepancy

    @classmethod
    def fit(cls, simulation: Simulation, u: Tensor, offset: Tensor, own: Tensor) -> Description:
        fields, inputs = [simulation.base.scaling.fields[name] for name in simulation.scalars], u.shape[1]
        scaled, physical = _stacked(simulation, u, simulation.plain(u + offset, simulation.scalars))
        both = torch.cat([u + offset, scaled], 1)
        whole = u.new_tensor([UNIFORM_STD] * inputs + [f.variance**0.5 for f in fields])
        share = (both.var(0, correction=0) * len(u) / whole**2 + 1) / len(u)
        share[:inputs] = share[:inputs].max() if inputs else 0
        floors = physical.square().mean(0) * u.new_tensor([0.0 if f.log else FLOOR for f in fields]) + 1e-300
        typical = (physical.square() + floors).log().mean(0) / 2
        return cls(offset, both.mean(0), whole * share.clamp(max=1).sqrt(), floors, typical, own)

    def __call__(self, simulation: Simulation, u: Tensor, scalars: Scalars | None = None) -> Places:
        """`scalars` are those simulated at `u + offset`, if they are known."""
        u, base = u + self.offset, simulation.base
        scaled, physical = _stacked(simulation, u, scalars or simulation.plain(u, simulation.scalars))
        levels = (physical.square() + self.floors).log() / 2 - self.typical
        coordinates = base.coordinates(u.to(base.device)).to(u)
        return Places((torch.cat([u, scaled], 1) - self.middle) / self.unit, coordinates, levels @ self.own)


def _stacked(simulation: Simulation, u: Tensor, scaled: Scalars) -> tuple[Tensor, Tensor]:
    """The simulated scalars `(N, scalars)`, scaled and in physical units."""
    fields = simulation.base.scaling.fields
    physical = [fields[name].unscale(z) for name, z in scaled.items()]
    return torch.cat([u[:, :0], *scaled.values()], 1), torch.cat([u[:, :0], *physical], 1)
