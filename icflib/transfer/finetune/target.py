"""What one kind of output is fine-tuned towards: measured values and their weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.surrogate.surrogate import Surrogate


@dataclass
class Target:
    """The scalars, signals or images of N shots, flattened to P scaled values a shot."""

    fields: list[str]
    span: slice  # their tokens
    u: Tensor  # (N, inputs)
    values: Tensor  # (N, P); NaN where not measured
    bars: Tensor  # (N, P); NaN where there is no error bar
    share: Tensor  # (P,): each field counts equally, however many values it has
    variance: Tensor  # (P,): the unit of squared error

    def weights(self, rows: Tensor, train: Tensor) -> Tensor:
        """The weights (..., rows, P) of some shots, for a model that learns from the `train` shots.

        A value with error bar σ weighs 2m / (σ² + m), where m is the median σ² of the training shots.
        The m in the denominator stands for the model's own error: without it, one over-confident
        error bar would silence every other shot. A value with no bar weighs 1, and a missing one 0.
        """
        typical = self.bars[train].square().nanmedian(-2, keepdim=True).values.clamp(min=1e-8 * self.variance)
        trust = (2 * typical / (self.bars[rows].square() + typical)).nan_to_num(1.0)
        return trust * self.share * ~self.values[rows].isnan()

    def errors(self, guess: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of squared errors of each row; infinite if a run has diverged."""
        squares = (guess - self.values[rows].nan_to_num()).square()
        return (squares * (weights / self.variance)).sum(-1).nan_to_num(torch.inf, torch.inf)


def targets(surrogate: Surrogate, shots: Dataset) -> dict[str, Target]:
    """One target for each kind of output, on the surrogate's device and in its precision."""
    scaling, tokens, like = surrogate.scaling, surrogate.tokens, surrogate.networks[surrogate.alpha].numbers
    u, values, bars = (
        surrogate.scaled_inputs(shots),
        scaling.scale_outputs(shots),
        scaling.scale_errors(shots),
    )
    bars = {name: torch.where(values[name].isnan(), torch.nan, bar) for name, bar in bars.items()}
    ones = {name: torch.ones(1, *f.shape, dtype=torch.float64) for name, f in scaling.fields.items()}
    share = {name: one / one.numel() for name, one in ones.items()}
    variance = {name: one * scaling.fields[name].variance for name, one in ones.items()}
    found = {}
    for kind, fields in scaling.groups().items():
        y, sigma, part, unit = (tokens.flat(z, fields).to(like) for z in (values, bars, share, variance))
        found[kind] = Target(
            fields, tokens.span(fields), u, y, sigma, part[0].nan_to_num(), unit[0].nan_to_num(1)
        )
    return found
