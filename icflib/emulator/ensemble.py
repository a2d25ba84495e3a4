"""Small dense networks, trained side by side, each without one fold of the runs.

The optimiser is SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbases of each layer's gradient
covariances. On networks this small the eigenvectors cost little, and it converges far faster than Adam.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

DEPTH, BATCH = 3, 512
RATE, MOMENTUM, MEMORY = 0.03, 0.95, 0.99
REBASE_EVERY = 25  # steps
PENALTY = 3e-4  # on the squared weights, against the summed squared error


class Soap:
    """The optimiser's state for one stack of weight matrices, `(members, rows, columns)`."""

    def __init__(self, weights: Tensor) -> None:
        members, rows, columns = weights.shape
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.left, self.right = (weights.new_zeros(members, size, size) for size in (rows, columns))
        self.bases: list[Tensor] = []

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        """The update for step 1, 2, ..., to be multiplied by the rate."""
        self.left.baddbmm_(gradient, gradient.mT, beta=MEMORY)
        self.right.baddbmm_(gradient.mT, gradient, beta=MEMORY)
        if step < 5 or step % REBASE_EVERY == 0:
            self.bases = [_eigenvectors(side) for side in (self.left, self.right)]
        a, b = self.bases
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.lerp_((a.mT @ gradient @ b).square(), 1 - MEMORY)
        size = (self.square / (1 - MEMORY**step)).sqrt() + 1e-8
        return a @ (a.mT @ self.mean @ b / size) @ b.mT / (1 - MOMENTUM**step)


def _eigenvectors(covariance: Tensor) -> Tensor:
    return torch.linalg.eigh(covariance.double()).eigenvectors.to(covariance.dtype)


@dataclass
class NetworkEnsemble:
    layers: list[Tensor]  # (members, before + 1, after); the last row is the bias

    def __call__(self, u: Tensor) -> Tensor:  # (N, inputs) -> (members, N, columns)
        x = (u - 0.5).expand(len(self.layers[0]), -1, -1)
        for depth, layer in enumerate(self.layers):
            weights, bias = layer.to(x.dtype).split([layer.shape[1] - 1, 1], dim=1)
            x = torch.baddbmm(bias, F.silu(x) if depth else x, weights)
        return x

    @classmethod
    def fit(
        cls, u: Tensor, y: Tensor, folds: np.ndarray, rng: np.random.Generator, steps: int
    ) -> NetworkEnsemble:
        """Member k learns the runs whose entry in `folds` is not k."""
        members, width = int(folds.max()) + 1, 48 if len(u) <= 1000 else 64
        sizes = [u.shape[1], *[width] * DEPTH, y.shape[1]]
        start = [rng.normal(size=(members, a + 1, b)) * 0.5 / a**0.5 for a, b in zip(sizes, sizes[1:])]
        start[-1] *= 0.1
        committee = cls([torch.tensor(w, dtype=torch.float32, device=u.device) for w in start])
        sees = torch.as_tensor(folds != np.arange(members)[:, None], device=u.device)
        committee._train(u.float(), y.float(), sees, rng, steps)
        return committee

    def _train(self, u: Tensor, y: Tensor, sees: Tensor, rng: np.random.Generator, steps: int) -> None:
        states = [Soap(layer) for layer in self.layers]
        strength = PENALTY / len(u) * y.square().sum(1).mean() + 1e-12
        for step in range(1, steps + 1):
            rows = torch.as_tensor(rng.permutation(len(u))[:BATCH], device=u.device)
            layers = [layer.detach().requires_grad_() for layer in self.layers]
            misfit = ((NetworkEnsemble(layers)(u[rows]) - y[rows]).square().sum(2) * sees[:, rows]).mean(1)
            loss = misfit + strength * sum(layer[:, :-1].square().sum((1, 2)) for layer in layers)
            gradients = torch.autograd.grad((loss + 1e-12).log().sum(), layers)
            rate = RATE * min(step / 20, 1 - (step - 1) / steps)
            for layer, state, gradient in zip(self.layers, states, gradients):
                layer.sub_(state.direction(gradient, step), alpha=rate)
