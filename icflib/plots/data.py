"""Figures of simulations, shots and predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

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

Arrays = Mapping[str, np.ndarray]


def history(traces: Arrays, units: Mapping[str, str], bang_time: float) -> Figure:
    """One implosion through stagnation, with its bang time marked."""
    names = ["radius", "temperature", "pressure", "fusion_power"]
    figure, axes = panels(len(names), height=2.2, title="The hot spot of one implosion", synthetic=True)
    inside = traces["radius"] <= traces["radius"][0]
    for ax, name in zip(axes, names):
        ax.plot(traces["time"][inside], traces[name][inside])
        ax.set(xlabel=label("time", units), ylabel=label(name, units), ylim=0)
        ax.axvline(bang_time, color=ORANGE, lw=0.9, ls="--")
    axes[-1].text(bang_time, axes[-1].get_ylim()[1], " bang time", color=ORANGE, va="bottom", ha="center")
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
            ax.set(xlabel=axis_label(sims, name), ylabel=label(name, sims.units))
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
    """Predicted against actual values of each scalar, with one colour for each entry of `guesses`.

    None if there is no scalar, or only one row.
    """
    names = [name for name in scaling.outputs if not scaling.fields[name].shape][:MAX_PANELS]
    names = [name for name in names if np.isfinite(actual.outputs.get(name, [])).any()]
    if not names or len(actual) < 2:
        return None
    height = 2.0 if len(names) > 3 else 3.0
    figure, axes = panels(len(names), height=height, title=title, synthetic=actual.synthetic)
    size = 3 if len(actual) > 200 else 14
    for ax, name in zip(axes, names):
        x = actual.outputs[name]
        for (method, guess), colour in zip(
            guesses.items(), [GREY, BLUE, ORANGE] if len(guesses) > 2 else [BLUE, ORANGE]
        ):
            ax.scatter(x, guess[name], size, colour, alpha=0.8, lw=0, label=text(method))
            if name in actual.errors:
                ax.errorbar(x, guess[name], xerr=actual.errors[name], fmt="none", color=colour, lw=0.7)
        shown = np.concatenate([x, *(guess[name][np.isfinite(x)] for guess in guesses.values())])
        ax.plot(*[[np.nanmin(shown), np.nanmax(shown)]] * 2, color=INK, lw=0.7)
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
    """Versions of a few signals or images of `data`, and each one's residual from the first version.

    Images show their first channel.
    """
    count = min(3 if len(rows) > 1 else 6, *map(len, rows.values()))
    columns = (columns or [data.label(row) for row in range(count)])[:count]
    versions = {key: np.asarray(values[:count]) for key, values in rows.items()}
    first, *others = versions
    residuals = {key: versions[key] - versions[first] for key in others}
    draw = _signals if data.outputs[name].ndim == 2 else _images
    return draw(data, name, versions, residuals, title, columns)


def _signals(
    data: Dataset, name: str, versions: Arrays, residuals: Arrays, title: str, columns: Sequence[str]
) -> Figure:
    count = len(columns) * (2 if residuals else 1)
    figure, axes = panels(count, min(3, len(columns)), 2.0, title, data.synthetic, sharex=True)
    x = data.axes[name][0] if name in data.axes else np.arange(data.outputs[name].shape[1])
    colours = dict(zip(versions, [GREY if residuals else INK, *COLOURS]))
    for column, (ax, heading) in enumerate(zip(axes, columns)):
        for key, values in versions.items():
            width = 3 if residuals and key not in residuals else 1.1  # so that a good fit does not hide it
            ax.plot(x, values[column], color=colours[key], lw=width, label=text(key))
        ax.set_title(text(heading))
    for column, ax in enumerate(axes[len(columns) :]):
        ax.axhline(0, color=INK, lw=0.6)
        for key, values in residuals.items():
            ax.plot(x, values[column], color=colours[key], lw=1.1)
        ax.set_ylabel("" if column else text(f"minus {next(iter(versions))}"))
    for ax in axes[-min(3, len(columns)) :]:
        ax.set_xlabel(axis_label(data, name))
        ax.tick_params(labelbottom=True)
    if residuals:
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(versions))
    figure.supylabel(label(name, data.units))
    return figure


def _images(
    data: Dataset, name: str, versions: Arrays, residuals: Arrays, title: str, columns: Sequence[str]
) -> Figure:
    width = len(columns) * (2 if residuals else 1)
    figure, axes = panels(len(versions) * width, width, 1.3, title, data.synthetic, sharex=True, sharey=True)
    figure.set_figheight(figure.get_figheight() + 1.0)
    grid = np.reshape(np.array(axes, dtype=object), (len(versions), width))
    y, x = data.axes.get(name) or map(np.arange, data.outputs[name].shape[-2:])

    def draw(block: np.ndarray, images: Arrays, meaning: str, **colours: Any) -> None:
        for row, key in zip(block, versions):
            for ax, heading, image in zip(row, columns, images.get(key, ())):
                plane = image if image.ndim == 2 else image[0]
                picture = ax.pcolormesh(x, y, plane, rasterized=True, **colours)
                ax.set(title=text(heading) * (key == next(iter(images))), facecolor="#DDDDDD", box_aspect=1)
        bar = figure.colorbar(picture, ax=[*block.flat], location="bottom", shrink=0.8, aspect=30)
        bar.set_label(meaning)
        bar.ax.locator_params(nbins=5)

    low, high = _usual_range(versions)
    draw(grid[:, : len(columns)], versions, label(name, data.units), vmin=low, vmax=high)
    if residuals:
        size = max(map(abs, _usual_range(residuals))) or 1
        meaning = f"residual: minus {next(iter(versions))}"
        meaning = label(meaning, {meaning: data.units.get(name, "")})
        draw(grid[:, len(columns) :], residuals, meaning, vmin=-size, vmax=size, cmap="RdBu_r")
        for ax in grid[0, len(columns) :]:
            ax.set_axis_off()
    for ax, key in zip(grid[:, 0], versions):
        ax.set_ylabel(text(key))
    for ax in grid[-1]:
        ax.set_xlabel(axis_label(data, name))
    return figure


def _usual_range(images: Arrays) -> list[float]:
    """The ends of a colour scale, which a few wild pixels do not move."""
    seen = [(each if each.ndim == 3 else each[:, 0]).ravel() for each in images.values()]
    finite = (values := np.concatenate(seen))[np.isfinite(values)]
    return np.quantile(finite, [0.001, 0.999]).tolist() if finite.size else [0, 1]


def axis_label(data: Dataset, name: str) -> str:
    """What runs along a signal or across an image. A signal's axis may as well be a time as a position."""
    image = (data.inputs | data.outputs)[name].ndim > 2
    if name not in data.axes:
        return "pixel" if image else "point"
    word = "position" if image else "coordinate"
    return label(word, {word: data.units.get(f"{name} axes", "")})
