"""The one look of every figure. The user's own matplotlib settings are left as they are."""

import io
import re
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00"
GREY, INK = "#9A9A9A", "#1C1C1C"
COLOURS = [BLUE, ORANGE, GREEN, PINK, SKY, YELLOW, GREY, INK]
WIDTH = 9.5  # inches
MAX_PANELS = 25
SPELT = {"um": "µm", "us": "µs", "percent": "%", "dimensionless": ""}  # units as an axis shows them
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.formatter.limits": (-3, 4),
    "figure.titlesize": 11,
    "figure.labelsize": 9,
    "font.size": 9,
    "image.cmap": "magma",
    "legend.frameon": False,
}


def _in_style[Class: type](methods: str) -> Callable[[Class], Class]:
    """Make these methods, which read matplotlib's global settings, see `STYLE` for as long as they run."""

    def decorate(cls: Class) -> Class:
        for name in methods.split():
            setattr(cls, name, matplotlib.rc_context(STYLE)(getattr(cls, name)))
        return cls

    return decorate


@_in_style(
    "__init__ annotate bar_label clabel contour contourf hexbin imshow inset_axes legend pcolormesh scatter "
    "set_title set_xscale set_yscale text twinx twiny"
)
class Panel(Axes):
    """Axes in our style."""


@_in_style("__init__ add_subplot colorbar draw legend savefig suptitle supxlabel supylabel text")
class Figure(matplotlib.figure.Figure):
    """A figure in our style. It shows itself once in a notebook, as a small PNG, and leaves pyplot alone."""

    def _repr_png_(self) -> tuple[bytes, dict[str, str]]:
        from PIL import Image

        full, small = io.BytesIO(), io.BytesIO()
        self.savefig(full, format="png", dpi=100)
        Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
            small, "png", optimize=True
        )
        return small.getvalue(), {"alt": self.get_suptitle()}


def panels(
    count: int = 1,
    columns: int = 5,
    height: float = 2.0,
    title: str = "",
    synthetic: bool = False,
    **shared: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, in rows `height` inches high. The title says if the data is synthetic."""
    columns = min(columns, count)
    rows = ceil(count / columns)
    figure = Figure((min(WIDTH, 2.5 + 3.0 * columns), rows * height + 0.5), layout="constrained")
    axes = list(
        figure.subplots(rows, columns, squeeze=False, subplot_kw={"axes_class": Panel}, **shared).flat
    )
    for spare in axes[count:]:
        spare.remove()
    figure.suptitle(text(title + (" (synthetic data)" if synthetic else "")))
    return figure, axes[:count]


def text(name: str) -> str:
    """Keep a user's text from being read as mathematics."""
    return name.replace("$", r"\$")


def label(name: str, units: Mapping[str, str]) -> str:
    """An axis label: the name, and its unit where that is known."""
    unit = re.sub(r"\w+", lambda word: SPELT.get(word[0], word[0]), units.get(name) or "")
    unit = re.sub(r"(?:\*\*|\^)(-?\d+)(?![\d.])", lambda power: power[1].translate(RAISED), unit)
    return text(name.replace("_", " ") + (f" [{unit}]" if unit else ""))


def dots(ax: Axes, rows: Mapping[str, Any]) -> None:
    """A line for each name, with a dot for each of its values and a bar at their mean."""
    values = np.ma.masked_invalid(list(rows.values()))
    ax.plot(values, range(len(rows)), "o", color=GREY, ms=4, alpha=0.7, mew=0)
    ax.plot(values.mean(1), range(len(rows)), "|", color=ORANGE, ms=16, mew=2.5)
    ax.set(ylim=(len(rows) - 0.5, -0.5))
    ax.set_yticks(range(len(rows)), list(rows))
    if (values.filled(0) > 0).any():
        log_axis(ax, "x")


def log_axis(ax: Axes, which: str) -> None:
    """Make the x or y axis logarithmic, with few enough labels to read."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axis = getattr(ax, f"{which}axis")
    ax.set(**{f"{which}scale": "log"})
    low, high = sorted(axis.get_view_interval())
    if high > 200 * low:
        axis.set_major_locator(LogLocator(numticks=5))
    else:
        axis.set_major_locator(
            LogLocator(subs=(1, 3) if high > 10 * low else (1, 2, 5))
            if high > 5 * low
            else matplotlib.ticker.MaxNLocator(3, steps=[1, 2, 2.5, 5, 10])
        )
        axis.set_major_formatter(lambda value, _: f"{value:.4g}".replace("e+0", "e").replace("e+", "e"))
    axis.set_minor_formatter(NullFormatter())
