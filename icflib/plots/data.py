"""Figures of simulations, shots and predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from icflib.data.dataset import Dataset, is_category
from icflib.data.scaling import Scaling
from icflib.plots.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MAX_PANELS,
    ORANGE,
    Figure,
    label,
    log_axis,
    panels,
    text,
)


def history(traces: Mapping[str, np.ndarray], units: Mapping[str, str]) -> Figure:
    """One implosion through stagnation."""
    names = ["radius", "temperature", "pressure", "fusion_power"]
    figure, axes = panels(len(names), height=2.2, title="The hot spot of one implosion", synthetic=True)
    inside = traces["radius"] <= traces["radius"][0]
    for ax, name in zip(axes, names):
        ax.plot(traces["time"][inside], traces[name][inside])
        ax.set(xlabel=label("time", units), ylabel=label(name, units), ylim=0)
    return figure


def distributions(sims: Dataset, shots: Dataset | None, scaling: Scaling, part: str) -> Figure | None:
    """The simulations' `inputs` or scalar `outputs`, with the shots marked."""
    fields, simulated = {**scaling.inputs, **scaling.fields}, getattr(sims, part)
    names = [name for name, values in simulated.items() if values.ndim == 1 or part == "inputs"][:MAX_PANELS]
    if not names:
        return None
    measured = getattr(shots, part) if shots else {}
    title = f"{part.capitalize()}: simulations in grey" + (", shots in orange" if measured else "")
    figure, axes = panels(len(names), height=1.6, title=title, synthetic=sims.synthetic)
    for ax, name in zip(axes, names):
        values, marks = simulated[name], measured.get(name, simulated[name][:0])
        ax.set_xlabel(label(name, sims.units))
        if values.ndim > 1:
            x = sims.axes[name][0] if name in sims.axes else np.arange(values.shape[1])
            ax.fill_between(x, values.min(0), values.max(0), color=GREY, alpha=0.6, lw=0)
            ax.plot(x, marks[:30].T, color=ORANGE, lw=0.8)
            ax.set(xlabel=_axis_label(sims, name, "point"), ylabel=label(name, sims.units))
            continue
        if is_category(values):
            labels, counts = np.unique(values, return_counts=True)
            ax.bar(range(len(labels)), counts, color=GREY, alpha=0.6)
            ax.set_xticks(range(len(labels)), map(text, labels), rotation=90 * (len("".join(labels)) > 20))
            marks = np.searchsorted(labels, marks) + np.linspace(-0.3, 0.3, len(marks))
        else:
            field = fields[name]
            edges = field.low + field.span * (np.linspace(0, 1, 31) - 0.5 * field.constant)
            ax.hist(
                values[~np.isnan(values)], list(np.exp(edges) if field.log else edges), color=GREY, alpha=0.6
            )
        ax.vlines(marks, 0, 0.35, ORANGE, transform=ax.get_xaxis_transform(), lw=1.2)
        ax.set_yticks([])
        if name in fields and fields[name].log:
            log_axis(ax, "x")
    figure.supylabel("number of simulations")
    return figure


def parity(
    actual: Dataset,
    guesses: Mapping[str, Mapping[str, np.ndarray]],
    scaling: Scaling,
    title: str,
    source: str,
) -> Figure | None:
    """Predicted against actual values of each scalar, with one colour for each entry of `guesses`."""
    names = [name for name in scaling.outputs if not scaling.fields[name].shape][:MAX_PANELS]
    if not names:
        return None
    height = 2.0 if len(names) > 3 else 3.0
    figure, axes = panels(len(names), height=height, title=title, synthetic=actual.synthetic)
    size = 3 if len(actual) > 200 else 14
    for ax, name in zip(axes, names):
        x = actual.outputs.get(name, np.full(len(actual), np.nan))
        for (method, guess), colour in zip(guesses.items(), [GREY, BLUE, ORANGE][-len(guesses) :]):
            ax.scatter(x, guess[name], size, colour, alpha=0.8, lw=0, label=text(method))
        if not np.isnan(x).all():
            ax.plot(*[[np.nanmin(x), np.nanmax(x)]] * 2, color=INK, lw=0.7)
            if scaling.fields[name].log:
                log_axis(ax, "x")
                log_axis(ax, "y")
        ax.set_title(label(name, actual.units), fontsize=9, pad=12)
    figure.supxlabel(source)
    figure.supylabel("predicted")
    axes[0].legend(handletextpad=0, borderpad=0, markerscale=(20 / size) ** 0.5, fontsize=8)
    return figure


def gallery(
    data: Dataset, name: str, rows: Mapping[str, np.ndarray], title: str, columns: Sequence[str] | None = None
) -> Figure:
    """Several versions of up to six signals or images of `data`. Images show their first channel."""
    count = min(6, *map(len, rows.values()))
    columns = columns or [data.label(row) for row in range(count)]
    draw = _signals if data.outputs[name].ndim == 2 else _images
    return draw(data, name, {key: values[:count] for key, values in rows.items()}, title, columns[:count])


def _signals(
    data: Dataset, name: str, rows: Mapping[str, np.ndarray], title: str, columns: Sequence[str]
) -> Figure:
    figure, axes = panels(len(columns), 3, 2.2, title, data.synthetic)
    x = data.axes[name][0] if name in data.axes else np.arange(data.outputs[name].shape[1])
    for column, ax in enumerate(axes):
        for (key, values), colour in zip(rows.items(), [INK, *COLOURS]):
            ax.plot(x, values[column], color=colour, lw=1.1, label=text(key))
        ax.set_title(text(columns[column]))
    axes[0].legend()
    figure.supxlabel(_axis_label(data, name, "point"))
    figure.supylabel(label(name, data.units))
    return figure


def _images(
    data: Dataset, name: str, rows: Mapping[str, np.ndarray], title: str, columns: Sequence[str]
) -> Figure:
    figure, axes = panels(
        len(rows) * len(columns), len(columns), 1.35, title, data.synthetic, sharex=True, sharey=True
    )
    figure.set_figheight(figure.get_figheight() + 0.5)
    planes = {key: values if values.ndim == 3 else values[:, 0] for key, values in rows.items()}
    y, x = data.axes.get(name) or map(np.arange, data.outputs[name].shape[-2:])
    seen = np.concatenate([values[np.isfinite(values)] for values in planes.values()] + [np.zeros(1)])
    low, high = np.quantile(seen, [0.001, 0.999])
    for row, (key, values) in enumerate(planes.items()):
        for column, heading in enumerate(columns):
            ax = axes[row * len(columns) + column]
            picture = ax.pcolormesh(x, y, values[column], vmin=low, vmax=high, rasterized=True)
            ax.set(
                title="" if row else text(heading), ylabel="" if column else text(key), facecolor="#DDDDDD"
            )
            ax.set_box_aspect(1)
    figure.colorbar(picture, ax=axes, label=label(name, data.units), shrink=0.8)
    figure.supxlabel(_axis_label(data, name, "pixel"))
    return figure


def _axis_label(data: Dataset, name: str, index: str) -> str:
    unit = data.units.get(f"{name} axes")
    return (text(f"position [{unit}]") if unit else "coordinate") if name in data.axes else index
