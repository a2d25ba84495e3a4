"""The network under the forward mask, with its weights rearranged to predict many rows. It has no gradients.

A layer norm ignores a token's mean, so whatever is added to a token has its mean taken out beforehand, and
the norm has only to divide. The mean is then free to hold a constant, which carries the biases. So a norm's
gain and shift, and the layer behind it, become one matrix. Each head has products of its own, so that no
tensor is copied into another order, and results are added in place.

Shapes: B rows, T tokens, D width, H heads.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from icflib.surrogate.affine import Affine
from icflib.surrogate.transformer import EVERY, Block, Transformer, decode, softmax


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


def _standard(x: Tensor, eps: float) -> Tensor:
    """Centred tokens, brought to a length of 1 and then to a sum of 1."""
    lengths = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().add_(eps * x.shape[-1])
    return torch.addcmul(x.new_full(x.shape[-1:], 1 / x.shape[-1]), x, lengths.rsqrt_())


def _matrix(norm: nn.LayerNorm, layer: Affine) -> Tensor:
    """The matrix (D, out) that takes `_standard` tokens to `layer(norm(tokens))`."""
    weight = _centred(layer.weight * norm.weight) * len(norm.weight) ** 0.5
    return (weight.T + layer.at(norm.bias)).contiguous()


class FoldedBlock:
    """Gives what `block` does, less each token's mean. It takes centred tokens, and may overwrite them."""

    def __init__(self, block: Block) -> None:
        self.heads, self.eps, width = block.heads, block.norm1.eps, block.query.in_features
        layers = block.query, block.key, block.value
        query, key, value = (_matrix(block.norm1, Affine.of(layer)) for layer in layers)
        query, mix = query / (width // self.heads) ** 0.5, _centred(block.mix.weight.T)
        self.bias: Tensor | None = _centred(block.mix.bias)
        if self.heads == 1:  # the tokens serve as keys and values
            query, mix, self.bias = query @ key.T, value @ mix + self.bias, None
        self.query, self.key, self.value = (torch.stack(x.chunk(self.heads, 1)) for x in (query, key, value))
        self.mix = mix.contiguous().chunk(self.heads)
        self.up = _matrix(block.norm2, Affine.of(block.up))
        self.down, self.down_bias = _centred(block.down.weight.T).contiguous(), _centred(block.down.bias)

    def _by_head(self, h: Tensor, weights: Tensor) -> Tensor:
        """(B, T, D) -> (H × B, T, D / H)."""
        each = h.flatten(0, 1).expand(self.heads, -1, -1).bmm(weights)
        return each.view(-1, h.shape[1], weights.shape[2])

    def __call__(self, x: Tensor, span: slice = EVERY) -> Tensor:
        h = key = value = _standard(x, self.eps)
        if self.heads > 1:
            key, value = self._by_head(h, self.key), self._by_head(h, self.value)
        mixed = softmax(self._by_head(h[:, span], self.query).bmm(key.mT)).bmm(value)
        x = x[:, span].flatten(0, 1)
        if self.bias is not None:
            x += self.bias
        for own, mix in zip(mixed.view(self.heads, len(x), -1), self.mix):
            x.addmm_(own, mix)
        hidden = torch.ops.aten.gelu_(_standard(x, self.eps) @ self.up)
        return x.add_(self.down_bias).addmm_(hidden, self.down).view(len(h), -1, x.shape[1])


class Folded:
    """Called as `network` is. It holds the weights as they are now."""

    @staticmethod
    def suits(network: Transformer) -> bool:
        """Whether the network is the paper's, with no part replaced."""
        return type(network) is Transformer and all(
            type(block) is Block and repr(block.activation) == repr(nn.GELU())
            for block in (*network.encoder, *network.decoder)
        )

    def __init__(self, network: Any) -> None:
        self.network, count, (norm, bridge) = network, network.tokens.inputs, network.bridge
        self.encoder = [FoldedBlock(block) for block in network.encoder]
        self.layers: list[Callable] = [*map(FoldedBlock, network.decoder), network.read_out]
        self.positions, self.eps = network.encoder_positions()[:count], norm.eps
        self.bridge, start = _centred(_matrix(norm, Affine.of(bridge))), network.decoder_positions()
        self.start = _centred(torch.cat([start[:count], start[count:] + network.placeholder]))

    def __call__(self, u: Tensor, span: slice) -> list[Tensor]:
        numbers = self.network.tokens.padded(u.to(self.start), 0)
        x = _centred(self.network.embed(numbers).add_(self.positions))
        for block in self.encoder:
            x = block(x)
        tokens = self.start.repeat(len(u), 1, 1)
        tokens[:, : x.shape[1]] += _standard(x, self.eps) @ self.bridge
        return decode(self.layers, tokens, span)
