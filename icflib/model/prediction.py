"""A prediction with its uncertainty."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.scaling import Scaling
from icflib.errors import InputError

if TYPE_CHECKING:
    from icflib.model.base import Model

MAX_DRAWN = 2**28  # values in one call of `sample`
MAX_RESIDUALS = 128  # kept for the correlations between outputs


@dataclass
class Spread:
    """The uncertainty of one field, in scaled units. Shapes are `(N or 1, *field.shape)`."""

    model: Tensor  # standard deviation of the model's own error
    noise: Tensor  # standard deviation of a measurement's noise
    residuals: Tensor  # (K, *field.shape): held-out errors, row k being the same run in every field
    dof: float = np.inf  # of Student's t: the number of residuals that the spread was estimated from

    @classmethod
    def from_residuals(cls, residuals: Tensor, bars: Tensor | None = None) -> Spread:
        """Take the spread from held-out `residuals`, and the noise from their error `bars`.

        The residuals hold noise and model error together. The model's share is what the noise leaves,
        but no less than the standard error of a mean. With no residual at all, the spread is NaN.
        """
        residuals = residuals.detach().double().cpu()
        count = residuals.isfinite().sum(0, keepdim=True)
        total = residuals.square().nanmean(0, keepdim=True)
        total = torch.where(count > 0, total, total.nanmean())  # a pixel that was never measured
        noise = torch.zeros_like(total)
        if bars is not None:
            noise = bars.double().cpu().square().nanmedian(0, keepdim=True).values.nan_to_num()
        model = torch.maximum(total - noise, torch.maximum(total, noise) / count.clamp(min=1))
        kept = residuals[:MAX_RESIDUALS].nan_to_num().float()
        return cls(model.sqrt(), noise.sqrt(), kept, float(count.max().clamp(min=1)))

    @classmethod
    def exact(cls, shape: tuple[int, ...]) -> Spread:
        zeros = torch.zeros(1, *shape, dtype=torch.float64)
        return cls(zeros, zeros, zeros)

    def std(self, noise: bool) -> Tensor:
        return torch.hypot(self.model, self.noise) if noise else self.model


@dataclass
class Prediction:
    """Outputs at N points, in physical units.

    Each scaled field follows Student's t about `centre`, so a logged output has an uneven interval
    and its `mean` is the geometric mean. Unless `noise=False`, spreads are for a new measurement.
    `outside` maps each input that leaves the simulated range to a mask of the points at which it does.
    """

    model: Model = field(repr=False)
    u: Tensor = field(repr=False)  # the scaled inputs
    centre: dict[str, Tensor] = field(repr=False)
    spread: dict[str, Spread] = field(repr=False)
    outside: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def scaling(self) -> Scaling:
        return self.model.scaling

    @cached_property
    def mean(self) -> dict[str, np.ndarray]:
        return {name: values.numpy() for name, values in self.scaling.physical(self.centre).items()}

    @cached_property
    def std(self) -> dict[str, np.ndarray]:
        """Half the width of the 68% interval: the standard deviation, where the spread is normal."""
        intervals = {name: self.interval(name, 0.682689492) for name in self.mean}
        return {name: (high - low) / 2 for name, (low, high) in intervals.items()}

    def interval(self, name: str, level: float = 0.9, noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds output `name` with probability `level`."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise InputError(f"An interval's level lies between 0 and 1, such as 0.9; got {level}.")
        if name not in self.mean:
            raise InputError(f"The prediction has no output {name!r}; it has {list(self.mean)}.")
        centre = {key: self.centre[key].double() for key in self.scaling.fields_of([name])}
        mean = torch.from_numpy(self.mean[name])
        below, above = torch.zeros_like(mean), torch.zeros_like(mean)
        for key, z in centre.items():  # an image's shape and mean add in quadrature
            step = stdtrit(self.spread[key].dof, (1 + level) / 2) * self.spread[key].std(noise)
            down, up = (self.scaling.physical({**centre, key: z + s})[name] - mean for s in (-step, step))
            below, above = below.hypot(torch.minimum(down, up)), above.hypot(torch.maximum(down, up))
        return (mean - below).numpy(), (mean + above).numpy()

    def sample(self, count: int, seed: int | None = None, noise: bool = True) -> dict[str, np.ndarray]:
        """Draws of shape `(count, N, ...)`, joint over the points and the outputs.

        Each is one whole function that the model finds plausible, plus fresh noise at each point.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"The number of draws is a whole number, 1 or more; got {count!r}.")
        if (size := count * sum(z.numel() for z in self.centre.values())) > MAX_DRAWN:
            raise InputError(
                f"That is {size:,} values, and the limit is {MAX_DRAWN:,}. Draw fewer, or name the `outputs`."
            )
        rng = np.random.default_rng(seed)
        draws = self.model.error_draws(self.u, list(self.centre), count, int(rng.integers(2**31)))
        for name, error in draws.items():
            draws[name] = self.centre[name] + error
            if noise:
                draws[name] += self.spread[name].noise * torch.from_numpy(
                    _student(rng, self.spread[name].dof, error.shape)
                )
        return {name: values.numpy() for name, values in self.scaling.physical(draws).items()}

    def probability(self, *conditions: Any, **options: Any) -> np.ndarray:
        """The odds at each point, as in `probability("yield", above=1e17)`. See `icflib.model.odds`."""
        from icflib.model.odds import probability

        return probability(self, *conditions, **options)


def _student(rng: np.random.Generator, dof: float, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_t(dof, shape) if np.isfinite(dof) else rng.standard_normal(shape)
