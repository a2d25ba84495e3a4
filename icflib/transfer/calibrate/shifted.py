"""The surrogate with its inputs shifted, and how its outputs respond to a shift.

There is one direction of shift for each input, and one for each signal or image: a gain on how far it
departs from the shots' average.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.unmeasured import UNIFORM_STD

STEP = 0.02  # of an input's range: wide enough for single precision, and to smooth over the network's ripples


@dataclass
class Shifted:
    """Fields are flattened to (N, values), in scaled units and float64, on the device of `u`."""

    surrogate: Surrogate
    averages: dict[str, Tensor] = field(default_factory=dict)  # of each signal and image
    trends: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # of each scalar: see `trend`

    def __call__(self, u: Tensor, shifts: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """These fields at inputs (N, inputs) under shifts (N, directions)."""
        outputs = self.plain(u + shifts[:, : u.shape[1]], fields)
        for (name, average), gain in zip(self.averages.items(), shifts[:, u.shape[1] :].T):
            if name in outputs:
                outputs[name] = outputs[name] + gain[:, None] * (outputs[name] - average)
        return outputs

    def plain(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """The outputs with no shift. An input that never varied in the simulations cannot be shifted."""
        varied = u.new_tensor([not f.constant for f in self.surrogate.scaling.inputs.values()])
        parts = (u * varied).to(self.surrogate.device).split(self.surrogate.batch_size)
        batches = [self.surrogate.scaled(part, fields) for part in parts] if fields else []
        outputs = {name: torch.cat([b[name] for b in batches]).reshape(len(u), -1).to(u) for name in fields}
        for name in outputs.keys() & self.trends.keys():
            slope, level, share, most = self.trends[name].values()
            outputs[name] = outputs[name] - share * most * torch.tanh(
                (outputs[name] - u @ slope - level) / most
            )
        return outputs

    def describe(self, u: Tensor) -> Tensor:
        """Inputs and simulated scalars, in standard deviations of the simulations."""
        fields, scalars = self.surrogate.scaling.fields, self.plain(u, self.surrogate.tokens.scalars)
        return torch.cat([u / UNIFORM_STD, *(z / fields[k].variance ** 0.5 for k, z in scalars.items())], 1)

    def slopes(self, u: Tensor, shifts: Tensor) -> dict[str, Tensor]:
        """The derivatives of every field at one shot's inputs and shifts: (directions, values)."""
        steps = STEP * torch.eye(len(shifts)).to(u)
        moved = shifts + torch.cat([steps, -steps])
        outputs = self(u.expand(len(moved), -1), moved, list(self.surrogate.scaling.fields))
        return {name: torch.sub(*z.chunk(2)) / (2 * STEP) for name, z in outputs.items()}


def trend(near: Tensor, around: Tensor, u: Tensor, at_shots: Tensor, error: Tensor) -> dict[str, Tensor]:
    """How to draw a scalar towards its linear trend `around` the shots, which is fitted at inputs `near`.

    A network that learnt from noisy simulations has ripples of about its held-out `error`. If what the trend
    leaves among the shots is no larger, all of it is taken for ripple; if it is far larger, next to none.
    Nothing moves by more than twice that error.
    """
    slope = torch.linalg.lstsq(near - near.mean(0), around - around.mean(), driver="gelsd").solution
    left = at_shots - u @ slope
    share = (error.square() / left.var()).clamp(max=1) if len(u) > 1 else error * 0
    return {"slope": slope, "level": left.mean(), "share": share, "most": 2 * error}
