"""Adam, as in the paper, or one of two optimisers that treat a weight matrix as a matrix.

Both let weak directions move as far as strong ones, and so need fewer steps. Adam takes the weights that
they leave. All the matrices of one shape go together, as a stack: one by one they would cost a CPU more
than the steps saved.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

OPTIMISERS = ("adam", "soap", "muon")
MOMENTUM = 0.9
ADAM: dict[str, Any] = {"beta1": 0.9, "eps": 1e-8, "weight_decay": 0}  # torch's defaults
ADAM |= {"amsgrad": False, "maximize": False, "fused": True}
MOMENTS = ("exp_avg", "exp_avg_sq", "step")  # an `adam_state`, as checkpoints name it
QUINTIC = (3.4445, -4.775, 2.0315)  # five passes bring singular values near 1
ADAM_RMS = 0.2  # the usual size of Adam's step, over its rate. Muon's is scaled to match
COVARIANCE_MEMORY, STEPS_BETWEEN_BASES = 0.95, 10
LONGEST_SIDE = 256  # SOAP does not rotate a longer side of a matrix


def adam_state(weight: Tensor) -> list[Tensor]:
    """The two averages and the count of steps."""
    return [torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros((), dtype=torch.float32)]


def adam_step(rows: Sequence[Sequence[Tensor]], rate: float, memory: float = 0.999) -> None:
    """Each row is a weight, its gradient and its `adam_state`. Torch's class takes a second to load."""
    if rows:
        weights, slopes, means, squares, counts = map(list, zip(*rows))
        adam(weights, slopes, means, squares, [], counts, lr=rate, beta2=memory, **ADAM)


class Soap:
    """Adam in the eigenbases of the gradient's row and column covariances (Vyas et al. 2024).

    Its memory is short, because the gradients of a noiseless regression shrink by orders of magnitude.
    """

    def __init__(self, like: Tensor) -> None:
        self.state = {"mean": torch.zeros_like(like), "square": torch.zeros_like(like)}
        self.sides = [side for side in (1, 2) if like.shape[side] <= LONGEST_SIDE]
        for side in self.sides:
            basis = torch.eye(like.shape[side], dtype=like.dtype, device=like.device).repeat(len(like), 1, 1)
            self.state |= {f"basis {side}": basis, f"covariance {side}": torch.zeros_like(basis)}

    def step(self, slopes: Tensor, count: int) -> Tensor:
        """The step, at a rate of 1, after `count` earlier ones. The first only finds the bases."""
        state, bases = self.state, {side: self.state[f"basis {side}"] for side in self.sides}
        if count:
            turned = _rotate(slopes, bases)
            state["mean"].lerp_(turned, 1 - MOMENTUM)
            state["square"].lerp_(turned * turned, 1 - MOMENTUM)
        size = state["square"].sqrt().mul_((1 - MOMENTUM**count) ** 0.5).add_(1e-12)
        step = _rotate(state["mean"] / size, {side: basis.mT for side, basis in bases.items()})
        for side in self.sides:
            rows = slopes if side == 1 else slopes.mT
            state[f"covariance {side}"].baddbmm_(rows, rows.mT, beta=COVARIANCE_MEMORY)
        if count % STEPS_BETWEEN_BASES == 0 or count in (1, 3, 6):
            self._update_bases(bases)
        return step

    def _update_bases(self, bases: Mapping[int, Tensor]) -> None:
        """One round of orthogonal iteration. Adam's two averages turn with the bases."""
        state, turns = self.state, {}
        for side, basis in bases.items():
            covariance = state[f"covariance {side}"]
            covariance = covariance / covariance.amax((1, 2), keepdim=True).clamp(min=1e-30)
            new = torch.linalg.qr(torch.baddbmm(basis, covariance, basis, beta=1e-7)).Q.contiguous()
            state[f"basis {side}"], turns[side] = new, basis.mT @ new
        state["mean"] = _rotate(state["mean"], turns)
        state["square"] = _rotate(state["square"], {side: turn * turn for side, turn in turns.items()})


def _rotate(x: Tensor, bases: Mapping[int, Tensor]) -> Tensor:
    """A stack of matrices in other bases, for its rows (1), its columns (2) or both."""
    x = torch.bmm(bases[1].mT, x) if 1 in bases else x
    return torch.bmm(x, bases[2]) if 2 in bases else x


class Muon:
    """The orthogonal matrix nearest to the momentum (Jordan et al. 2024)."""

    def __init__(self, like: Tensor) -> None:
        self.state = {"mean": torch.zeros_like(like)}

    def step(self, slopes: Tensor, count: int) -> Tensor:
        ahead = slopes.lerp_(self.state["mean"].lerp_(slopes, 1 - MOMENTUM), MOMENTUM)
        return orthogonalise(ahead).mul_(ADAM_RMS * slopes.shape[-1] ** 0.5)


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
    """For all of `network`. SOAP takes every matrix, and Muon those of the `hidden` parts."""

    def __init__(self, name: str, network: nn.Module, hidden: Sequence[nn.Module]) -> None:
        self.weights, self.count = list(network.parameters()), 0
        parts = {"adam": [], "soap": [network], "muon": hidden}[name]
        matrices = [w for part in parts for w in part.parameters() if w.ndim == 2]
        self.stacks: dict[str, list[nn.Parameter]] = {}
        for weight in matrices:
            self.stacks.setdefault("{}x{}".format(*_wide(weight).shape), []).append(weight)
        self.rules: dict[str, Soap | Muon] = {
            shape: (Soap if name == "soap" else Muon)(own[0].new_empty(len(own), *_wide(own[0]).shape))
            for shape, own in self.stacks.items()
        }
        self.rest = [w for w in self.weights if not any(w is matrix for matrix in matrices)]
        self.moments = [adam_state(weight) for weight in self.rest]

    def gradients(self, loss: Tensor) -> tuple[Tensor | None, ...]:
        return torch.autograd.grad(loss, self.weights, allow_unused=True)

    def descend(self, gradients: Sequence[Tensor | None], rate: float) -> None:
        for weight, gradient in zip(self.weights, gradients):
            weight.grad = gradient if gradient is None else gradient.contiguous()
        rows = [(w.data, w.grad, *own) for w, own in zip(self.rest, self.moments) if w.grad is not None]
        adam_step(rows, rate, 0.98)
        for weights, rule in zip(self.stacks.values(), self.rules.values()):
            if any(w.grad is not None for w in weights):
                slopes = torch.stack(
                    [_wide(torch.zeros_like(w) if w.grad is None else w.grad) for w in weights]
                )
                for weight, step in zip(weights, rule.step(slopes, self.count)):
                    _wide(weight.data).sub_(step, alpha=rate)
        self.count += 1

    def state(self) -> dict[str, Any]:
        rules = {shape: rule.state for shape, rule in self.rules.items()}
        moments = {index: dict(zip(MOMENTS, own)) for index, own in enumerate(self.moments)}
        return {"adam": moments, "rules": rules, "count": self.count}

    def load(self, state: Mapping[str, Any]) -> None:
        for index, own in state["adam"].items():
            for name, tensor in zip(MOMENTS, self.moments[int(index)]):
                tensor.copy_(torch.as_tensor(own[name]))
        self.count = state["count"]
        for shape, rule in self.rules.items():
            for name, tensor in rule.state.items():
                tensor.copy_(state["rules"][shape][name])
