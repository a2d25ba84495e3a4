"""Fine-tune one layer in many runs at once, each with its own shots, loss and rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from icflib.matmul_precision import fast_products, tensor_cores
from icflib.runtime import stop_if_cancelled, working_memory
from icflib.runtime.graphs import Replay
from icflib.surrogate.optimiser import adam_state, adam_step
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.transformer import EVERY, Transformer, decode, flatten, through
from icflib.transfer.finetune.corrections import corrections
from icflib.transfer.finetune.stacked import Stacked, in_memory_order
from icflib.transfer.finetune.target import Target

HUBER_KNEE = 0.05  # of the simulations' range; at the usual 1, Huber would be L2 on values between 0 and 1
DERIVATIVES: dict[str, Callable[[Tensor], Tensor]] = {  # of each loss, in place of the residuals
    "L2": lambda residuals: residuals.mul_(2),
    "Huber": lambda residuals: residuals.clamp_(-HUBER_KNEE, HUBER_KNEE),
    "L1": Tensor.sign_,
}
LAUNCH_BOUND = 2**23  # values in a stack's tokens and targets, below which a GPU would wait for Python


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
    built_in: bool = True  # a user's network may branch on its values, which a CUDA graph would miss

    @classmethod
    def of(cls, network: Transformer, layer: int, target: Target) -> Tail:
        before, after = network.layers[: layer - 1], network.layers[layer - 1 :]
        with torch.no_grad():
            span = target.span if len(after) == 1 else EVERY
            tokens = torch.cat([through(before, network.from_inputs(u), span) for u in target.u.split(256)])
        return cls(after, tokens, target, not network.stored_name())

    def runs_at_once(self, rows: int) -> int:
        """How many runs of `rows` shots fit in the device's working memory."""
        weights = sum(w.numel() for w in self.layers[0].parameters())
        activations = self.tokens[0].numel() * (4 + 16 * (len(self.layers) - 1)) + 8 * len(self.target.share)
        each = (6 * weights + rows * activations) * self.tokens.element_size()
        room = working_memory(self.tokens.device)
        # On a CPU, runs gain more from sharing Python's overhead and the frozen weights than from the cache.
        spill = 0 if self.tokens.is_cuda else max(3 * room // each, min(4, 8 * room // each))
        return max(1, room // each, spill)


Tails = Callable[[float, int, Target], Tail]  # from α and the number of the layer


def tails_of(surrogate: Surrogate) -> Tails:
    return lambda alpha, layer, target: Tail.of(surrogate.networks[alpha], layer, target)


def _stretches(values: Sequence[Any]) -> list[tuple[Any, slice]]:
    """Each unbroken stretch of one value."""
    groups = [(value, list(rows)) for value, rows in groupby(range(len(values)), values.__getitem__)]
    return [(value, slice(rows[0], rows[-1] + 1)) for value, rows in groups]


class Stack:
    """R runs with equally many training shots, stepped together by full-batch Adam."""

    def __init__(self, tail: Tail, runs: Sequence[FineTuningRun]) -> None:
        self.tail, self.epoch = tail, 0
        self.layer = Stacked(tail.layers[0], len(runs))
        self.train = torch.tensor([run.train for run in runs], device=tail.tokens.device)  # (R, shots)
        self.tokens = tail.tokens[self.train.flatten()]
        self.values = tail.target.values[self.train].nan_to_num()  # (R, shots, P)
        self.weights = tail.target.weights(self.train, self.train)
        self.shares = self.weights / self.weights.sum((1, 2), keepdim=True).clamp(min=1e-30)
        self.losses = _stretches([run.loss for run in runs])

        # Adam takes one rate at a time, so it gets views of the runs that share one.
        self.groups: list[tuple[float, slice, list[list[Tensor]]]] = []
        for rate, part in _stretches([run.rate for run in runs]):
            views = [in_memory_order(weight.data)[part] for weight in self.layer.weights.values()]
            self.groups.append((rate, part, [[w, *adam_state(w)] for w in views]))
        small = self.tokens.numel() + self.values.numel() < LAUNCH_BOUND
        self.replay = Replay(tail.tokens.device, wanted=small and tail.built_in)

    def _forward(self, x: Tensor) -> Tensor:
        """Tokens (R × shots, T, D) -> guesses (R, shots, P)."""
        parts = decode([self.layer, *self.tail.layers[1:]], x, self.tail.target.span)
        return flatten(parts).unflatten(0, (len(self.train), -1))

    @torch.enable_grad()
    def _gradients(self) -> list[Tensor | None]:
        with tensor_cores(self.tokens.device):
            guess, weights = self._forward(self.tokens), list(self.layer.weights.values())
            residuals = guess.detach() - self.values
            for loss, part in self.losses:
                DERIVATIVES[loss](residuals[part])
            gradients = torch.autograd.grad(guess, weights, residuals.mul_(self.shares), allow_unused=True)
        return [g if g is None else in_memory_order(g).contiguous() for g in gradients]

    @fast_products()
    def step(self) -> None:
        gradients = self.replay(self._gradients)
        for rate, part, state in self.groups:
            adam_step([(w, g[part], *own) for g, (w, *own) in zip(gradients, state) if g is not None], rate)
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
