"""The model of the simulator as calibration sees it: flat outputs that respond to shifts.

There is a direction of shift for each numeric input. A signal or image adds a few of its own: it may be
scaled, moved or stretched along its axes, or blurred.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from icflib.model.base import Model

STEP = 0.02  # of an input's range: wide enough for single precision, and to smooth over a network's ripples
BATCH = 1024


def distortions(z: Tensor, average: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """Ways to distort flat signals or images `z`: contrast, scale, shift along each axis, stretch, blur."""
    grid = z.reshape(len(z), *shape)
    found, stretch, blur = [z - average, z - z.mean(1, keepdim=True)], 0 * grid, 0 * grid
    for axis in [axis for axis in range(-min(2, len(shape)), 0) if shape[axis] > 3]:
        (slope,) = torch.gradient(grid, dim=axis)
        place = torch.linspace(-1, 1, shape[axis]).to(z).reshape(-1, *[1] * (-1 - axis))
        stretch, blur = stretch + place * slope, blur + torch.gradient(slope, dim=axis)[0]
        found.append(slope.flatten(1))
    return found + [stretch.flatten(1), blur.flatten(1)] * (len(found) > 2)


@dataclass
class Simulation:
    """Fields are flattened to `(N, values)`, in scaled units and float64, on the device of `u`."""

    base: Model
    movable: Tensor  # the columns of the inputs that may be shifted
    averages: dict[str, Tensor] = field(default_factory=dict)  # of each signal and image, at the shots
    gains: dict[str, Tensor] = field(
        default_factory=dict
    )  # make each distortion as large as its field varies

    @classmethod
    def near(cls, base: Model, movable: Tensor, u: Tensor) -> Simulation:
        """With distortions that suit the outputs at inputs `u`."""
        found, fields = cls(base, movable), base.scaling.fields
        for name, z in found.plain(u, [name for name in fields if fields[name].shape]).items():
            found.averages[name] = z.mean(0)
            sizes = torch.stack(distortions(z, z.mean(0), fields[name].shape)).square().mean((1, 2))
            found.gains[name] = (fields[name].variance / (sizes + 1e-9 * fields[name].variance)).sqrt()
            found.gains[name][0] = 1  # the contrast already varies as the field does
        return found

    @property
    def scalars(self) -> list[str]:
        return self.base.scaling.groups().get("scalars", [])

    @property
    def directions(self) -> int:
        return len(self.movable) + sum(map(len, self.gains.values()))

    def plain(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """The outputs with no shift."""
        batches = [self.base.scaled(part.to(self.base.device), fields) for part in u.split(BATCH) if fields]
        return {name: torch.cat([b[name] for b in batches]).reshape(len(u), -1).to(u) for name in fields}

    def moved(self, u: Tensor, shifts: Tensor) -> Tensor:
        """The inputs `(..., columns)` under shifts `(..., directions)`."""
        return u.index_add(-1, self.movable.to(u.device), shifts[..., : len(self.movable)])

    def __call__(self, u: Tensor, shifts: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """These fields at inputs `(N, columns)` under shifts `(N, directions)`."""
        outputs = self.plain(self.moved(u, shifts), fields)
        amounts = shifts[:, len(self.movable) :].split([len(gains) for gains in self.gains.values()], 1)
        for (name, gains), amount in zip(self.gains.items(), amounts):
            if name in outputs:
                ways = distortions(
                    outputs[name], self.averages[name].to(u), self.base.scaling.fields[name].shape
                )
                for way, size in zip(ways, (amount * gains.to(u)).T):
                    outputs[name] = outputs[name].addcmul(way, size[:, None])
        return outputs

    def slopes(self, u: Tensor, shifts: Tensor) -> dict[str, Tensor]:
        """The derivative of every field along every direction: `(N, directions, values)`."""
        if not self.directions:  # then every field is a scalar
            return {name: u.new_zeros(len(u), 0, 1) for name in self.scalars}
        steps = STEP * torch.eye(self.directions).to(u)
        moved = (shifts[:, None] + torch.stack([steps, -steps])[:, None]).flatten(0, 2)
        points = u[None, :, None].expand(2, -1, self.directions, -1).flatten(0, 2)
        outputs = self(points, moved, list(self.base.scaling.fields))
        return {
            name: torch.sub(*z.reshape(2, len(u), self.directions, -1)) / (2 * STEP)
            for name, z in outputs.items()
        }
