"""Fine-tune one layer in many runs at once, each with its own shots, loss and rate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from icflib.matmul_precision import fast_products
from icflib.runtime import stop_if_cancelled, working_memory
from icflib.surrogate.transformer import EVERY, Transformer, decode, flatten, through
from icflib.transfer.finetune.corrections import corrections
from icflib.transfer.finetune.stacked import Stacked
from icflib.transfer.finetune.target import Target

HUBER_KNEE = 0.05  # of the simulations' range; at the usual 1, Huber would be L2 on values between 0 and 1
# The derivative of each loss is height × clip(residual / knee, -1, 1): (height, knee). L2 never gets there.
DERIVATIVES = {"L2": (2.0**41, 2.0**40), "Huber": (HUBER_KNEE, HUBER_KNEE), "L1": (1.0, 1e-30)}


class FineTuningRun(NamedTuple):
    rate: float
    loss: str
    train: tuple[int, ...]


@dataclass
class Tail:
    """The layer to tune and those after it, with the tokens that reach it from each shot."""

    layers: list[nn.Module]
    tokens: Tensor  # (N, T, D), computed once
    target: Target

    @classmethod
    def of(cls, network: Transformer, layer: int, target: Target) -> Tail:
        before, after = network.layers[: layer - 1], network.layers[layer - 1 :]
        with torch.no_grad():
            span = target.span if len(after) == 1 else EVERY
            tokens = torch.cat([through(before, network.from_inputs(u), span) for u in target.u.split(256)])
        return cls(after, tokens, target)

    def runs_at_once(self, rows: int) -> int:
        """How many runs of `rows` shots fit in the device's working memory."""
        weights = sum(w.numel() for w in self.layers[0].parameters())
        activations = self.tokens[0].numel() * (4 + 16 * (len(self.layers) - 1)) + 8 * len(self.target.share)
        each = (6 * weights + rows * activations) * self.tokens.element_size()
        room = working_memory(self.tokens.device)
        # A few large runs gain more from sharing the frozen weights than from fitting a CPU's cache.
        spill = 0 if self.tokens.is_cuda else min(4, 8 * room // each)
        return max(1, room // each, spill)


class Stack:
    """R runs with equally many training shots, stepped together by full-batch Adam."""

    def __init__(self, tail: Tail, runs: Sequence[FineTuningRun]) -> None:
        self.tail, self.epoch = tail, 0
        self.layer = Stacked(tail.layers[0], len(runs))
        self.train = torch.tensor([run.train for run in runs], device=tail.tokens.device)  # (R, shots)
        self.tokens = tail.tokens[self.train.flatten()]
        self.values = tail.target.values[self.train].nan_to_num()  # (R, shots, P)
        self.weights = tail.target.weights(self.train, self.train)
        height, knee = tail.tokens.new_tensor([DERIVATIVES[run.loss] for run in runs]).T[..., None, None]
        self.slope = 1 / knee
        self.heights = height * (self.weights / self.weights.sum((1, 2), keepdim=True).clamp(min=1e-30))

        # Adam takes one rate for each group, so each group is a view of the runs that share a rate.
        groups, self.views = [], []
        for rate, same in groupby(range(len(runs)), key=lambda i: runs[i].rate):
            rows = list(same)
            part = slice(rows[0], rows[-1] + 1)
            views = [(weight.data[part], weight, part) for weight in self.layer.weights.values()]
            groups.append({"params": [view for view, _, _ in views], "lr": rate})
            self.views += views
        self.optimiser = torch.optim.Adam(groups, fused=not tail.tokens.is_meta)

    def _forward(self, x: Tensor) -> Tensor:
        """Tokens (R × shots, T, D) -> guesses (R, shots, P)."""
        parts = decode([self.layer, *self.tail.layers[1:]], x, self.tail.target.span)
        return flatten(parts).unflatten(0, (len(self.train), -1))

    @torch.enable_grad()
    @fast_products()
    def step(self) -> None:
        guess = self._forward(self.tokens)
        derivative = (guess.detach() - self.values).mul_(self.slope).clamp_(-1, 1)
        for weight in self.layer.weights.values():
            weight.grad = None
        guess.backward(derivative.mul_(self.heights))
        for view, weight, part in self.views:
            view.grad = None if weight.grad is None else weight.grad[part]
        self.optimiser.step()
        self.epoch += 1

    def advance_to(self, epoch: int) -> None:
        while self.epoch < epoch:
            stop_if_cancelled()
            self.step()

    @torch.no_grad()
    @fast_products()
    def predict(self, rows: Tensor) -> Tensor:
        """Each run's uncorrected guesses for its own `rows`, (R, rows) -> (R, rows, P)."""
        return self._forward(self.tail.tokens[rows.flatten()])

    def corrections(self) -> Callable[[bool, bool], tuple[Tensor, Tensor]]:
        return corrections(self.predict(self.train), self.values, self.weights)
