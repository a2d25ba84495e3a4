"""Adam, as in the paper, or Muon (Jordan et al. 2024) for the hidden matrices and Adam for the rest.

Muon replaces a matrix's momentum by the nearest orthogonal matrix, so that weak directions move as far as
strong ones. `torch.optim.Muon` takes the matrices one by one and in bfloat16, which on a CPU would cost
more than the steps saved. Here all those of one shape go together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

OPTIMISERS = ("adam", "muon")
MOMENTUM = 0.9
QUINTIC = (3.4445, -4.775, 2.0315)  # five passes bring singular values near 1
ADAM_RMS = 0.2  # the usual size of Adam's step, over its rate. Muon's is scaled to match


def orthogonalise(x: Tensor) -> Tensor:
    """Newton-Schulz iteration on a stack of wide matrices."""
    a, b, c = QUINTIC
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _wide(matrix: Tensor) -> Tensor:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


class Optimiser:
    """For all of `network`. Muon takes the matrices of its `hidden` parts."""

    def __init__(self, name: str, network: nn.Module, hidden: Sequence[nn.Module]) -> None:
        self.weights = list(network.parameters())
        matrices = [w for part in hidden for w in part.parameters() if w.ndim == 2 and name == "muon"]
        self.stacks: dict[str, list[nn.Parameter]] = {}
        for weight in matrices:
            self.stacks.setdefault("{}x{}".format(*_wide(weight).shape), []).append(weight)
        self.momenta = {k: w[0].new_zeros(len(w), *_wide(w[0]).shape) for k, w in self.stacks.items()}
        rest = [w for w in self.weights if not any(w is matrix for matrix in matrices)]
        self.adam = torch.optim.Adam(rest, betas=(0.9, 0.98), fused=not rest[0].is_meta)

    def descend(self, loss: Tensor, rate: float) -> None:
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        for weights, momentum in zip(self.stacks.values(), self.momenta.values()):
            slopes = torch.stack([_wide(w.grad) for w in weights if w.grad is not None])
            steps = orthogonalise(slopes.lerp_(momentum.lerp_(slopes, 1 - MOMENTUM), MOMENTUM))
            for weight, step in zip(weights, steps):
                _wide(weight.data).sub_(step, alpha=rate * ADAM_RMS * steps.shape[-1] ** 0.5)

    def state(self) -> dict[str, Any]:
        return {"adam": self.adam.state_dict()["state"], "momenta": self.momenta}

    def load(self, state: Mapping[str, Any]) -> None:
        moments = {int(index): own for index, own in state["adam"].items()}
        self.adam.load_state_dict({**self.adam.state_dict(), "state": moments})
        for shape, momentum in self.momenta.items():
            momentum.copy_(state["momenta"][shape])
