"""Drawings of the capsule and of the networks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.patches import Circle, FancyBboxPatch
from numpy.polynomial import Legendre

from icflib.plots.style import BLUE, GREY, INK, ORANGE, SKY, WIDTH, YELLOW, Figure, panels

if TYPE_CHECKING:
    from icflib.surrogate.tokens import Tokens
    from icflib.surrogate.transformer import Size

DATA, LEARNED, TUNED = "#E6E6E6", "#BFDFF2", "#F8CDAD"  # the colours of a flow chart's boxes
ARROW = {"arrowstyle": "-|>", "color": INK, "lw": 0.9, "shrinkA": 0, "shrinkB": 0}


def capsule() -> Figure:
    """A capsule in section, before the shot and at stagnation, and the Legendre modes of its shell."""
    figure, axes = panels(5, height=2.0, title="A capsule in section (not to scale)")
    stages = {
        "before the shot": [("ablator", 1, GREY), ("DT ice", 0.72, SKY), ("DT gas", 0.46, "white")],
        "at stagnation": [("", 0.8, GREY), ("cold fuel", 0.7, SKY), ("hot\nspot", 0.36, YELLOW)],
    }
    for ax, (title, layers) in zip(axes, stages.items()):
        for (name, radius, colour), inner in zip(layers, [*(layer[1] for layer in layers[1:]), None]):
            ax.add_patch(Circle((0, 0), radius, fc=colour, ec=INK, lw=0.4))
            ax.text(0, (radius + inner) / 2 - 0.03 if inner else 0, name, ha="center", va="center", size=8)
        ax.set_title(title)
    for angle in np.radians([45, 135, 225, 315]):
        head, tail = ((r * np.cos(angle), r * np.sin(angle)) for r in (1.02, 1.4))
        axes[0].annotate("", head, tail, arrowprops=ARROW | {"color": ORANGE})
    axes[0].text(0, -1.2, "X-ray drive", color=ORANGE, ha="center", size=8)
    theta = np.linspace(0, 2 * np.pi, 200)
    for ax, order in zip(axes[2:], (1, 2, 4)):
        thickness = 0.2 * np.exp(0.9 * Legendre.basis(order)(np.cos(theta)))
        for edge, colour in ((0.62 + thickness, BLUE), (0.62, "white")):
            ax.fill(edge * np.sin(theta), edge * np.cos(theta), color=colour, lw=0)
        ax.plot([0, 0], [-1.2, 1.2], ":", color=INK, lw=0.7)
        ax.set_title(f"shell with P{order} > 0")
    for ax in axes:
        ax.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect=1)
        ax.set_axis_off()
    return figure


def flow_chart(title: str, *rows: Sequence[tuple[str, str]]) -> Figure:
    """Rows of boxes, joined from left to right. A box is its text and `DATA`, `LEARNED` or `TUNED`."""
    figure, (ax,) = panels(height=1.05 * len(rows), title=title)
    figure.set_figwidth(WIDTH)
    for y, row in enumerate(rows):
        for x, (words, colour) in enumerate(row):
            ax.add_patch(FancyBboxPatch((x - 0.39, y - 0.38), 0.78, 0.76, "round,pad=0.03", fc=colour, lw=0))
            ax.text(x, y, words, ha="center", va="center", size=8.5)
        for left, right in pairwise(range(len(row))):
            ax.annotate("", (right - 0.42, y), (left + 0.42, y), arrowprops=ARROW)
    ax.set(xlim=(-0.45, max(map(len, rows)) - 0.55), ylim=(len(rows) - 0.5, -0.5))
    ax.set_axis_off()
    return figure


def transformer_diagram(tokens: Tokens, size: Size) -> Figure:
    """The transformer of this size on these tokens, under the forward mask."""
    hidden = tokens.count - tokens.inputs
    encoder = f"encoder\n{size.encoder_depth} blocks,\n{size.encoder_width} wide"
    decoder = f"decoder\n{size.decoder_depth} blocks,\n{size.decoder_width} wide"
    boxes = [
        (f"the {tokens.inputs} visible\ntokens: the inputs", DATA),
        (encoder, LEARNED),
        (f"add a blank for\neach of the {hidden}\nhidden tokens", LEARNED),
        (decoder, TUNED),
        ("read-out:\nfrom each token\nto its values", TUNED),
        ("the outputs", DATA),
    ]
    return flow_chart("The transformer. Pretraining sets all of it, and fine-tuning one orange layer", boxes)


def baseline_diagram(latent: int) -> Figure:
    """The fully connected baseline: its autoencoder, and the surrogate that shares its decoder."""
    code = (f"{latent} latent\nnumbers", DATA)
    autoencoder = [("all scalars\nand pixels", DATA), ("encoder", LEARNED), code, ("decoder", LEARNED)]
    surrogate = [("the inputs", DATA), ("forward\nnetwork", LEARNED), code, ("the same\ndecoder", TUNED)]
    return flow_chart(
        "The baseline. Both rows learn the simulations, and the shots retrain one orange layer",
        [*autoencoder, ("those values\nagain", DATA)],
        [*surrogate, ("the outputs", DATA)],
    )
