"""The masked multi-modal transformer (Olson et al., section 4.2).

Shapes: B rows, T tokens, D width.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from icflib.errors import InputError
from icflib.surrogate.tokens import Tokens

EVERY = slice(None)
HEAD_WIDTH = 32


@dataclass(frozen=True)
class Size:
    """Widths and numbers of blocks."""

    encoder_width: int
    encoder_depth: int
    decoder_width: int
    decoder_depth: int

    def __post_init__(self) -> None:
        widths, depths = (self.encoder_width, self.decoder_width), (self.encoder_depth, self.decoder_depth)
        if min(*widths, *depths) < 1 or any(w % (HEAD_WIDTH if w > HEAD_WIDTH else 4) for w in widths):
            raise InputError(
                f"{self}: depths are at least 1; widths are multiples of 4 up to 32, then of 32."
            )

    def __str__(self) -> str:
        return "encoder {} × {}, decoder {} × {}".format(*vars(self).values())


SIZES = {"quick": Size(64, 2, 32, 2), "small": Size(128, 4, 64, 3), "paper": Size(512, 8, 256, 6)}


class Block(nn.Module):
    """Self-attention and a feed-forward network, each behind a layer norm and a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // HEAD_WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.mix = nn.Linear(width, width), nn.Linear(width, width)
        # The softmax would cancel a bias on the keys, and `mix` would absorb one on the values.
        self.key, self.value = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, span: slice = EVERY, valid: Tensor | None = None) -> Tensor:
        """(B, T, D) -> (B, span, D). Every token is attended to, but only those in `span` are updated."""
        h, mask = self.norm1(x), None if valid is None else valid[:, None, None]
        if self.heads > 1:
            update = self.mix(attend(self.query(h[:, span]), self.key(h), self.value(h), self.heads, mask))
        else:  # the same, with the key and value matrices multiplied into their neighbours
            q = F.linear(h[:, span], self.key.weight.T @ self.query.weight, self.query.bias @ self.key.weight)
            update = F.linear(attend(q, h, h, 1, mask), self.mix.weight @ self.value.weight, self.mix.bias)
        x = x[:, span] + update
        wide = self.up(self.norm2(x))
        return x + self.down(F.gelu(wide) if wide.requires_grad else torch.ops.aten.gelu_(wide))


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Multi-head attention on (B, tokens, D)."""
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if q.is_cuda:  # the fused kernel, which on a CPU is the slower for so few tokens
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
    scores = (q @ k.mT).mul_(q.shape[-1] ** -0.5)
    if mask is not None:  # not -inf, which would give NaN in a row that shows nothing
        scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
    return (softmax(scores) @ v).transpose(1, 2).flatten(2)


def softmax(scores: Tensor) -> Tensor:
    """Over the last axis. A CPU takes rows shorter than its vectors six times faster as columns."""
    if scores.is_cuda or scores.shape[-1] >= 16:
        return scores.softmax(-1)
    return scores.flatten(0, -2).T.contiguous().softmax(0).T.contiguous().view(scores.shape)


class Positions(nn.Module):
    """A learned position for each number; a fixed one for each patch, plus a learned one for its field."""

    fixed: Tensor
    owner: Tensor

    def __init__(self, tokens: Tokens, width: int) -> None:
        super().__init__()
        self.learned = nn.Parameter(torch.randn(len(tokens.slices), width) * 0.5)
        fixed = [torch.zeros(tokens.numbers, width), *(p.positions(width) for p in tokens.patches.values())]
        owner = [i for i, at in enumerate(tokens.slices.values()) for _ in range(at.start, at.stop)]
        self.register_buffer("fixed", torch.cat(fixed), persistent=False)
        self.register_buffer("owner", torch.tensor(owner), persistent=False)

    def forward(self) -> Tensor:
        return self.fixed + self.learned.index_select(0, self.owner)  # (T, D)


class ReadOut(nn.Module):
    """From embeddings to values: a vector for each number, and a matrix for each field's patches."""

    def __init__(self, tokens: Tokens, width: int) -> None:
        super().__init__()
        self.tokens, self.norm = tokens, nn.LayerNorm(width)
        self.weight = nn.Parameter(torch.randn(tokens.numbers, width) * 0.01)
        self.bias = nn.Parameter(torch.full((tokens.numbers,), 0.5))
        self.patches = nn.ModuleList(nn.Linear(width, p.size) for p in tokens.patches.values())
        for weight in self.patches.parameters():
            weight.data *= 0.1

    def forward(self, x: Tensor, span: slice = EVERY) -> list[Tensor]:
        """(B, span, D) -> the parts that lie in `span`, each (B, tokens, size)."""
        start, stop, _ = span.indices(self.tokens.count)
        x, parts = self.norm(x), []
        if start < self.tokens.numbers:
            weight, bias = self.weight[start:stop], self.bias[start:stop]
            parts.append(((x[:, : len(bias)] * weight).sum(-1) + bias)[..., None])
        for head, patches in zip(self.patches, self.tokens.patches.values()):
            if start <= patches.start < stop:
                parts.append(head(x[:, patches.start - start : patches.tokens.stop - start]))
        return parts


class Transformer(nn.Module):
    """Encode the visible tokens, put a placeholder in the place of each hidden one, and decode them all."""

    def __init__(self, tokens: Tokens, size: Size) -> None:
        super().__init__()
        wide, narrow = size.encoder_width, size.decoder_width
        self.tokens = tokens
        self.numbers = nn.Parameter(torch.randn(tokens.numbers, wide))
        self.patches = nn.ModuleList(nn.Linear(p.size, wide) for p in tokens.patches.values())
        self.encoder_positions = Positions(tokens, wide)
        self.encoder_positions.learned.data[: tokens.numbers] -= self.numbers.data / 2  # centres 0-1 values
        self.encoder = nn.ModuleList(Block(wide) for _ in range(size.encoder_depth))
        self.bridge = nn.Sequential(nn.LayerNorm(wide), nn.Linear(wide, narrow))
        self.placeholder = nn.Parameter(torch.zeros(narrow))
        self.decoder_positions = Positions(tokens, narrow)
        self.decoder = nn.ModuleList(Block(narrow) for _ in range(size.decoder_depth))
        self.read_out = ReadOut(tokens, narrow)

    @property
    def layers(self) -> list[nn.Module]:
        """What fine-tuning chooses from: the decoder's blocks, then the read-out."""
        return [*self.decoder, self.read_out]

    def encode(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        for block in self.encoder:
            x = block(x, valid=valid)
        return self.bridge(x).to(x.dtype)

    def from_inputs(self, u: Tensor) -> Tensor:
        """The decoder's tokens (B, T, D) under the forward mask, from scaled inputs (B, inputs)."""
        count = self.tokens.inputs
        x = self.encode(
            u[..., None].to(self.numbers) * self.numbers[:count] + self.encoder_positions()[:count]
        )
        hidden = self.placeholder.expand(len(u), self.tokens.count - count, -1)
        return torch.cat([x, hidden], dim=1) + self.decoder_positions()

    def from_visible(self, parts: Sequence[Tensor], visible: Tensor) -> Tensor:
        """The decoder's tokens (B, T, D) under any mask. `visible` is (B, T), on the CPU."""
        numbers, *patches = (part.nan_to_num() for part in parts)
        embedded = [numbers * self.numbers, *(embed(p) for embed, p in zip(self.patches, patches))]
        x = torch.cat(embedded, dim=1) + self.encoder_positions()
        order = visible.argsort(dim=1, descending=True, stable=True)[:, : max(1, int(visible.sum(1).max()))]
        valid = visible.gather(1, order)  # false where a row with fewer visible tokens is padded
        padding = None if valid.all() else valid.to(x.device)
        order = order.to(x.device, non_blocking=True)[..., None]
        x = self.encode(x.gather(1, order.expand(-1, -1, x.shape[-1])), padding)
        if padding is not None:
            x = torch.where(padding[..., None], x, self.placeholder)
        every = self.placeholder.expand(len(x), self.tokens.count, -1)
        return every.scatter(1, order.expand_as(x), x) + self.decoder_positions()

    def forward(self, u: Tensor, span: slice = EVERY) -> list[Tensor]:
        """The surrogate: scaled inputs -> the parts in `span`."""
        return decode(self.layers, self.from_inputs(u), span)


def decode(layers: Sequence[nn.Module], x: Tensor, span: slice = EVERY) -> list[Tensor]:
    """Run decoder blocks and then a read-out."""
    *blocks, read_out = layers
    x = through(blocks, x, span)
    with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):  # values need full precision
        return read_out(x, span)


def through(blocks: Sequence[nn.Module], x: Tensor, span: slice) -> Tensor:
    """Run blocks in turn. The last one computes only the tokens in `span`."""
    for block in blocks:
        x = block(x, span if block is blocks[-1] else EVERY)
    return x


def build(tokens: Tokens, size: Size, seed: int) -> Transformer:
    """A new network on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Transformer(tokens, size)
