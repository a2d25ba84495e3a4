"""The shots as calibration sees them: each scalar, and a few patterns of each signal and image."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.calibrate.shifted import Shifted, trend

PATTERNS = 10  # the leading ways in which a signal or image varies in simulations near the shots
CLOUD = 512  # random points near the shots, at which the surrogate's patterns and trends are found
PATTERN_WIDTH, TREND_WIDTH = 0.15, 0.06  # how near, in inputs' ranges
UNPATTERNED = 0.4  # the share of the surrogate's error in a signal or image that no shot can correct
PRECISION = 1e-7  # the least variance of any value, over that of the simulations


class Observations:
    """Values and variances by field, each (n, values) on the CPU, and P features of them."""

    def __init__(self, surrogate: Surrogate, shots: Dataset, rng: torch.Generator) -> None:
        scaling, count, arrays = surrogate.scaling, len(shots), list(surrogate.tokens.patches)
        self.u = surrogate.scaled_inputs(shots).cpu()
        self.values, self.bars = (
            {name: z.double().reshape(count, -1) for name, z in part.items()}
            for part in (scaling.scale_outputs(shots), scaling.scale_errors(shots))
        )
        for name, bars in self.bars.items():  # squared; a value without one takes the others' median
            squares = torch.where(self.values[name].isnan(), torch.nan, bars.square())
            self.bars[name] = torch.where(squares.isnan(), squares.nanmedian(0).values, squares).nan_to_num()
        plain, scalars = Shifted(surrogate).plain, surrogate.tokens.scalars
        steps = torch.randn(CLOUD, self.u.shape[1], generator=rng)
        centres = self.u[torch.randint(count, (CLOUD,), generator=rng)]
        near = torch.cat([centres + sign * TREND_WIDTH * steps for sign in (1, -1)]).clamp(0, 1)
        cloud = plain(near, scalars) | plain((centres + PATTERN_WIDTH * steps)[::4].clamp(0, 1), arrays)
        at_shots = plain(self.u, list(scaling.fields))

        self.patterns, self.variation, self.floor, floors = {}, {}, {}, []
        for name, field in scaling.fields.items():
            self.variation[name] = torch.full((1,), field.variance, dtype=torch.float64)
            patterns = torch.ones(1, 1, dtype=torch.float64)
            if name in arrays:
                self.variation[name] = cloud[name].var(0) + PRECISION * field.variance
                patterns = torch.linalg.svd(cloud[name] - cloud[name].mean(0), full_matrices=False).Vh[
                    :PATTERNS
                ]
            self.patterns[name] = patterns * (len(patterns) / self.variation[name].sum()).sqrt()
            errors = surrogate.spread[name].residuals.double()  # the surrogate's own, on held-out simulations
            errors = errors.reshape(len(errors), -1)
            if name in arrays and not self.bars[name].any():  # then only its graininess tells of its noise
                grain, usual = (
                    graininess(r, field.shape) for r in (self.values[name] - at_shots[name], errors)
                )
                self.bars[name] += grain if grain > 4 * usual else 0
            floors.append((errors @ self.patterns[name].T).square().mean(0) + PRECISION)
            # A scalar's error is all ripple. In a signal or image, the rest is as good as independent noise.
            rest = errors.square().mean(0) * UNPATTERNED * (name in arrays)
            self.floor[name] = rest + PRECISION * field.variance
        self.shifted = Shifted(
            surrogate,
            {name: at_shots[name].mean(0) for name in arrays},
            {
                k: trend(near, cloud[k], self.u, at_shots[k], surrogate.spread[k].model.nan_to_num() + 1e-12)
                for k in scalars
            },
        )
        self.counts = [len(patterns) for patterns in self.patterns.values()]
        self.feature_floor = torch.cat(floors)  # (P,)
        self.feature_bars = self.features(self.bars, power=2)  # (P, n)
        self.measured = self.features({k: torch.ones_like(v) for k, v in self.values.items()}, power=2) > 0

    def features(
        self, fields: Mapping[str, Tensor], power: int = 1, rows: int | slice = slice(None)
    ) -> Tensor:
        """Project fields (any, values) on the patterns, over the values measured in `rows`: (P, any)."""
        return torch.cat(
            [
                patterns**power @ torch.where(self.values[name][rows].isnan(), 0, fields[name]).T
                for name, patterns in self.patterns.items()
            ]
        )

    def residuals(self, shifts: Tensor) -> dict[str, Tensor]:
        """What is left after shifts (n, directions)."""
        guesses = self.shifted(self.u, shifts, list(self.values))
        return {name: values - guesses[name] for name, values in self.values.items()}

    def linearise(self, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """y (P, n) and J (P, n, directions), such that y - J s is the residual for s near `shifts`."""
        slopes = (self.shifted.slopes(u, own) for u, own in zip(self.u, shifts))
        jacobian = torch.stack([self.features(own, rows=row) for row, own in enumerate(slopes)], dim=1)
        return self.features(self.residuals(shifts)) + (jacobian * shifts).sum(-1), jacobian

    def response(self, shifts: Tensor) -> dict[str, Tensor]:
        """The shots' mean, and mean square, of each field's derivatives: (2, directions, values)."""
        total: dict[str, Tensor] = {}
        for u, own in zip(self.u, shifts):
            for name, slopes in self.shifted.slopes(u, own).items():
                total[name] = torch.stack([slopes, slopes.square()]) / len(shifts) + total.get(name, 0)
        return total


def graininess(values: Tensor, shape: tuple[int, ...]) -> float:
    """The variance of independent noise on smooth rows of this shape, from their median third difference."""
    steps = values.reshape(-1, shape[-1]).diff(n=3)
    return float(steps.square().nanmedian().nan_to_num()) / (
        20 * 0.455
    )  # 1 + 9 + 9 + 1, and the median of χ²
