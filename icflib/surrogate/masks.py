"""Masks say which tokens the encoder sees.

A mask is any function `(tokens, rows, generator) -> (rows, tokens.count)` booleans on the CPU, true
where visible. `tokens.slices` gives the tokens of each name. Rows may show different numbers of tokens.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from icflib.errors import InputError
from icflib.surrogate.tokens import Tokens

Mask = Callable[[Tokens, int, Generator], Tensor]
HIDDEN_SHARE = 0.75


def forward(tokens: Tokens, rows: int, generator: Generator | None = None) -> Tensor:
    """Show the inputs: an ordinary surrogate."""
    return (torch.arange(tokens.count) < tokens.inputs).expand(rows, -1)


def inverse(tokens: Tokens, rows: int, generator: Generator) -> Tensor:
    """Show the outputs, and ask for the inputs."""
    return ~forward(tokens, rows, generator)


def random(tokens: Tokens, rows: int, generator: Generator) -> Tensor:
    """Show a random quarter of the tokens."""
    shown = max(1, round(tokens.count * (1 - HIDDEN_SHARE)))
    return torch.rand(rows, tokens.count, generator=generator).argsort(dim=1) < shown


def resolve(mask: str | Mask) -> Mask:
    """A mask from its name, or the function itself."""
    named: dict[str, Mask] = {"forward": forward, "inverse": inverse, "random": random}
    if callable(mask):
        return mask
    if mask not in named:
        raise InputError(f"Unknown mask {mask!r}; use one of {list(named)} or a function.")
    return named[mask]


def measured(part: Tensor) -> Tensor:
    """How many values of each token were measured. On a CPU this is much faster than counting booleans."""
    return part.clamp(1, 1).nansum(-1)


def present(parts: Sequence[Tensor]) -> Tensor:
    """Which tokens hold any measured value, (rows, tokens)."""
    return torch.cat([measured(part) > 0 for part in parts], dim=1).cpu()


def arrange(visible: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each row's visible tokens by number, and (if rows differ in length) which of those are not padding."""
    order = visible.argsort(dim=1, descending=True, stable=True)[:, : max(1, int(visible.sum(1).max()))]
    valid = visible.gather(1, order)
    return order.contiguous(), None if valid.all() else valid


def draw(mask: Mask, tokens: Tokens, present: Tensor, generator: Generator) -> Tensor:
    """Call a mask. What was not measured is never visible."""
    visible = torch.as_tensor(mask(tokens, len(present), generator))
    if visible.shape != present.shape or visible.dtype != torch.bool:
        got = f"{visible.dtype} of shape {tuple(visible.shape)}"
        raise InputError(f"A mask must return booleans of shape {tuple(present.shape)}, not {got}.")
    return visible & present
