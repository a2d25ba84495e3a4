"""Small dense networks, trained side by side, each without one fold of the runs.

The optimiser is SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbases of each layer's gradient
covariances. On networks this small the eigenvectors cost little, and it converges far faster than Adam.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icflib.runtime import side_by_side, stop_if_cancelled

DEPTH = 3
RATE, MOMENTUM, MEMORY = 0.03, 0.95, 0.99
REBASE_EVERY = 40  # steps
LONGEST_SIDE = 256  # of a matrix, that has an eigenbasis: its cost grows as the cube
# The penalty on squared weights, against the summed squared error: a least value, and a multiple of the
# held-out error. The second is a normal prior on the weights, and keeps a network from learning noise.
LEAST_PENALTY, PRIOR = 1e-4, 0.25
OUTLYING = 3.0  # errors above this many times the held-out root mean square count linearly


class SoapState:
    """The optimiser's state for one stack of weight matrices, `(members, rows, columns)`."""

    def __init__(self, weights: Tensor) -> None:
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        sizes = {side: weights.shape[side] for side in (1, 2) if weights.shape[side] <= LONGEST_SIDE}
        self.covariances = {side: weights.new_zeros(len(weights), n, n) for side, n in sizes.items()}
        self.bases: dict[int, Tensor] = {}

    def update(self, weights: Tensor, gradient: Tensor, step: int, rate: float) -> None:
        """Take step 1, 2, ... The running `mean` and `square` are kept in the eigenbases."""
        for side, covariance in self.covariances.items() if step < 16 or step % 2 == 0 else ():
            rows = gradient if side == 1 else gradient.mT
            covariance.baddbmm_(rows, rows.mT, beta=MEMORY**2)
        if step in (1, 2, 4, 8, 16) or step % REBASE_EVERY == 0:
            mean = self._turned(self.mean, back=True)
            self.bases = {side: _eigenvectors(covariance) for side, covariance in self.covariances.items()}
            self.mean = self._turned(mean)
        turned = self._turned(gradient)
        self.mean.lerp_(turned, 1 - MOMENTUM)
        self.square.mul_(MEMORY).addcmul_(turned, turned, value=1 - MEMORY)
        direction = self._turned(self.square.add(1e-18).rsqrt_().mul_(self.mean), back=True)
        weights.sub_(direction, alpha=rate * (1 - MEMORY**step) ** 0.5 / (1 - MOMENTUM**step))

    def _turned(self, x: Tensor, back: bool = False) -> Tensor:
        for side, basis in self.bases.items():
            x = (basis if back else basis.mT).bmm(x) if side == 1 else x.bmm(basis.mT if back else basis)
        return x


def _eigenvectors(covariance: Tensor) -> Tensor:
    return torch.linalg.eigh(covariance.double()).eigenvectors.to(covariance.dtype)


@dataclass(frozen=True)
class EnsemblePlan:
    """How much to train. It depends on the size of the data alone, so a seed gives the same networks."""

    members: int
    width: int
    batch: int
    steps: int

    @classmethod
    def for_table(cls, runs: int, effort: float) -> EnsemblePlan:
        if runs <= 600:
            members, width, batch, steps = 6, 48, 256, min(5 * runs, 2000)
        elif runs <= 8000:
            members, width, batch, steps = 6, 64, 256, 2400
        else:
            members, width, batch, steps = 2, 96, 512, 2000 * (runs / 20_000) ** 0.4
        return cls(members, width, batch, max(1, round(effort * steps)))

    @property
    def operations(self) -> int:
        """In the hidden layers, in one step of training."""
        return 6 * self.members * self.batch * (DEPTH - 1) * self.width**2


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
    def start(
        cls, inputs: int, columns: int, plan: EnsemblePlan, rng: np.random.Generator
    ) -> NetworkEnsemble:
        sizes = [inputs, *[plan.width] * DEPTH, columns]
        layers = [rng.normal(size=(plan.members, a + 1, b)) * 0.5 / a**0.5 for a, b in zip(sizes, sizes[1:])]
        layers[-1] *= 0.1
        return cls([torch.tensor(layer, dtype=torch.float32) for layer in layers])

    def trained(
        self,
        u: Tensor,
        y: Tensor,
        fields: Sequence[slice],
        fold: Tensor,
        plan: EnsemblePlan,
        rng: np.random.Generator,
    ) -> NetworkEnsemble:
        """These networks after `plan.steps` more steps, taken in two stacks side by side.

        Member k never sees the leading runs whose `fold` is k. `fields` are the columns of `y`, by field.
        """
        hidden = (
            F.pad(fold, (0, len(u) - len(fold)), value=-1) == torch.arange(plan.members).to(fold)[:, None]
        )

        def train(job: tuple[Tensor, np.random.Generator]) -> list[Tensor]:
            layers = [layer[job[0]].to(u.device) for layer in self.layers]
            _train(layers, (u - 0.5).float(), Loss(y, fields, hidden[job[0]]), plan, job[1])
            return layers

        stacks = side_by_side(train, zip(torch.arange(plan.members).chunk(2), rng.spawn(2)), u.device)
        return NetworkEnsemble([torch.cat(layers) for layers in zip(*stacks)])


def _train(layers: list[Tensor], x: Tensor, loss: Loss, plan: EnsemblePlan, rng: np.random.Generator) -> None:
    """Change `layers` in place. Backpropagation is written out, since autograd would take a third longer."""
    states, weights = [SoapState(layer) for layer in layers], [layer[:, :-1] for layer in layers]
    for step, rows in zip(range(1, plan.steps + 1), _batches(len(x), plan.batch, rng, x.device)):
        stop_if_cancelled()
        inputs, sums = [x[rows].expand(len(layers[0]), -1, -1)], list[Tensor]()
        for layer, own in zip(layers, weights):
            inputs += [F.silu(sums[-1])] if sums else []
            sums.append(torch.baddbmm(layer[:, -1:], inputs[-1], own))
        slope, penalty = loss.slopes(sums.pop(), rows)
        rate = RATE * min(step / 20, 1 - (step - 1) / plan.steps)
        for layer, own, state in zip(layers[::-1], weights[::-1], states[::-1]):
            by_weights = inputs.pop().mT.bmm(slope).addcmul_(own, penalty)
            gradient = torch.cat([by_weights, slope.sum(1, keepdim=True)], 1)
            if sums:
                slope = torch.ops.aten.silu_backward(slope.bmm(own.mT), sums.pop())
            state.update(layer, gradient, step, rate)


def _batches(count: int, size: int, rng: np.random.Generator, device: torch.device) -> Iterator[Tensor]:
    while True:
        yield from torch.as_tensor(rng.permutation(count), device=device).tensor_split(-(-count // size))


class Loss:
    """A pseudo-Huber loss of each field, over that field's recent error, so that all improve alike.

    Shapes are (members, runs, fields).
    """

    def __init__(self, y: Tensor, fields: Sequence[slice], hidden: Tensor) -> None:
        self.y, self.hidden = y.nan_to_num().float(), hidden[..., None]
        self.present = y[:, [own.start for own in fields]].isfinite().float()
        self.field_of = torch.block_diag(*(self.y.new_ones(own.stop - own.start, 1) for own in fields))
        self.sums = self.y.new_full((2, 2, len(hidden), 1, len(fields)), 1e-3)  # recent errors, and counts

    def slopes(self, guess: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The slope by `guess`, and that by each member's weights over their values."""
        error = guess - self.y[rows]
        squared, present = error.square() @ self.field_of, self.present[rows]
        masks = torch.stack([present * ~self.hidden[:, rows], present * self.hidden[:, rows]])
        self.sums.lerp_(torch.stack([masks * squared, masks]).sum(3, keepdim=True), 0.1)
        seen, held_out = (self.sums[0] + 1e-12) / (self.sums[1] + 1e-12)
        held_out = held_out.maximum(seen)
        weight = 1 / (seen + 0.2 * seen.mean(2, keepdim=True) + 1e-9)
        penalty = (weight * (LEAST_PENALTY + PRIOR * held_out)).mean(2, keepdim=True) / len(self.y)
        each = masks[0] * weight / len(rows) * (1 + squared / (OUTLYING**2 * held_out)).rsqrt()
        return error * (each @ self.field_of.T), penalty
