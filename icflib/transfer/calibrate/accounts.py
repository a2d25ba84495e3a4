"""Accounts of the gap between simulations and shots, and their prior.

Each unknown function (a shift, or a component's discrepancy) is a Gaussian process over a shot's
*description*: its inputs and its simulated scalars. The process is a sum of a few kinds of term, and an
*account* says how large each kind is in each function. Sizes are log-normal and very uncertain, so some
accounts are as simple as an offset or a scale factor, and others are rich.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

T = dict(
    size=0.15,
    shared=1.2,
    own=0.6,
    kind=1.0,
    kind_own=0.5,
    const=1.5,
    scale=0.25,
    inputs=0.35,
    outputs=0.35,
    onset=0.4,
    smooth=0.6,
    scatter=0.35,
    ard=0.7,
    length=0.5,
    freq=1.0,
    shift=0.035,
    shift_var=0.1,
    shift_onset=0.25,
    jitter=0.25,
    shift_shared=1.0,
    shift_own=0.8,
    trust=0.5,
    unrest=0.4,
    exponent=0.2,
    ripple=1.0,
    ripple_sd=0.7,
    distort=0.1,
    category=1.0,
    steep=3.0,
    tie=0.0,
)
ONSETS = 2
TINY = 1e-6


@dataclass
class Places:
    """N points, as the functions see them."""

    description: Tensor  # (N, D): inputs and simulated scalars, centred on the shots and of order 1
    coordinates: Tensor  # (N, any): in which the base model's own errors are correlated
    levels: Tensor  # (N, functions): the logarithm of a scalar's size, over that at the shots; otherwise 0

    def __getitem__(self, rows: Any) -> Places:
        return Places(self.description[rows], self.coordinates[rows], self.levels[rows])


def squared_exponential(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.mT - (a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :]) / 2).exp()


@dataclass
class Accounts:
    """M accounts of F functions. The terms are the `features`, then the smooth one, then the base's error."""

    variances: Tensor  # (M, F, terms)
    scatter: Tensor  # (M, F): the variance from shot to shot, beyond the error bars
    frequencies: Tensor  # (M, D): the inverse lengths of the smooth term
    slopes: Tensor  # (M, ONSETS, D): an onset is a logistic function of one direction
    offsets: Tensor  # (M, ONSETS)
    exponents: Tensor  # (M, F): a scalar's discrepancy grows as this power of its size
    trust: Tensor  # (M,): multiplies the squared error bars
    unrest: Tensor  # (M, n): multiplies each shot's scatter, which gives the noise heavy tails

    def __len__(self) -> int:
        return len(self.trust)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def to(self, *where: Any) -> Self:
        return type(self)(*(getattr(self, f.name).to(*where) for f in fields(self)))

    def features(self, at: Places) -> Tensor:
        """A constant, the description and the onsets: `(M, N, 1 + D + ONSETS)`."""
        onsets = 2 * torch.sigmoid(at.description @ self.slopes.mT + self.offsets[:, None])
        return torch.cat(
            [torch.ones_like(onsets[..., :1]), at.description.expand(len(self), -1, -1), onsets], -1
        )

    def kernels(self, a: Places, b: Places) -> list[Tensor]:
        """Those of the smooth term and of the base's error, each `(M, A, B)`."""
        smooth = squared_exponential(*(at.description * self.frequencies[:, None] for at in (a, b)))
        return [smooth, squared_exponential(a.coordinates, b.coordinates).expand_as(smooth)]

    def envelope(self, at: Places) -> Tensor:
        """How large each function is here, beside its size at the shots: `(M, N, F)`."""
        growth = self.exponents[:, None] * at.levels
        return (2 * torch.tanh(growth / 2)).exp()

    def covariances(self, shots: Places, bars: Tensor) -> Tensor:
        """Of each function over the shots, `(M, F, n, n)`. `bars` `(F, n)` holds squared error bars."""
        features, envelope = self.features(shots), self.envelope(shots).mT
        kernels = [
            features[:, :, None] * features[:, None],
            *(k[..., None] for k in self.kernels(shots, shots)),
        ]
        terms = (self.variances @ torch.cat(kernels, -1).flatten(1, 2).mT).unflatten(2, 2 * [bars.shape[1]])
        return terms * envelope[..., None] * envelope[:, :, None] + self.noise(envelope, bars).diag_embed()

    def noise(self, envelope: Tensor, bars: Tensor) -> Tensor:
        """The variance that is each shot's own: `(M, F, n)`."""
        return self.scatter[..., None] * self.unrest[:, None] * envelope**2 + self.trust[:, None, None] * bars


@dataclass
class Prior:
    """Maps standard normal numbers to accounts. The functions are K shifts, and then the components."""

    shifts: int  # of inputs: the first of the K
    directions: int  # K
    inputs: int  # the first of the D; the rest are scalars
    categories: Tensor  # (inputs,): whether each is one of a category's columns
    own: Tensor  # (F, D): 1 where the description is the function's own simulated scalar
    base_error: Tensor  # (F,): the base model's mean squared error
    given: Tensor  # (F, 2): the variances of an unmeasured input, shared and for each shot; otherwise NaN
    allowed: Tensor  # (F,): 0 where a function is switched off
    scatters: Tensor
    shots: int
    doubts_bars: bool

    @cached_property
    def shapes(self) -> dict[str, torch.Size]:
        functions, length = self.own.shape
        shapes = {
            "common": (3,), "own": (functions,), "kinds": (2, 7), "own kinds": (functions, 7),
            "relevance": (length,), "length": (1,), "onsets": (ONSETS, 2 + length), "exponents": (1 + functions,),
            "trust": (1,), "unrest": (self.shots,), "base": (1 + functions,),
        }  # fmt: skip
        return {name: torch.Size(shape) for name, shape in shapes.items()}

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        return torch.randn(count, sum(s.numel() for s in self.shapes.values()), generator=rng).double()

    @cached_property
    def medians(self) -> Tensor:
        """The median standard deviation of each kind in each function: `(F, 7)`."""
        output = [T[k] for k in ("const", "scale", "inputs", "outputs", "onset", "smooth", "scatter")]
        shift = [1, 0, T["shift_var"], T["shift_var"], T["shift_onset"], T["shift_var"], T["jitter"]]
        rows = [[T["shift"] * x for x in shift]] * self.shifts
        rows += [[T["distort"] * x for x in output]] * (self.directions - self.shifts)
        rows += [[T["size"] * x for x in output]] * (len(self.own) - self.directions)
        return self.own.new_tensor(rows) * torch.stack([self.allowed] * 6 + [self.scatters], 1)

    def __call__(self, normal: Tensor) -> Accounts:
        parts = normal.split([shape.numel() for shape in self.shapes.values()], 1)
        z = {name: part.unflatten(1, shape) for (name, shape), part in zip(self.shapes.items(), parts)}
        functions, length = self.own.shape
        index = torch.arange(functions)
        is_output = (index >= self.shifts).long()
        group = is_output + (is_output > 0) * (index < self.directions)

        # A size has factors in common with other sizes, so outputs learn from each other.
        common = z["common"] * normal.new_tensor([T["shift_shared"], T["shared"], T["shared"]]) + T[
            "tie"
        ] * z["common"][:, 1:2] * normal.new_tensor([1, 0, 1])
        own = z["own"] * torch.where(is_output > 0, T["own"], T["shift_own"])
        logs = (
            (common[:, group] + own)[..., None]
            + T["kind"] * z["kinds"][:, is_output]
            + T["kind_own"] * z["own kinds"]
        )
        constant, scale, of_inputs, of_scalars, onset, smooth, scatter = (
            (self.medians * logs.exp()).square().split(1, -1)
        )

        is_input, counts = torch.arange(length) < self.inputs, (self.inputs, length - self.inputs)
        unit = normal.new_tensor([count**-0.5 for count in counts for _ in range(count)])
        relevance = unit * (T["ard"] * z["relevance"]).exp()
        categories = torch.cat([self.categories, self.categories.new_zeros(counts[1])])
        linear = torch.where(is_input, of_inputs, of_scalars) * relevance[:, None] ** 2
        linear = linear + scale * self.own + T["category"] * constant / 4 * categories
        base = (
            self.base_error
            * T["ripple"]
            * (2 * T["ripple_sd"] * (z["base"][:, :1] + 0.5 * z["base"][:, 1:])).exp()
        )
        shared, each = self.given.T
        constant = torch.where(shared.isnan(), constant[..., 0], shared)[..., None]
        offsets, steepness, direction = z["onsets"].tensor_split([1, 2], -1)
        return Accounts(
            torch.cat([constant, linear, onset.expand(-1, -1, ONSETS), smooth, base[..., None]], -1),
            torch.where(each.isnan(), scatter[..., 0], each) + TINY**2,
            relevance * T["freq"] * (T["length"] * z["length"]).exp(),
            T["steep"] * (0.5 * steepness).exp() * direction * unit,
            1.5 * offsets[..., 0],
            T["exponent"] * (z["exponents"][:, :1] + 0.5 * z["exponents"][:, 1:]),
            (2 * self.doubts_bars * T["trust"] * z["trust"][:, 0]).exp(),
            (2 * T["unrest"] * z["unrest"]).exp(),
        )
