"""What calibration expects of a gap before it sees a shot.

Anything unknown (an input's shift, an output's discrepancy) is a sum of a few kinds of function of a shot's
*description*: its inputs and its simulated scalars, in standard deviations of the simulations. The kinds are
shared by all the unknowns, and the size of each in each unknown is log-normal about the values below.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

# Kinds: constant, linear in the inputs, linear in the scalars, smooth, two onsets, and last the ripples.
DISCREPANCY = (0.3, 0.05, 0.05, 0.05, 0.1, 0.1)  # in an output's standard deviations
SHIFT = (0.05, 0.003, 0.003, 0.003, 0.01, 0.01)  # in an input's range
GAIN = (0.05, 0.03, 0.03, 0.03, 0.1, 0.1)  # of a signal's or image's contrast from shot to shot
JITTER, UNMEASURED_JITTER, SCATTER = 0.01, 0.05, 0.02  # from shot to shot: of inputs, and of outputs
STEEPNESS = 3.0  # of an onset
RIPPLE = 0.4  # the length of the surrogate's own errors, whose size comes from held-out simulations


@dataclass
class Kernels:
    """The covariance function of each kind, for M members. D is the length of a description."""

    inputs: int  # how many of the D are inputs
    scales: Tensor  # (M, D): inverse lengths of the smooth kind
    slopes: Tensor  # (M, 2, D): an onset is a logistic function of one direction
    offsets: Tensor  # (M, 2)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """Between descriptions (M or 1, A, D) and (M or 1, B, D): (M, kinds, A, B)."""
        constant, *linear, first, second = (f @ g.mT for f, g in zip(self._features(a), self._features(b)))
        smooth = rational_quadratic(a * self.scales[:, None], b * self.scales[:, None])
        ripple = rational_quadratic(a[..., : self.inputs] / RIPPLE, b[..., : self.inputs] / RIPPLE)
        return torch.stack(torch.broadcast_tensors(constant, *linear, smooth, first, second, ripple), 1)

    def diagonal(self, a: Tensor) -> Tensor:
        """The prior variances at (1, A, D): (M, kinds, A)."""
        one, *linear, first, second = (f.square().sum(-1) for f in self._features(a))
        return torch.stack(torch.broadcast_tensors(one, *linear, one, first, second, one), 1)

    def _features(self, a: Tensor) -> list[Tensor]:
        linear = [part / max(1, part.shape[-1]) ** 0.5 for part in a.tensor_split([self.inputs], -1)]
        onsets = 2 * torch.sigmoid(a @ self.slopes.mT + self.offsets[:, None])
        return [torch.ones_like(a[..., :1]), *linear, *onsets.split(1, -1)]


def rational_quadratic(x: Tensor, y: Tensor) -> Tensor:
    """The rational quadratic kernel."""
    return 1 / (1 + (x.square().sum(-1)[..., None] + y.square().sum(-1)[:, None]) / 2 - x @ y.mT)


@dataclass
class Hypothesis:
    """M accounts of a gap: kernels, and variances for K directions of shift and P features."""

    kernels: Kernels
    shift: Tensor  # (M, K, kinds)
    jitter: Tensor  # (M, K)
    discrepancy: Tensor  # (M, P, kinds)
    scatter: Tensor  # (M, P): what the error bars do not explain
    trust: Tensor  # (M,): multiplies the squared error bars


@dataclass
class Prior:
    """Maps standard normal numbers to hypotheses."""

    known: Tensor  # (inputs,): a given standard deviation of each constant shift; NaN where it is learned
    gains: int
    scalars: int
    floor: Tensor  # (P,): the surrogate's mean squared error in each feature

    def draw(self, members: int, rng: torch.Generator) -> dict[str, Tensor]:
        """Standard normal numbers for `__call__`."""
        kinds, length, directions = (
            len(DISCREPANCY),
            len(self.known) + self.scalars,
            len(self.known) + self.gains,
        )
        shapes = {
            "scales": (1 + length,),
            "onsets": (2, 2 + length),
            "shift": (3, 1 + directions),
            "shift kinds": (kinds - 1,),
            "kinds": (kinds + 2,),
            "features": (len(self.floor), kinds + 2),
            "trust": (),
            "floor": (1 + len(self.floor),),
        }
        return {k: torch.randn(members, *s, generator=rng, dtype=torch.float64) for k, s in shapes.items()}

    def __call__(self, z: dict[str, Tensor]) -> Hypothesis:
        inputs, new = len(self.known), self.known.new_tensor
        unit = new([count**-0.5 for count in (inputs, self.scalars) for _ in range(count)])
        scales = unit * (0.5 * z["scales"][:, :1] + 0.7 * z["scales"][:, 1:]).exp()
        offsets, steepness, direction = z["onsets"].tensor_split([1, 2], -1)
        slopes = STEEPNESS * (0.5 * steepness).exp() * direction * unit

        # Sizes have a factor in common, which lets the outputs and the inputs learn from each other.
        constant, varying, jitter = (0.8 * (z["shift"][..., :1] + z["shift"][..., 1:])).exp().unbind(1)
        factors = torch.cat([constant[..., None], varying[..., None] * z["shift kinds"].exp()[:, None]], -1)
        shift = new([SHIFT] * inputs + [GAIN] * self.gains) * factors
        known = torch.cat([self.known, new([torch.nan] * self.gains)])
        shift[..., 0] = torch.where(known.isnan(), shift[..., 0], known)
        jitter = jitter * torch.where(known.isnan(), JITTER, known.clamp(max=UNMEASURED_JITTER))
        shared = 0.7 * z["kinds"][:, :1] + 1.2 * z["kinds"][:, 1:]
        own = z["features"][..., :1] + 0.5 * z["features"][..., 1:]
        sizes = (new([*DISCREPANCY, SCATTER]) * (shared[:, None] + own).exp()).square()
        ripple = self.floor * (1.5 * z["floor"][:, :1] + 0.5 * z["floor"][:, 1:] - 1).exp()
        return Hypothesis(
            Kernels(inputs, scales, slopes, 1.5 * offsets[..., 0]),
            F.pad(shift.square(), (0, 1)),
            jitter.square(),
            torch.cat([sizes[..., :-1], ripple[..., None]], -1),
            sizes[..., -1],
            (0.6 * z["trust"]).exp(),
        )
