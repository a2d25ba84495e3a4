"""Figures of designs and their odds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from icflib.data.dataset import Dataset
from icflib.model.odds import quantile, under_scatter
from icflib.model.prediction import Prediction
from icflib.model.scatter import Scatter
from icflib.plots import style

SHOWN = 60  # simulated signals behind the designed ones
WIDTHS = (
    1.6,
    3.0,
    1.2,
    1.2,
    1.2,
    1.2,
)  # of lines, so that a design that is like the one before hides nothing


def _coloured(named: Mapping[str, Any]) -> zip[tuple[str, Any, str]]:
    return zip(map(style.text, named), named.values(), style.COLOURS)


def input_signals(
    sims: Dataset,
    chosen: Mapping[str, Mapping[str, np.ndarray]] | None = None,
    title: str = "Simulated inputs",
) -> style.Figure:
    """Some simulations' signal inputs, under those of each set of `chosen` inputs."""
    names = [name for name, values in sims.inputs.items() if values.ndim == 2][:4]
    figure, axes = style.panels(len(names), 2, 3.0, title, sims.synthetic)
    figure.set_figwidth(style.WIDTH if len(names) > 1 else 7)
    for ax, name in zip(axes, names):
        axis = sims.axes.get(name, [np.arange(sims.inputs[name].shape[1])])[0]
        ax.plot(axis, sims.inputs[name][:SHOWN].T, color=style.GREY, lw=0.6, alpha=0.5)[0].set_label(
            "simulated"
        )
        for (label, inputs, colour), width in zip(_coloured(chosen or {}), WIDTHS):
            ax.plot(axis, np.atleast_2d(inputs[name]).T, color=colour, lw=width, zorder=6 - width)[
                0
            ].set_label(label)
        unit = sims.units.get(f"{name} axes", "")
        along = style.label(
            "time" if unit.endswith("s") else "coordinate", {"time": unit, "coordinate": unit}
        )
        ax.set(xlabel=along if name in sims.axes else "point", ylabel=style.label(name, sims.units))
        ax.legend(loc="upper left")
    return figure


def trade_off(
    sims: Dataset,
    output: str,
    limits: Mapping[str, Mapping[str, float]],
    points: Mapping[str, Mapping[str, Any]],
    log: bool = False,
    threshold: float | None = None,
) -> style.Figure:
    """`output` against each limited output, for the simulations and for each set of `points`."""
    names = list(limits)[:6]
    figure, axes = style.panels(
        len(names), 3, 3.2, "The goal against its limits", sims.synthetic, sharey=True
    )
    figure.set_figwidth(style.WIDTH if len(names) > 1 else 7)
    for ax, name in zip(axes, names):
        x, y = (sims.outputs[key][:2000] for key in (name, output))
        ax.plot(x, y, ".", color=style.GREY, ms=3, label="simulations")
        for (label, values, colour), marker in zip(_coloured(points), "o*DP^v"):
            size = 14 if marker == "*" else 5
            ax.plot(values[name], values[output], marker, color=colour, ms=size, label=label)
        for level in limits[name].values():
            ax.axvline(level, color=style.INK, lw=1, ls="--")
        if threshold is not None:
            ax.axhline(threshold, color=style.INK, lw=1, ls=":")
        ax.set(xlabel=style.label(name, sims.units), yscale="log" if log else "linear")
    axes[0].set(ylabel=style.label(output, sims.units))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def exceedance(
    predictions: Mapping[str, Prediction],
    output: str,
    scatter: Mapping[str, Any] | None = None,
    observed: Mapping[str, np.ndarray] | None = None,
    synthetic: bool = False,
) -> style.Figure:
    """The odds that each design exceeds each value: as predicted, and among any `observed` shots of it."""
    figure, (ax,) = style.panels(1, 1, 3.2, "The odds of exceeding each value", synthetic)
    figure.set_figwidth(7)
    shares = np.linspace(0.99, 0.01, 99)
    for (name, prediction, colour), key, width in zip(_coloured(predictions), predictions, WIDTHS):
        stated = _quantiles(prediction, output, 1 - shares, scatter)
        ax.plot(stated, shares, color=colour, lw=width, zorder=6 - width, label=f"{name}: stated")
        if observed and key in observed:
            seen = np.quantile(observed[key], 1 - shares)
            ax.plot(seen, shares, "--", color=colour, lw=width, zorder=6 - width, label=f"{name}: fired")
    scaling = prediction.scaling
    ax.set(xlabel=style.label(output, scaling.units), ylabel="probability", ylim=(0, 1))
    ax.set(xscale="log" if scaling.fields[output].log else "linear")
    figure.legend(loc="outside right center")
    return figure


def _quantiles(prediction: Prediction, output: str, shares: np.ndarray, scatter: Any) -> np.ndarray:
    model = prediction.model
    delivered = Scatter(model.scaling, scatter or {}).around(prediction.u[:1], warn=False)
    centre, spread = under_scatter(model, delivered, [output])
    return (
        model.scaling.fields[output]
        .unscale(torch.tensor([quantile(centre[output], spread[output], True, p) for p in shares]))
        .numpy()
    )


def reliability_diagram(results: Mapping[str, Mapping[str, Any]], synthetic: bool = True) -> style.Figure:
    """Observed against stated odds in each bin, with two standard errors. The band is 10 points each way."""
    figure, (ax,) = style.panels(1, 1, 3.8, "Do stated odds come true?", synthetic)
    ax.fill_between([0, 1], [-0.1, 0.9], [0.1, 1.1], color=style.GREY, alpha=0.2, lw=0)
    ax.plot([0, 1], [0, 1], color=style.GREY, lw=1)
    for name, own, colour in _coloured(results):
        stated, observed, error = (
            np.compress(own["count"], own[key]) for key in ("stated", "observed", "standard error")
        )
        label = f"{name}\nBrier score {own['brier']:.3f}"
        ax.errorbar(stated, observed, 2 * error, fmt="o-", color=colour, ms=4, lw=1, label=label)
    ax.set(xlabel="stated probability", ylabel="share of shots that passed", xlim=(0, 1), ylim=(0, 1))
    figure.set_figwidth(8)
    figure.legend(loc="outside right center")
    return figure
