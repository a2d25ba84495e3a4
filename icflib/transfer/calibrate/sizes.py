"""The prior over accounts of the gap: how large each kind of term is likely to be.

Every size is log-normal, and is a product of factors: one common to all outputs, one for its function, one
for its kind, and one of its own. So outputs learn from each other, and one kind often outweighs the rest.
docs/calibration.md says how the figures were chosen.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from icflib.transfer.calibrate.accounts import ONSETS, Accounts


class Kinds(NamedTuple):
    """The median standard deviation of each kind of term, as a multiple of its function's size."""

    constant: float
    scale: float  # linear in the output's own simulated value
    inputs: float  # linear in the inputs
    scalars: float  # linear in all the simulated scalars
    onset: float
    smooth: float
    scatter: float  # from shot to shot


OF_OUTPUT = Kinds(constant=1.5, scale=0.25, inputs=0.35, scalars=0.35, onset=0.4, smooth=0.6, scatter=0.35)
OF_SHIFT = Kinds(constant=1.0, scale=0.0, inputs=0.1, scalars=0.1, onset=0.25, smooth=0.1, scatter=0.25)
SHIFT_SIZE = 0.035  # of the input's simulated range
DISTORTION_SIZE, DISCREPANCY_SIZE = 0.1, 0.15  # of the output's standard deviation over the simulations
STEEPNESS = 3.0  # of an onset, in the description's units
TINY = 1e-6
# The standard deviations of the logarithms of the factors. `exponents` and `trend` are not logarithms.
WIDTHS = {
    "common": 1.2, "own": 0.6, "kinds": 1.0, "own kinds": 0.5, "relevance": 0.7, "length": 0.5,
    "onsets": 1.0, "exponents": 0.4, "trend": 0.25, "trust": 0.5, "unrest": 0.4, "base": 0.7,
}  # fmt: skip
SHIFTS_APART = 4 / 3  # shifts differ among themselves this much more than discrepancies do


@dataclass
class SizePrior:
    """Maps standard normal numbers to accounts. The F functions are K shifts, and then the components."""

    shifts: int  # of inputs: the first of the K. The rest distort a signal or image
    directions: int  # K
    categories: (
        Tensor  # (inputs,): 1 for a category's column. The description has these, and then the scalars
    )
    own: Tensor  # (F, D): 1 where the description is the function's own simulated scalar
    base_error: Tensor  # (F,): the base model's mean squared error
    given: Tensor  # (F, 2): the variances of an unmeasured input, shared and for each shot; otherwise NaN
    allowed: Tensor  # (F, kinds): TINY where a term is switched off, and otherwise 1
    shots: int
    doubts_bars: bool

    @cached_property
    def shapes(self) -> dict[str, torch.Size]:
        (functions, length), kinds = self.own.shape, len(OF_OUTPUT)
        shapes = {
            "common": (3,), "own": (functions,), "kinds": (2, kinds), "own kinds": (functions, kinds),
            "relevance": (length,), "length": (1,), "onsets": (ONSETS, 2 + length),
            "exponents": (1 + functions,), "trend": (length,), "trust": (1,),
            "unrest": (self.shots,), "base": (1 + functions,),
        }  # fmt: skip
        return {name: torch.Size(shape) for name, shape in shapes.items()}

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        return torch.randn(count, sum(s.numel() for s in self.shapes.values()), generator=rng).double()

    @cached_property
    def groups(self) -> Tensor:
        """For each function: 0 if it is an input's shift, 1 if a distortion, and 2 if a discrepancy."""
        index = torch.arange(len(self.own))
        return (index >= self.shifts).long() + (index >= self.directions)

    def _variances(self, z: dict[str, Tensor]) -> Tensor:
        """Of each kind in each function: `(M, F, kinds)`."""
        sizes = self.own.new_tensor([SHIFT_SIZE, DISTORTION_SIZE, DISCREPANCY_SIZE])
        medians = (sizes[:, None] * sizes.new_tensor([OF_SHIFT, OF_OUTPUT, OF_OUTPUT]))[self.groups]
        of_function = z["common"][:, self.groups] + z["own"] * torch.where(self.groups > 0, 1, SHIFTS_APART)
        logs = of_function[..., None] + z["kinds"][:, self.groups.clamp(max=1)] + z["own kinds"]
        return (medians * self.allowed * logs.exp()).square()

    def __call__(self, normal: Tensor) -> Accounts:
        parts = normal.split([shape.numel() for shape in self.shapes.values()], 1)
        z = {k: WIDTHS[k] * part.unflatten(1, shape) for (k, shape), part in zip(self.shapes.items(), parts)}
        constant, scale, of_inputs, of_scalars, onset, smooth, scatter = self._variances(z).split(1, -1)

        inputs, scalars = len(self.categories), self.own.shape[1] - len(self.categories)
        unit = normal.new_tensor([count**-0.5 for count in (inputs, scalars) for _ in range(count)])
        relevance = unit * z["relevance"].exp()  # some of the description matters more than the rest
        linear = (
            torch.where(torch.arange(len(unit)) < inputs, of_inputs, of_scalars) * relevance[:, None] ** 2
        )
        labels = torch.cat([self.categories, self.categories.new_zeros(scalars)])  # each has its own offset
        linear = linear + scale * self.own + constant / 4 * labels

        base = self.base_error * (2 * z["base"][:, :1] + z["base"][:, 1:]).exp()
        shared, each = self.given.T
        constant = torch.where(shared.isnan(), constant[..., 0], shared)[..., None]
        offsets, steepness, direction = z["onsets"].tensor_split([1, 2], -1)
        # Only several outputs can show where the gap is large. With one, allowing for that only adds noise.
        varies = 1 - 1 / (len(self.own) - self.directions)
        return Accounts(
            variances=torch.cat(
                [constant, linear, onset.expand(-1, -1, ONSETS), smooth, base[..., None]], -1
            ),
            scatter=torch.where(each.isnan(), scatter[..., 0], each) + TINY**2,
            frequencies=relevance * z["length"].exp(),
            slopes=STEEPNESS * (steepness / 2).exp() * direction * unit,
            offsets=1.5 * offsets[..., 0],
            exponents=varies * (z["exponents"][:, :1] + z["exponents"][:, 1:] / 2),
            trend=varies * z["trend"] * unit,
            trust=(2 * self.doubts_bars * z["trust"][:, 0]).exp(),
            unrest=(2 * z["unrest"]).exp(),
        )
