"""The pretraining losses (Olson et al., eqs 2 to 4). NaN in a target means not measured."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from icflib.surrogate.masks import arrange, forward, measured
from icflib.surrogate.tokens import Tokens
from icflib.surrogate.transformer import Transformer, decode

LEAST_SHARE = 0.25  # of a batch's rows, for each term of eq. 4


class _Squares(torch.autograd.Function):
    """Each token's sum of squared errors. Autograd would make three times as many passes over the pixels."""

    @staticmethod
    def forward(context: Any, guess: Tensor, target: Tensor) -> Tensor:
        error = (guess - target).nan_to_num_(0.0, torch.inf, -torch.inf)
        context.save_for_backward(error)
        return torch.linalg.vector_norm(error, dim=-1).square() + 0 * guess[..., 0]  # a NaN guess must show

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None]:
        return context.saved_tensors[0] * (2 * slope[..., None]), None


def mean_square(guess: Tensor, target: Tensor) -> Tensor:
    """The mean squared error over the measured values."""
    return _Squares.apply(guess, target).sum() / measured(target).sum().clamp(min=1)


def output_pairs(network: Transformer, parts: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """(prediction, target) for each part of the outputs, under the forward mask."""
    count = network.tokens.inputs
    guesses = network(network.tokens.inputs_of(parts[0]), slice(count, None))
    targets = [parts[0][:, count:, :1], *parts[1:]]
    return list(zip(guesses, targets[-len(guesses) :]))


def prediction_loss(network: Transformer, parts: Sequence[Tensor], gamma: float) -> Tensor:
    """Eq. 2: the outputs, predicted from the inputs."""
    errors = [mean_square(*pair) for pair in output_pairs(network, parts)]
    scalars = 1 if network.tokens.scalars else 0
    return torch.stack([e if i < scalars else gamma * e for i, e in enumerate(errors)]).sum()


class Terms(NamedTuple):
    """The two terms of eq. 4 for one batch. Each is a mean over rows, so each can have rows of its own."""

    order: Tensor  # as from `masks.arrange`
    valid: Tensor | None
    counted: Tensor  # (2, B, T): the tokens in eq. 2, and those in eq. 3
    weights: Tensor  # (2, 2): of those two, for numbers and for patches

    @classmethod
    def of(cls, tokens: Tokens, visible: Tensor, alpha: float, gamma: float) -> Terms:
        """The first few rows are put under the forward mask. γ is in eq. 2 only, as in the paper."""
        rows = max(2, len(visible))
        first = min(rows - 1, max(1, round(rows * min(max(alpha, LEAST_SHARE), 1 - LEAST_SHARE))))
        visible = torch.cat([forward(tokens, first), visible.expand(rows, -1)[first:]])
        predicts = (torch.arange(rows) < first)[:, None]
        counted = torch.stack([predicts, ~predicts]) & ~visible
        return cls(*arrange(visible), counted, torch.tensor([[alpha, 1 - alpha], [alpha * gamma, 1 - alpha]]))


def mixed_loss(network: Transformer, parts: Sequence[Tensor], terms: Terms) -> Tensor:
    """Eq. 4: α times eq. 2, and 1 - α times eq. 3, the error of the hidden tokens. One pass gives both."""
    parts = [part.expand(len(terms.order), -1, -1) for part in parts]
    guesses = decode(network.layers, network.from_order(parts, terms.order, terms.valid))
    errors: list[Tensor] = []
    for guess, target, counted in zip(guesses, parts, terms.counted.split([p.shape[1] for p in parts], 2)):
        squares, count = (
            (x * counted).sum((1, 2)) for x in (_Squares.apply(guess, target), measured(target))
        )
        errors.append(squares / count.clamp(min=1) * terms.weights[min(1, len(errors))])
    return torch.stack(errors).sum()
