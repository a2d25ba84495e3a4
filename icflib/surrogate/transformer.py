"""The masked multi-modal transformer (Olson et al., section 4.2).

Shapes: B rows, T tokens, D width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from icflib.errors import InputError
from icflib.surrogate.affine import Affine, normalise
from icflib.surrogate.masks import arrange
from icflib.surrogate.tokens import Tokens

EVERY = slice(None)
HEAD_WIDTH = 32
_SUBCLASSES: dict[str, type[Transformer]] = {}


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

    @property
    def large(self) -> bool:
        """Whether it is wider than the quick network."""
        return self.encoder_width > SIZES["quick"].encoder_width

    def __str__(self) -> str:
        return "encoder {} × {}, decoder {} × {}".format(*vars(self).values())


SIZES = {"quick": Size(64, 2, 32, 2), "small": Size(128, 4, 64, 3), "paper": Size(512, 8, 256, 6)}


class Block(nn.Module):
    """Self-attention and a feed-forward network, each behind a layer norm and a skip connection."""

    stacks = True  # `forward` also takes stacked weights: see affine.py

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // HEAD_WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.mix = nn.Linear(width, width), nn.Linear(width, width)
        # The softmax would cancel a bias on the keys, and `mix` would absorb one on the values.
        self.key, self.value = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.activation: nn.Module = nn.GELU()

    def forward(self, x: Tensor, span: slice = EVERY, valid: Tensor | None = None) -> Tensor:
        """(B, T, D) -> (B, span, D). Every token is attended to, but only those in `span` are updated."""
        h, behind = normalise(x, self.norm1)
        query, key, value, mix = behind(self.query), behind(self.key), behind(self.value), Affine.of(self.mix)
        scale = (x.shape[-1] // self.heads) ** -0.5
        if self.heads > 1:
            update = mix(attend(query(h[:, span]), key(h), value(h), self.heads, scale, valid))
        else:  # the same, with the key and value matrices multiplied into their neighbours
            query, mix = Affine(scale * key.weight.mT).after(query), mix.after(value)
            update = mix(attend(query(h[:, span]), h, h, 1, 1, valid))
        x = x[:, span] + update
        h, behind = normalise(x, self.norm2)
        return x + Affine.of(self.down)(self.activation(behind(self.up)(h)))


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, scale: float, valid: Tensor | None
) -> Tensor:
    """Multi-head attention on (B, tokens, D), to the tokens that are `valid`."""
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    mask = None if valid is None else valid[:, None, None]
    if q.is_cuda:  # the fused kernel, which on a CPU is the slower for so few tokens
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2).flatten(2)
    scores = q @ k.mT if scale == 1 else (q @ k.mT) * scale
    if mask is not None:  # not -inf, which would give NaN in a row that shows nothing
        scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
    return (softmax(scores) @ v).transpose(1, 2).flatten(2)


def softmax(scores: Tensor) -> Tensor:
    """Over the last axis. A CPU takes rows shorter than its vectors six times faster as columns."""
    if scores.is_cuda or scores.shape[-1] >= 16:
        return scores.softmax(-1)
    return scores.flatten(0, -2).T.contiguous().softmax(0).T.contiguous().view(scores.shape)


class Positions(nn.Module):
    """A learned position for each input and output, plus a fixed one for each patch."""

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

    stacks = True

    def __init__(self, tokens: Tokens, width: int) -> None:
        super().__init__()
        self.tokens, self.norm = tokens, nn.LayerNorm(width)
        self.weight = nn.Parameter(torch.randn(tokens.numbers * tokens.width, width) * 0.01)
        self.bias = nn.Parameter(torch.full((tokens.numbers * tokens.width,), 0.5))
        self.patches = nn.ModuleList(nn.Linear(width, p.size) for p in tokens.patches.values())
        for weight in self.patches.parameters():
            weight.data *= 0.1

    def forward(self, x: Tensor, span: slice = EVERY) -> list[Tensor]:
        """(B, span, D) -> the parts that lie in `span`, each (B, tokens, size)."""
        start, stop, _ = span.indices(self.tokens.count)
        (h, behind), parts = normalise(x, self.norm), []
        if start < self.tokens.numbers:
            numbers, width = h[:, : self.tokens.numbers - start], self.tokens.width
            size = width if start < self.tokens.inputs else 1  # a scalar fills only its token's first slot
            slots = slice(start * width, stop * width, width // size)
            own = behind(Affine(self.weight[..., slots, :], self.bias[..., slots]))
            parts.append(own.each(numbers, size))
        for head, patches in zip(self.patches, self.tokens.patches.values()):
            if start <= patches.start < stop:
                parts.append(behind(head)(h[:, patches.start - start : patches.tokens.stop - start]))
        return parts


class Transformer(nn.Module):
    """Encode the visible tokens, put a placeholder in the place of each hidden one, and decode them all.

    A subclass may replace any block of `encoder` or `decoder` by a module that is called as `Block` is.
    """

    def __init_subclass__(cls) -> None:
        _SUBCLASSES[cls.__name__] = cls

    def __init__(self, tokens: Tokens, size: Size) -> None:
        super().__init__()
        wide, narrow = size.encoder_width, size.decoder_width
        self.tokens, self.size = tokens, size
        self.numbers = nn.Parameter(torch.randn(tokens.numbers * tokens.width, wide))
        self.patches = nn.ModuleList(nn.Linear(p.size, wide) for p in tokens.patches.values())
        self.encoder_positions = Positions(tokens, wide)
        middle = self.embed(tokens.padded(torch.full((1, len(tokens.slots)), 0.5), 0))[0].detach()
        owners = self.encoder_positions.owner[: tokens.numbers]
        self.encoder_positions.learned.data.index_add_(0, owners, -middle)  # centres 0-1 values
        self.encoder = nn.ModuleList(Block(wide) for _ in range(size.encoder_depth))
        self.bridge = nn.Sequential(nn.LayerNorm(wide), nn.Linear(wide, narrow))
        self.placeholder = nn.Parameter(torch.zeros(narrow))
        self.decoder_positions = Positions(tokens, narrow)
        self.decoder = nn.ModuleList(Block(narrow) for _ in range(size.decoder_depth))
        self.read_out = ReadOut(tokens, narrow)

    @classmethod
    def stored_name(cls) -> str:
        """All that a file holds of a user's subclass. It is empty for the paper's network."""
        return "" if cls is Transformer else cls.__name__

    @staticmethod
    def named(name: str) -> type[Transformer]:
        if name and name not in _SUBCLASSES:
            raise InputError(f"the network is of the class {name!r}. Define or import that class first.")
        return _SUBCLASSES[name] if name else Transformer

    @property
    def layers(self) -> list[nn.Module]:
        """What fine-tuning chooses from: the decoder's blocks, then the read-out."""
        return [*self.decoder, self.read_out]

    def embed(self, numbers: Tensor) -> Tensor:
        """The first few tokens' values (B, tokens, size) -> (B, tokens, D): each value times its vector."""
        vectors = self.numbers.unflatten(0, (-1, numbers.shape[2]))[: numbers.shape[1]]
        return numbers * vectors[:, 0] if numbers.shape[2] == 1 else (numbers[..., None] * vectors).sum(2)

    def encode(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        for block in self.encoder:
            x = block(x, EVERY, valid)
        return self.bridge(x).to(x.dtype)

    def from_inputs(self, u: Tensor) -> Tensor:
        """The decoder's tokens (B, T, D) under the forward mask, from scaled inputs (B, columns)."""
        count = self.tokens.inputs
        x = self.embed(self.tokens.padded(u.to(self.numbers), 0)) + self.encoder_positions()[:count]
        x = self.encode(x)
        hidden = self.placeholder.expand(len(u), self.tokens.count - count, -1)
        return torch.cat([x, hidden], dim=1) + self.decoder_positions()

    def from_visible(self, parts: Sequence[Tensor], visible: Tensor) -> Tensor:
        """The decoder's tokens (B, T, D) under any mask. `visible` is (B, T)."""
        return self.from_order(parts, *arrange(visible.to(parts[0].device)))

    def from_order(self, parts: Sequence[Tensor], order: Tensor, valid: Tensor | None) -> Tensor:
        """The same, for a mask as `arrange` gives it."""
        numbers, *patches = (part.nan_to_num() for part in parts)
        embedded = [self.embed(numbers), *(embed(p) for embed, p in zip(self.patches, patches))]
        x, order = torch.cat(embedded, dim=1) + self.encoder_positions(), order[..., None]
        x = self.encode(x.gather(1, order.expand(-1, -1, x.shape[-1])), valid)
        if valid is not None:
            x = torch.where(valid[..., None], x, self.placeholder)
        every = self.placeholder.expand(len(x), self.tokens.count, -1)
        return every.scatter(1, order.expand_as(x), x) + self.decoder_positions()

    def forward(self, u: Tensor, span: slice = EVERY) -> list[Tensor]:
        """The surrogate: scaled inputs -> the parts in `span`."""
        return decode(self.layers, self.from_inputs(u), span)


def decode(layers: Sequence[Callable], x: Tensor, span: slice = EVERY) -> list[Tensor]:
    """Run decoder blocks and then a read-out."""
    *blocks, read_out = layers
    x = through(blocks, x, span)
    with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):  # values need full precision
        return read_out(x, span)


def flatten(parts: Sequence[Tensor]) -> Tensor:
    """The values of a read-out's parts, as (B, values)."""
    return parts[0].flatten(1) if len(parts) == 1 else torch.cat([part.flatten(1) for part in parts], dim=1)


def through(blocks: Sequence[Callable], x: Tensor, span: slice) -> Tensor:
    """Run blocks in turn. The last one computes only the tokens in `span`."""
    for number, block in enumerate(blocks, 1):
        x = block(x, span if number == len(blocks) else EVERY)
    return x


def build(tokens: Tokens, size: Size, seed: int, kind: type[Transformer] = Transformer) -> Transformer:
    """A new network on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return kind(tokens, size)
