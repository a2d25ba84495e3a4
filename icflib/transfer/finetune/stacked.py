"""R copies of a decoder layer as one layer. Rows come in R equal groups, and each meets its own weights."""

import copy

import torch
from torch import Tensor, nn


def in_memory_order(stacked: Tensor) -> Tensor:
    """Stacked matrices are stored transposed, since that is how their gradients arrive."""
    return stacked.mT if stacked.ndim == 3 else stacked


class Stacked:
    """Runs the layer's own `forward`. `weights` has its parameters, each with a first axis of `count`."""

    def __init__(self, layer: nn.Module, count: int) -> None:
        self.count, own = count, dict(layer.named_parameters())
        copies = {name: in_memory_order(w.detach().expand(count, *w.shape)) for name, w in own.items()}
        self.weights = {
            name: nn.Parameter(in_memory_order(w.clone(memory_format=torch.contiguous_format)))
            for name, w in copies.items()
        }
        # A class that says it `stacks` takes such weights as they are, which is faster than `vmap`.
        parts = [part for part in layer.modules() if part is not layer and [*part.parameters()]]
        self.direct = vars(type(layer)).get("stacks", False) and all(
            type(part) in (nn.Linear, nn.LayerNorm, nn.ModuleList) for part in parts
        )
        replaced = {id(own[name]): weight for name, weight in self.weights.items()}
        self.layer = copy.deepcopy(layer, replaced if self.direct else None)

    def weights_of(self, run: int) -> dict[str, Tensor]:
        return {
            name: w.detach()[run].clone(memory_format=torch.contiguous_format)
            for name, w in self.weights.items()
        }

    def __call__(self, x: Tensor, span: slice) -> Tensor | list[Tensor]:
        if self.direct:
            return self.layer(x, span)
        each = torch.vmap(lambda weights, rows: torch.func.functional_call(self.layer, weights, (rows, span)))
        y = each(self.weights, x.unflatten(0, (self.count, -1)))
        return y.flatten(0, 1) if isinstance(y, Tensor) else [part.flatten(0, 1) for part in y]
