"""The corrections of bias and spread that follow fine-tuning (Olson et al., eqs 6 and 7)."""

from collections.abc import Callable

import torch
from torch import Tensor

NO_SPREAD = 1e-5  # of the simulations' range: below this, a standard deviation is rounding error


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over shots, (..., shots, P) -> (..., 1, P); zero where nothing was measured."""
    total = weights.sum(-2, keepdim=True)
    return (values * weights).sum(-2, keepdim=True) / torch.where(total > 0, total, 1)


def corrections(
    guess: Tensor, values: Tensor, weights: Tensor
) -> Callable[[bool, bool], tuple[Tensor, Tensor]]:
    """Fit to the training shots. The result maps (bias, spread) to the (gain, offset) for a prediction.

    Spread is matched in standard deviations, and left alone where the shots or the guesses have none.
    """
    values = values.nan_to_num()
    guess_mean, mean = weighted_mean(guess, weights), weighted_mean(values, weights)
    guess_std = weighted_mean((guess - guess_mean).square(), weights).sqrt()
    std = weighted_mean((values - mean).square(), weights).sqrt()
    ratio = torch.where(torch.minimum(std, guess_std) > NO_SPREAD, std / guess_std, 1)

    def line(bias: bool, spread: bool) -> tuple[Tensor, Tensor]:
        gain = ratio if spread else torch.ones_like(ratio)
        return gain, (mean if bias else guess_mean) - gain * guess_mean

    return line
