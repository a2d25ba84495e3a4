"""The decoder's layers for R sets of weights at once, rearranged to do less work on each token.

Rows come in R equal groups, and each group meets its own weights. Frozen layers have R = 1.
Whatever can be multiplied into the weights is, because a run has fewer weights than token values:

- A layer norm's gain and shift join the matrix that follows.
- With one head, keys and values are never formed. The scores are x (Q'K) x', and the result is
  (weights × x) (MV)', for the query, key, value and mixing matrices Q, K, V and M.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from icflib.surrogate.transformer import Block, ReadOut, attend, softmax

Affine = tuple[Tensor, Tensor]  # weight (R, out, in) and bias (R, out)
Layer = Callable[[Tensor, Tensor, slice], Tensor]  # (tokens, the same standardised, span to update)


def standardise(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def linear(x: Tensor, affine: Affine) -> Tensor:
    weight, bias = affine
    y = torch.bmm(x.reshape(len(weight), -1, x.shape[-1]), weight.mT).add_(bias[:, None])
    return y.view(*x.shape[:-1], -1)


def after_norm(w: Mapping[str, Tensor], norm: str, weight: Tensor, bias: Tensor | float = 0) -> Affine:
    """The map that does to standardised tokens what (weight, bias) does to those that `norm` puts out."""
    return weight * w[f"{norm}.weight"][:, None], (weight * w[f"{norm}.bias"][:, None]).sum(-1) + bias


def compose(outer: Tensor, inner: Affine) -> Affine:
    return torch.bmm(outer, inner[0]), (outer * inner[1][:, None]).sum(-1)


def fold(layer: nn.Module, weights: Mapping[str, Tensor], span: slice) -> Layer:
    """`layer` as a function, with stacked `weights`. A read-out gives the values in `span`, as (rows, P)."""
    if isinstance(layer, Block):
        return block(weights, layer.heads)
    assert isinstance(layer, ReadOut)
    return read_out(weights, layer, span)


def block(w: Mapping[str, Tensor], heads: int) -> Layer:
    query = after_norm(w, "norm1", w["query.weight"], w["query.bias"])
    key, value = after_norm(w, "norm1", w["key.weight"]), after_norm(w, "norm1", w["value.weight"])
    up = after_norm(w, "norm2", w["up.weight"], w["up.bias"])
    mix, down = (w["mix.weight"], w["mix.bias"]), (w["down.weight"], w["down.bias"])
    if heads == 1:
        query = compose(key[0].mT * key[0].shape[-1] ** -0.5, query)
        weight, bias = compose(mix[0], value)
        mix = weight, bias + mix[1]

    def apply(x: Tensor, standard: Tensor, span: slice) -> Tensor:
        q = linear(standard[:, span], query)
        if heads == 1:
            mixed = torch.bmm(softmax(torch.bmm(q, standard.mT)), standard)
        else:
            mixed = attend(q, linear(standard, key), linear(standard, value), heads)
        x = x[:, span] + linear(mixed, mix)
        return x + linear(F.gelu(linear(standardise(x), up)), down)

    return apply


def read_out(w: Mapping[str, Tensor], layer: ReadOut, span: slice) -> Layer:
    if span.start < layer.tokens.numbers:
        weight, bias = after_norm(w, "norm", w["weight"][:, span], w["bias"][:, span])

        def numbers(x: Tensor, standard: Tensor, _: slice) -> Tensor:
            rows = standard.unflatten(0, (len(weight), -1))  # (R, shots, scalars, D)
            return ((rows * weight[:, None]).sum(-1) + bias[:, None]).flatten(0, 1)

        return numbers

    heads, sizes = [], []
    for i, patches in enumerate(layer.tokens.patches.values()):
        if span.start <= patches.start < span.stop:
            heads.append(after_norm(w, "norm", w[f"patches.{i}.weight"], w[f"patches.{i}.bias"]))
            sizes.append(patches.tokens.stop - patches.start)

    def arrays(x: Tensor, standard: Tensor, _: slice) -> Tensor:
        values = [linear(own, head).flatten(1) for own, head in zip(standard.split(sizes, dim=1), heads)]
        return values[0] if len(values) == 1 else torch.cat(values, dim=1)

    return arrays
