"""Figures of sensitivity and inference."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter
from scipy.stats import binom

from icflib.analysis.inference import ShotPosterior
from icflib.analysis.sensitivity import Sensitivity
from icflib.data.dataset import is_category
from icflib.data.encodings import SignalBasis
from icflib.data.field import spans_decades
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.posterior import RATIO, Posterior
from icflib.plots.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MAX_PANELS,
    ORANGE,
    SKY,
    WIDTH,
    Figure,
    Panel,
    label,
    log_axis,
    panels,
    text,
)

MAX_CORNER = 7


def sensitivities(found: Sensitivity, synthetic: bool) -> Figure:
    """First-order and total indices, in percent, with a row for each output."""
    outputs = list(found.total)[:MAX_PANELS]
    inputs = list(found.total[outputs[0]])
    title = "Share of each output's variance due to each input [%]"
    figure, axes = panels(2, 2, 1.4 + 0.25 * len(outputs), title, synthetic, sharey=True)
    figure.set_figwidth(9.5)
    kinds = {"first-order: alone": found.first, "total: with interactions": found.total}
    for ax, (kind, indices) in zip(axes, kinds.items()):
        shares = 100 * np.array([list(indices[name].values()) for name in outputs])
        ax.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            if share >= 0.5:
                colour = "white" if share > 60 else INK
                ax.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, fontsize=8)
        ax.set_xticks(range(len(inputs)), [label(name, {}) for name in inputs], rotation=40, ha="right")
        ax.set_yticks(range(len(outputs)), [label(name, {}) for name in outputs])
        ax.set_title(kind)
    return figure


def times_that_matter(
    found: Sensitivity, scaling: Scaling, signal: str | None = None, synthetic: bool = False
) -> Figure:
    """The simulated range of an input signal, and where along it each output's variance arises."""
    signals = list(next(iter(found.times.values()), {}))
    signal = signal or next(iter(signals), "")
    if signal not in signals or not isinstance(basis := scaling.encodings.get(signal), SignalBasis):
        raise InputError(f"Name one of the input signals that varied, {signals}; got {signal!r}.")
    outputs, (axis, xlabel) = list(found.times)[:MAX_PANELS], _signal_axis(scaling, signal, len(basis.mean))
    order, title = np.argsort(axis), f"Which parts of {signal} matter"
    height = 0.4 + 0.25 * len(outputs)
    figure, (top, bottom) = panels(
        2, 1, 1.1 + height / 2, title, synthetic, sharex=True, height_ratios=[1.4, height]
    )
    figure.set_figwidth(8)
    top.fill_between(
        axis[order], *basis.envelope[:, order], color=SKY, lw=0, label="range of the simulations"
    )
    top.plot(axis[order], basis.mean[order], color=BLUE, lw=1, label="their mean")
    top.set_ylabel(label(signal, scaling.units))
    top.legend()
    density = np.array([found.times[name][signal][order] for name in outputs]) / np.gradient(axis[order])
    density /= np.maximum(density.max(1, keepdims=True), 1e-300)
    mesh = bottom.pcolormesh(axis[order], range(len(outputs)), density, cmap="Blues", vmin=0, vmax=1)
    bottom.set_yticks(
        range(len(outputs)), [f"{label(n, {})} ({found.total[n][signal]:.0%})" for n in outputs]
    )
    bottom.set(xlabel=xlabel, ylabel="output (total index)", ylim=(len(outputs) - 0.5, -0.5))
    figure.colorbar(mesh, ax=bottom, label="effect / its peak", aspect=8 * height)
    return figure


def _signal_axis(scaling: Scaling, name: str, length: int) -> tuple[np.ndarray, str]:
    """A signal's coordinates, and their label."""
    if name not in scaling.axes:
        return np.arange(float(length)), f"point of {label(name, {})}"
    title = f"axis of {name}"
    return np.asarray(scaling.axes[name][0]), label(title, {title: scaling.units.get(f"{name} axes", "")})


def signals_and_categories(
    posterior: Posterior,
    scaling: Scaling,
    marks: Mapping[str, Any] | None = None,
    marked: str = "truth",
    synthetic: bool = False,
) -> Figure:
    """What `corner` leaves out: each signal as curves, less its prior's mean, and each category as bars."""
    names, marks = (
        [name for name in posterior.samples if name not in posterior.numbers][:MAX_PANELS],
        marks or {},
    )
    if not names:
        raise InputError("This posterior has no signal and no category; draw it with `corner`.")
    figure, axes = panels(len(names), 3, 2.8, _title(posterior, "Posterior"), synthetic)
    for ax, name in zip(axes, names):
        if is_category(samples := posterior.samples[name]):
            odds = posterior.probabilities(name)
            ticks = [text(key) + f"\n({marked})" * (key == marks.get(name)) for key in odds]
            ax.bar(range(len(odds)), list(odds.values()), color=BLUE, tick_label=ticks)
            ax.set(xlabel=label(name, {}), ylabel="probability", ylim=(0, 1))
            continue
        (axis, xlabel), mean = _signal_axis(scaling, name, samples.shape[1]), posterior.prior[name].mean(0)
        for kind, values, colour in [
            ("prior", posterior.prior[name], "#E4E4E4"),
            ("posterior", samples, SKY),
        ]:
            band = np.quantile(values - mean, [0.05, 0.95], axis=0)
            ax.fill_between(axis, *band, color=colour, lw=0, label=f"90% of the {kind}")
        ax.plot(axis, np.median(samples, axis=0) - mean, color=BLUE, lw=1.2, label="median")
        if name in marks:
            ax.plot(axis, marks[name] - mean, color=ORANGE, lw=1.2, label=text(marked))
        ax.set(xlabel=xlabel, ylabel=f"{label(name, scaling.units)} − the prior's mean")
        ax.legend(fontsize=7.5)
    return figure


def corner(
    posterior: Posterior,
    units: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    marks: Mapping[str, float] | None = None,
    marked: str = "truth",
    synthetic: bool = False,
) -> Figure:
    """Each number's posterior, and each pair's. Of many, it shows those that were narrowed most."""
    summary, marks, units = posterior.summary(), marks or {}, units or {}
    units = {key[:-4] + "shift": unit for key, unit in units.items() if key.endswith(" axes")} | dict(units)
    varied = [name for name in posterior.numbers if posterior.range(name).size]
    if unknown := [name for name in names or () if name not in posterior.samples]:
        raise InputError(f"The posterior has no {unknown[0]!r}; it has {list(posterior.samples)}.")
    if not varied:
        raise InputError("This posterior has no number that varies; try `signals_and_categories`.")
    names = [name for name in names or getattr(posterior, "inputs", ()) if name in varied] or varied
    narrowest = sorted(names, key=lambda name: summary[name][RATIO])[:MAX_CORNER]
    names = [name for name in names if name in narrowest]
    n, title = len(names), _title(posterior, "Posterior")
    figure, axes = panels(n * n, n, max(1.15, 4.2 / n), title, synthetic, sharex="col")
    figure.set_figwidth(max(5.5, 1.35 * n))
    edges = {name: _edges(posterior, name, marks) for name in names}
    for (row, column), ax in zip(np.ndindex(n, n), axes):
        x, y = names[column], names[row]
        if column > row:
            ax.remove()
            continue
        if column == row:
            ax.hist(posterior.samples[x], list(edges[x]), color=BLUE)
        else:
            counts = np.histogram2d(posterior.samples[y], posterior.samples[x], [edges[y], edges[x]])[0]
            density = np.pad(gaussian_filter(counts, 1.1), 1, "edge")
            ranked = np.sort(density.ravel())
            levels = ranked[np.searchsorted(ranked.cumsum(), np.array([0.1, 0.5]) * ranked.sum())]
            middles = [np.r_[e[0], (e[1:] + e[:-1]) / 2, e[-1]] for e in (edges[x], edges[y])]
            ax.contourf(*middles, density, [*(levels - [2e-9, 1e-9]), np.inf], colors=[SKY, BLUE])
            ax.axhline(marks.get(y, np.nan), color=ORANGE, lw=1)
            _axis(ax, "y", edges[y], posterior.range(y).log)
        ax.axvline(marks.get(x, np.nan), color=ORANGE, lw=1)
        _axis(ax, "x", edges[x], posterior.range(x).log)
        ax.tick_params(labelsize=7.5, labelleft=column == 0 < row, left=column < row)
        ax.tick_params("x", rotation=35)
        ax.set_xlabel(fill(label(x, units), 16) if row == n - 1 else "")
        ax.set_ylabel("" if column else fill(label(y, units), 16) if row else "probability")
    key = {"50% region": BLUE, "90% region": SKY} if n > 1 else {}
    key |= {text(marked): ORANGE} if marks.keys() & set(names) else {}
    figure.legend([Line2D([], [], color=c, lw=3) for c in key.values()], key, loc=(0.72, 0.78))
    return figure


def _edges(posterior: Posterior, name: str, marks: Mapping[str, float]) -> np.ndarray:
    ends = [*posterior.interval(name, 0.998), *([marks[name]] if name in marks else [])]
    span = posterior.range(name)
    shares = span.share(np.clip(ends, span.low, span.high))
    margin = 0.05 * np.ptp(shares) + 1e-9
    return span.at(np.linspace(max(shares.min() - margin, 0), min(shares.max() + margin, 1), 29))


def _axis(ax: Axes, which: str, edges: np.ndarray, log: bool) -> None:
    """Span the edges, with about three ticks."""
    ticks = list(MaxNLocator(3).tick_values(edges[0], edges[-1]))
    if log and edges[-1] > 3 * edges[0]:
        ax.set(**{f"{which}scale": "log"})
        ticks = [float(f"{edge:.0e}") for edge in edges[3::11]]
    getattr(ax, f"{which}axis").set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set(**{f"{which}lim": edges[[0, -1]]})
    ax.minorticks_off()


def _title(posterior: Posterior, title: str) -> str:
    unsound = isinstance(posterior, ShotPosterior) and not posterior.chain.converged
    return f"{title}: NOT CONVERGED" if unsound else title


def signal_labels(scaling: Scaling, name: str) -> tuple[str, str]:
    """The labels of a signal's two axes, in the model's units."""
    return _signal_axis(scaling, name, 0)[1], label(name, scaling.units)


def fitted_signal(
    fits: Mapping[str, ShotPosterior], output: str, xlabel: str, ylabel: str, synthetic: bool
) -> Figure:
    """A measured signal, each posterior's mean fit, the first one's 90% band, and what the fits leave."""
    first = next(iter(fits.values()))
    title, detector = _title(first, "The measurement and its fit"), first.detectors[output]
    if not detector.signal:
        raise InputError(f"{output!r} is not a signal, so has no curve to draw.")
    figure, (top, bottom) = panels(2, 1, 2.0, title, synthetic, sharex=True, height_ratios=[2, 1])
    figure.set_figwidth(8)
    x, y = detector.at, detector.y
    top.plot(x, y, ".", color=INK, ms=4, label="measured", zorder=3)
    _curves(top, {name: posterior.curves[output] for name, posterior in fits.items()})
    for posterior, colour in zip(fits.values(), COLOURS):
        bottom.plot(x, y - posterior.fits[output].mean(0), ".", color=colour, ms=4)
    if spans_decades(y):
        top.set(yscale="log", ylim=(y.min() / 2, 2 * y.max()))
    bottom.axhline(0, color=GREY, lw=0.7)
    top.set_ylabel(text(ylabel))
    bottom.set(xlabel=text(xlabel), ylabel="measured − fit")
    return figure


def _curves(ax: Axes, curves: Mapping[str, Any]) -> None:
    at, _, low, high = next(iter(curves.values()))
    for (name, curve), colour in zip(curves.items(), COLOURS):
        ax.plot(*curve[:2], color=colour, lw=1.2, label=text(name))
    ax.fill_between(at, low, high, color=SKY, alpha=0.4, lw=0, label="90% band of the fit")
    ax.legend(fontsize=8)


def summarised_fits(headline: Mapping[str, Any], title: str = "Fits to the measured signal") -> Figure:
    """From notebook 10's summary alone: the fitted curves, and each fit's 90% interval of every input."""
    fits, about = {"fit": headline["signal"], **headline["other_fits"]}, headline["measurement"]
    names = sorted(about["inputs"], key=lambda n: min(fit[n][RATIO] for fit in fits.values() if n in fit))[:5]
    figure = Figure((WIDTH, 5.2), layout="constrained")
    figure.suptitle(text(title + " (synthetic data)" * about["synthetic"]))
    grid = figure.add_gridspec(2, max(len(names), 1), height_ratios=[5, 2])
    top = figure.add_subplot(grid[0, :], axes_class=Panel)
    _curves(top, {name: fit["curve"] for name, fit in fits.items()})
    top.set(xlabel=text(about["labels"][0]), ylabel=text(about["labels"][1]))
    if spans_decades(mean := np.array(fits["fit"]["curve"][1])):
        top.set(yscale="log", ylim=(mean.min() / 2, 2 * mean.max()))
    for column, name in enumerate(names):
        ax = figure.add_subplot(grid[1, column], axes_class=Panel)
        for row, (fit, colour) in enumerate(zip(fits.values(), COLOURS)):
            if name in fit:
                ax.plot([fit[name]["5%"], fit[name]["95%"]], [row, row], color=colour, lw=2.5)
                ax.plot(fit[name]["median"], row, "o", color=colour)
            else:
                ax.plot(fit["held"].get(name, np.nan), row, "x", color=colour)
        own = about["inputs"][name]
        ax.set(xscale="log" if own["log"] else "linear", xlim=own["prior"], ylim=(len(fits) - 0.5, -0.5))
        ax.set_yticks(range(len(fits)), [fill(text(key), 18) * (not column) for key in fits])
        ax.set_xlabel(label(name, {name: own["unit"]}))
        if own["log"]:
            log_axis(ax, "x")
    crosses = " A cross marks a fixed value." * any(n not in fit for n in names for fit in fits.values())
    figure.supxlabel(f"Medians and 90% intervals, across each prior's range.{crosses}")
    return figure


def coverage(ranks: Mapping[str, np.ndarray]) -> Figure:
    """How often each central interval held the truth, and the band in which 90% of exact methods lie."""
    count, levels = len(next(iter(ranks.values()))), np.linspace(0.01, 0.99, 99)
    figure, (ax,) = panels(height=3.0, title=f"Coverage over {count} spectra", synthetic=True)
    low, high = binom.interval(0.9, count, levels)
    ax.fill_between(
        100 * levels, 100 * low / count, 100 * high / count, color="#E4E4E4", label="range of chance"
    )
    for name, rank in ranks.items():
        ax.plot(100 * levels, 100 * np.mean(abs(rank - 0.5) <= levels[:, None] / 2, axis=1), label=text(name))
    ax.set(xlabel="level of the interval [%]", ylabel="spectra whose truth lies in it [%]")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
