"""Affine maps whose weights may be stacked, so that one block's code serves one network or many.

Fine-tuning trains R copies of a layer at once. Each of its weights then has a first axis of length R,
rows come in R equal groups, and each group meets its own weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Affine(NamedTuple):
    """x -> weight x + bias, on the last axis."""

    weight: Tensor  # (out, in) or (R, out, in)
    bias: Tensor | None = None  # (out,) or (R, out)

    @classmethod
    def of(cls, layer: Any) -> Affine:
        return cls(layer.weight, layer.bias)

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return F.linear(x, *self)
        y = torch.bmm(x.reshape(len(self.weight), -1, x.shape[-1]), self.weight.mT)
        return (y if self.bias is None else y.add_(self.bias[:, None])).view(*x.shape[:-1], -1)

    def after(self, inner: Affine) -> Affine:
        """This map and `inner`, which acts first, as one."""
        return Affine(self.weight @ inner.weight, self.at(inner.bias))

    def at(self, vector: Tensor | None) -> Tensor | None:
        """The image of one vector for each set of weights. None stands for zero."""
        if vector is None:
            return self.bias
        product = (self.weight * vector[..., None, :]).sum(-1)
        return product if self.bias is None else product + self.bias

    def each(self, x: Tensor, size: int) -> Tensor:
        """Each token gives the next `size` outputs: (rows, tokens, in) -> (rows, tokens, size)."""
        assert self.bias is not None
        _, tokens, width = x.shape
        weight, bias = self.weight.reshape(-1, 1, tokens, size, width), self.bias.reshape(-1, 1, tokens, size)
        return ((x.reshape(len(weight), -1, tokens, 1, width) * weight).sum(-1) + bias).flatten(0, 1)


def normalise(x: Tensor, norm: nn.LayerNorm) -> tuple[Tensor, Callable[[Any], Affine]]:
    """Returns `h` and `behind`, such that `behind(layer)(h)` is `layer(norm(x))` for any linear layer.

    A stacked run has fewer weights than token values. So its norm's gain and shift are multiplied into
    the layers behind it, and no gradient need flow through `h`.
    """
    if norm.weight.ndim == 1:
        return norm(x), Affine.of

    def behind(layer: Any) -> Affine:
        return Affine(layer.weight * norm.weight[:, None], Affine.of(layer).at(norm.bias))

    return F.layer_norm(x, x.shape[-1:], eps=norm.eps), behind
