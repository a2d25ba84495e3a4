"""Figures of active sampling."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from icflib.data.dataset import Dataset, is_category
from icflib.model.prediction import Prediction
from icflib.model.space import Space
from icflib.plots.style import BLUE, GREEN, GREY, INK, ORANGE, Figure, label, log_axis, panels, text
from icflib.sampling.campaign import Campaign
from icflib.sampling.ledger import DONE

Points = Mapping[str, np.ndarray]
POINTS = {"chosen": BLUE, "sobol": GREEN, "random": GREY}
NAMES = {"chosen": "chosen points", "sobol": "Sobol points", "random": "random points"}
METHODS = (ORANGE, BLUE, INK, GREEN)


def _spectrum_axes(ax: Axes, data: Dataset, log: bool) -> np.ndarray:
    ax.set(
        ylabel=label("spectrum", data.units), xlabel="photon energy [keV]", yscale="log" if log else "linear"
    )
    return data.axes["spectrum"][0] / 1e3


def spectra(data: Dataset, title: str, lines: Mapping[str, float], log: bool = False) -> Figure:
    """Each run's spectrum, with the names of the `lines` at their energies in eV."""
    figure, (ax,) = panels(1, height=2.9, title=title, synthetic=data.synthetic)
    figure.set_figwidth(8)
    ax.plot(_spectrum_axes(ax, data, log), data.outputs["spectrum"].T, linewidth=1)
    span = np.ptp(data.axes["spectrum"][0])
    for name, energy in lines.items():
        ax.axvline(energy / 1e3, color=GREY, linewidth=0.7, linestyle=":", zorder=0)
        close = [other for other in lines.values() if 0 < abs(other - energy) < 0.1 * span]
        side = "center" if not close else "right" if close[0] > energy else "left"
        ax.text(energy / 1e3, 1.02, name, transform=ax.get_xaxis_transform(), ha=side)
    return figure


def next_points(truth: Dataset, prediction: Prediction, runs: Dataset, chosen: Points) -> Figure:
    """For one input and one output: the runs, the emulator's error and interval, and the next points."""
    ((x_name, x),), ((name, y),) = truth.inputs.items(), truth.outputs.items()
    figure, (left, right) = panels(2, height=2.4, title="Where to run next", synthetic=True)
    left.plot(x, y, color=GREY, linewidth=3, label="simulator")
    left.plot(x, prediction.mean[name], color=BLUE, linewidth=1, label="emulator")
    left.plot(runs.inputs[x_name], runs.outputs[name], "o", color=INK, markersize=4, label="runs")
    low, high = (end - prediction.mean[name] for end in prediction.interval(name))
    right.fill_between(x, low, high, color=BLUE, alpha=0.25, linewidth=0, label="90% interval")
    right.plot(x, y - prediction.mean[name], color=INK, linewidth=1, label="true error")
    right.plot(runs.inputs[x_name], 0 * runs.inputs[x_name], "o", color=INK, markersize=3, label="runs")
    right.plot(chosen[x_name], 0 * chosen[x_name], "^", color=ORANGE, label="next points")
    for ax, quantity in ((left, name), (right, f"{name} − emulator")):
        ax.set(xlabel=text(x_name), ylabel=text(quantity))
        ax.legend()
    return figure


def algorithm_1_losses(history: np.ndarray, unit: str, last_choice: int) -> Figure:
    """The paper's Figure 2: each network's training and validation loss through Algorithm 1."""
    figure, axes = panels(2, height=2.6, title="Losses during Algorithm 1", synthetic=True, sharey=True)
    for ax, column, title in zip(axes, (2, 3), ("training batches", "validation runs")):
        for network in np.unique(history[:, 1]):
            rows = history[(history[:, 1] == network) & np.isfinite(history[:, column])]
            ax.plot(rows[:, 0], rows[:, column], linewidth=1, label=f"network {network + 1:.0f}")
        if history[-1, 0] > last_choice:
            ax.axvspan(last_choice, history[-1, 0], color=GREY, alpha=0.15, linewidth=0, label="retraining")
        ax.set(xlabel="epoch", title=title, yscale="log")
    axes[0].set_ylabel(f"MSE [{unit}]")
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def predicted_spectra(test: Dataset, predicted: Mapping[str, np.ndarray], log: bool = False) -> Figure:
    """The paper's Figure 3: predictions for a few test runs, with their errors underneath."""
    count = len(test)
    figure, axes = panels(2 * count, count, 1.9, "Predictions for test runs", test.synthetic, sharex=True)
    for run, (top, bottom) in enumerate(zip(axes, axes[count:])):
        energy, actual = _spectrum_axes(top, test, log), test.outputs["spectrum"][run]
        top.plot(energy, actual, color=GREY, linewidth=3, label="simulator")
        for (method, values), colour in zip(predicted.items(), METHODS):
            top.plot(energy, values[run], color=colour, linewidth=0.9, label=method)
            error = 100 * (values[run] / actual - 1) if log else values[run] - actual
            bottom.plot(energy, error, color=colour, linewidth=0.9)
        bottom.set(xlabel=top.get_xlabel(), ylabel=f"error [{'%' if log else test.units['spectrum']}]")
        top.set_xlabel("")
        if log:
            log_axis(top, "y")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(predicted) + 1)
    return figure


def placements(
    space: Space, methods: Mapping[str, Points], units: Mapping[str, str], synthetic: bool
) -> Figure:
    """Where the points went: in pairs for two or three inputs, and otherwise as a histogram of each."""
    names = list(space.bounds)[:25]
    views: list[Any] = list(combinations(names, 2)) if len(names) in (2, 3) else [(name,) for name in names]
    height = 2.8 if len(views[0]) == 2 else 1.8
    figure, axes = panels(len(views), height=height, title="Where the points went", synthetic=synthetic)
    edges = space.named(space.from_unit(np.linspace(0, 1, 11)[:, None]))
    size = 7 if max(len(points[names[0]]) for points in methods.values()) < 150 else 3
    for ax, view in zip(axes, views):
        for (method, points), colour in zip(methods.items(), METHODS[len(methods) == 1 :]):
            style: dict[str, Any] = {"color": colour, "label": text(method)}
            if len(view) == 2:
                ax.plot(*(_shown(points[name]) for name in view), ".", markersize=size, **style)
            elif view[0] in [*space.whole, *space.encodings]:
                values, counts = np.unique(points[view[0]], return_counts=True)
                ax.plot(_shown(values), 100 * counts / counts.sum(), "o", **style)
                ax.set(ylabel="share of runs [%]", ylim=(0, 100))
            else:
                counts = np.histogram(points[view[0]], edges[view[0]])[0]
                ax.stairs(100 * counts / max(int(counts.sum()), 1), edges[view[0]], **style)
                ax.set_ylabel("share of runs [%]")
        for which, name in zip("xy", view):
            wording = label(name, units)
            ax.set(**{f"{which}label": wording.replace(" [", "\n[") if len(views) > 3 else wording})
            if name in space.log:
                log_axis(ax, which)
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(methods), markerscale=9 / size)
    return figure


def campaign_runs(campaign: Campaign, first: int, synthetic: bool = False) -> Figure:
    """Where a campaign's `first` runs went, its later ones, and those that failed."""
    ledger, groups = campaign.store.read(), dict[str, Any]()
    done, failed = ledger.rows(DONE), np.array(list(ledger.failures()), int)
    for name, rows in {"first": done[done < first], "later": done[done >= first], "failed": failed}.items():
        groups |= {f"{name} runs": ledger.points(rows)} if len(rows) else {}
    return placements(campaign.space, groups, ledger.units, synthetic)


def _shown(values: np.ndarray) -> Any:
    return [text(value) for value in values] if is_category(values) else values


def learning_curves(summary: Any, unit: str, title: str = "Test error against simulator runs") -> Figure:
    """Test error against runs, from `summarise`: medians, with the range over seeds."""
    figure, (ax,) = panels(1, height=3.6, title=title, synthetic=True)
    figure.set_figwidth(8)
    for (emulator, points), rows in summary.groupby(["emulator", "points"]):
        runs, ours = rows.index.get_level_values("runs"), emulator == "default"
        name = f"{'default emulator' if ours else 'paper’s network'}, {NAMES[points]}"
        style: dict[str, Any] = {"fmt": "o-" if ours else "s", "color": POINTS[points], "markersize": 4}
        if (emulator, points) == ("paper", "chosen"):  # hollow, so that a rival as good still shows
            style |= {"color": ORANGE, "markersize": 9, "fillstyle": "none", "markeredgewidth": 1.5}
        bars = [rows.mse - rows.best, rows.worst - rows.mse]
        ax.errorbar(runs, rows.mse, bars, label=name, **style)
    ax.set(xlabel="simulator runs", ylabel=f"test MSE [{unit}]", yscale="log")
    log_axis(ax, "x")
    figure.legend(loc="outside right center")
    return figure


def error_estimates(summary: Any, unit: str) -> Figure:
    """The default emulator's estimate of its own error, and its intervals' coverage, from `summarise`."""
    figure, (left, right) = panels(
        2, height=2.7, title="What the emulator knows of its error", synthetic=True
    )
    ours = summary.loc["default"]
    left.plot(*[[ours.mse.min(), ours.mse.max()]] * 2, ":", color=INK, label="equal")
    right.axhline(90, color=INK, linestyle=":")
    for points, rows in ours.groupby("points"):
        left.loglog(rows.mse, rows.estimate, "o", color=POINTS[points], label=NAMES[points])
        right.plot(rows.index.get_level_values("runs"), 100 * rows.coverage, "o-", color=POINTS[points])
    left.set(xlabel=f"test MSE [{unit}]", ylabel=f"estimated MSE [{unit}]")
    right.set(xlabel="simulator runs", ylabel="test values in the 90% interval [%]")
    for ax, which in ((left, "x"), (left, "y"), (right, "x")):
        log_axis(ax, which)
    left.legend()
    return figure
