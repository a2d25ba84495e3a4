"""The headline figures, from the summaries of the full-size studies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from icflib.plots.style import BLUE, GREEN, GREY, INK, ORANGE, PINK, YELLOW, Figure, log_axis, panels, text

RIVALS = {
    "the paper's method": (ORANGE, "s"),
    "SMT's kriging": (PINK, "^"),
    "residual GP": (GREEN, "D"),
    "constant offset": (GREY, "o"),
    "shots alone": (YELLOW, "v"),
    "no adaptation": (INK, "x"),
}
Errors = Mapping[str, Mapping[str, float]]  # by case, and then by method


def _against(ax: Axes, errors: Errors, ours: str, title: str) -> None:
    """A row for each case. A mark left of the line is a method that beats ours there."""
    ax.axvline(1, color=BLUE, lw=2, label="icflib")
    for rival, (colour, marker) in RIVALS.items():
        if found := [
            (own[rival] / own[ours], row) for row, own in enumerate(errors.values()) if rival in own
        ]:
            ax.plot(*zip(*found), marker, color=colour, ms=5.5, alpha=0.85, label=rival)
    log_axis(ax, "x")
    ax.set(title=title, xlabel="test MSE, over icflib's", ylim=(len(errors) - 0.5, -0.5))
    ax.axvspan(min(0.5, ax.get_xlim()[0]), 1, color=GREY, alpha=0.15, lw=0)
    ax.margins(x=0.02)
    ax.set_yticks(range(len(errors)), list(map(text, errors)))
    ax.grid(axis="y", lw=0.3)


def against_rivals(cases: Mapping[str, Errors], title: str, ours: str = "icflib") -> Figure:
    """A panel for each set of cases."""
    figure, axes = panels(len(cases), height=3.6, title=title)
    figure.set_figwidth(9.5)
    for ax, (name, errors) in zip(axes, cases.items()):
        _against(ax, errors, ours, name)
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=7, columnspacing=1, handletextpad=0.4)
    return figure


def task_coverage(shares: Mapping[str, Mapping[str, float]]) -> Figure:
    """For each number of shots, the share of each task's measurements inside the 90% interval."""
    figure, (ax,) = panels(1, height=2.9, title="Do the 90% intervals hold?")
    ax.axvline(90, color=INK, lw=0.7)
    for (count, own), colour, marker in zip(shares.items(), [BLUE, ORANGE, GREEN], "osD"):
        ax.plot(100 * np.array([*own.values()]), list(map(text, own)), marker, color=colour, label=count)
    ax.invert_yaxis()
    ax.set(xlabel="test measurements inside the interval [%]")
    ax.grid(axis="y", lw=0.3)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def parameter_intervals(
    methods: Mapping[str, Mapping[str, Any]], ranges: Mapping[str, Any], title: str
) -> Figure:
    """Each method's 5%, 50% and 95% points of each parameter, across that parameter's prior range."""
    figure, (ax,) = panels(1, height=3.6, title=title)
    figure.set_figwidth(7.5)
    for index, ((method, own), colour) in enumerate(zip(methods.items(), [BLUE, ORANGE, GREEN])):
        low, middle, high = np.transpose([(np.array(own[k]) - a) / (b - a) for k, (a, b) in ranges.items()])
        rows = np.arange(len(ranges)) + 0.25 * (index - (len(methods) - 1) / 2)
        ax.hlines(rows, low, high, colour, lw=2)
        ax.plot(middle, rows, "o", color=colour, ms=4, label=method)
    ax.set_yticks(range(len(ranges)), [text(f"{k} ({a:.3g} to {b:.3g})") for k, (a, b) in ranges.items()])
    ax.set(xlabel="median and 90% interval [share of the prior's range]", xlim=(0, 1))
    ax.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=3)
    return figure
