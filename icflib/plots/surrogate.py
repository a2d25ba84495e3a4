"""Figures of pretraining."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from torch import Tensor

from icflib.plots.style import BLUE, INK, Figure, panels
from icflib.surrogate.tokens import Tokens


def mask_rows(tokens: Tokens, masks: Mapping[str, Tensor]) -> Figure:
    """One row of tokens for each mask."""
    figure, (ax,) = panels(height=1.4, title="Tokens that the encoder sees (blue) and must fill in (grey)")
    figure.set_figwidth(9.5)
    rows = np.stack([mask[0].numpy() for mask in masks.values()])
    ax.pcolormesh(rows, cmap=ListedColormap(["#DDDDDD", BLUE]), vmin=0, vmax=1, edgecolor="white", lw=0.5)
    edges = [0, tokens.inputs, tokens.numbers, tokens.count]
    parts = [(a, b, name) for a, b, name in zip(edges, edges[1:], ["inputs", "scalars", "patches"]) if b > a]
    ax.vlines(edges[1:-1], 0, len(rows), INK)
    ax.set_xticks([(a + b) / 2 for a, b, _ in parts], [f"{b - a} {name}" for a, b, name in parts])
    ax.set_yticks(np.arange(len(rows)) + 0.5, list(masks))
    ax.invert_yaxis()
    return figure


def attention_maps(weights: Mapping[str, Tensor], names: Sequence[str]) -> Figure:
    """The share of its attention that each token gives to each other."""
    figure, axes = panels(
        len(weights), height=2.6, title="Attention in an untrained block: each row sums to 1"
    )
    for ax, (title, shares) in zip(axes, weights.items()):
        ax.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1.5, aspect="auto")
        for (row, column), share in np.ndenumerate(shares.numpy()):
            ax.text(column, row, f"{share:.2f}", ha="center", va="center")
        ax.set_xticks(range(len(names)), names)
        ax.set_yticks(range(len(names)), names)
        ax.set(title=title, xlabel="the token that is read", ylabel="the token that reads")
    return figure


def loss_curves(curves: Mapping[str, Mapping[str, list[float]]], synthetic: bool) -> Figure:
    """Training loss and held-out error for each α. A dot marks the checkpoint that was kept."""
    figure, (left, right) = panels(2, height=2.6, title="Pretraining", synthetic=synthetic)
    for alpha, curve in curves.items():
        left.semilogy(curve["step"], curve["loss"], label=f"α = {alpha}")
        right.semilogy(curve["step"], curve["held_out"], "o-", markevery=[int(np.argmin(curve["held_out"]))])
    left.set(xlabel="step", ylabel="training loss [scaled units²]")
    right.set(xlabel="step", ylabel="held-out 1 − R², mean over outputs")
    left.legend()
    return figure
