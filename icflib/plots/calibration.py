"""Figures of calibration, of its intervals, and of ratios between methods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.model.base import Model
from icflib.plots.analysis import signal_labels
from icflib.plots.data import axis_label
from icflib.plots.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MAX_PANELS,
    ORANGE,
    Figure,
    dots,
    label,
    log_axis,
    panels,
    text,
)
from icflib.transfer.calibrate.calibrated import CalibratedModel
from icflib.transfer.protocols import Split

MAX_SHOTS = 15  # with a panel each


def prior_and_posterior(
    x: np.ndarray, curves: Mapping[str, np.ndarray], simulated: np.ndarray, truth: np.ndarray, shots: Dataset
) -> Figure:
    """A panel for each set of plausible `curves` `(draws, len(x))`, with one input and one output."""
    ((along, fired),), ((name, measured),) = shots.inputs.items(), shots.outputs.items()
    title = "Calibration in one dimension"
    figure, axes = panels(len(curves), height=2.8, title=title, synthetic=True, sharey=True)
    for index, (ax, (stage, draws)) in enumerate(zip(axes, curves.items())):
        ax.plot(x, draws.T, color=BLUE if index else GREY, lw=0.7, alpha=0.4)
        ax.plot(x, simulated, "--", color=INK, lw=1, label="simulation")
        ax.plot(x, truth, color=INK, lw=1, label="truth")
        ax.errorbar(fired, measured, shots.errors[name], fmt="o", color=ORANGE, ms=4, label="shots", zorder=5)
        ax.set(title=stage, xlabel=label(along, shots.units))
    axes[0].set_ylabel(label(name, shots.units))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def left_out(model: CalibratedModel, models: Sequence[Model], splits: Sequence[Split]) -> Figure | None:
    """Each shot's scalars, measured against predicted by the fit that had not seen it."""
    shots, fields = model.shots, model.scaling.fields
    names = [k for k in model.outputs if not fields[k].shape and np.isfinite(shots.outputs.get(k, [])).any()]
    if not (names := names[:MAX_PANELS]):
        return None
    tested = shots[rows := [row for split in splits for row in split.test]]
    predictions = [own.predict(shots[list(split.test)], names) for own, split in zip(models, splits)]
    before = model.base.predict(model.unmeasured.fill(tested), names).mean
    title = "Each shot, predicted by a fit that had not seen it"
    figure, axes = panels(len(names), 5, 2.0 if len(names) > 3 else 3.0, title, shots.synthetic)
    for ax, name in zip(axes, names):
        x, y = tested.outputs[name], np.concatenate([p.mean[name] for p in predictions])
        low, high = np.hstack([p.interval(name) for p in predictions])
        ax.plot(x, before[name], "x", color=GREY, ms=4, label="simulation")
        style: dict[str, Any] = {"fmt": "o", "color": BLUE, "ms": 3.5, "lw": 0.8}
        bars = np.abs([y - low, high - y]), tested.errors.get(name)
        ax.errorbar(x, y, *bars, label="calibrated, with its 90% interval", **style)
        ax.plot(*[[np.nanmin([x, y]), np.nanmax([x, y])]] * 2, color=INK, lw=0.7)
        for own in (own for own in model.outliers if own["output"] == name):
            for index in (index for index, row in enumerate(rows) if shots.label(row) == own["shot"]):
                ax.annotate(text(own["shot"]), (x[index], y[index]), color=ORANGE, fontsize=8)
        if fields[name].log and np.nanmin(x) > 0:
            log_axis(ax, "x")
            log_axis(ax, "y")
        ax.set_title(label(name, model.scaling.units), fontsize=9, pad=12)
    figure.supylabel("predicted")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, title="measured")
    return figure


def left_out_curves(
    model: CalibratedModel, models: Sequence[Model], splits: Sequence[Split], name: str
) -> Figure | None:
    """A panel for each shot's signal, against the fit that had not seen it. None if no shot measured it.

    An image is cut along the line of its first channel that is brightest in the simulation of that shot.
    """
    shots, values = model.shots, model.shots.outputs[name]
    fits = {row: own for own, split in zip(models, splits) for row in split.test}
    if not (rows := [row for row in sorted(fits) if np.isfinite(values[row]).any()]):
        return None
    which = "Each shot" if len(rows) <= MAX_SHOTS else f"The first {MAX_SHOTS} of {len(rows)} shots"
    title = f"{which}, predicted by a fit that had not seen it" + ", along its brightest line" * (
        values.ndim > 2
    )
    figure, axes = panels(min(len(rows), MAX_SHOTS), 5, 1.9, title, shots.synthetic, sharex=True)
    x = shots.axes[name][-1] if name in shots.axes else np.arange(values.shape[-1])
    for ax, row in zip(axes, rows):
        shot = shots[[row]]
        before = model.base.predict(model.unmeasured.fill(shot), [name]).mean[name]
        after = fits[row].predict(shot, [name])
        plane = before[(0,) * (before.ndim - 2)]
        cut = (0,) * (before.ndim - 2) + (int(plane.sum(1).argmax()),)
        bars = shot.errors[name][cut] if name in shot.errors else None
        ax.plot(x, before[cut], "--", color=GREY, lw=1, label="simulation")
        ax.plot(x, after.mean[name][cut], color=BLUE, lw=1, label="calibrated")
        low, high = after.interval(name)
        ax.fill_between(x, low[cut], high[cut], color=BLUE, alpha=0.25, lw=0, label="its 90% interval")
        ax.errorbar(x, shot.outputs[name][cut], bars, fmt=".", color=INK, ms=2.5, lw=0.4, label="measured")
        ax.set_title(text(shots.label(row)))
        if model.scaling.fields[name].log:
            log_axis(ax, "y")
    for ax in axes[-5:]:
        ax.set_xlabel(axis_label(shots, name))
        ax.tick_params(labelbottom=True)
    figure.supylabel(label(name, model.scaling.units))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def slices(model: CalibratedModel) -> Figure | None:
    """The four scalars that calibration changes most, along the number in which the shots differ most."""
    scaling, u = model.scaling, model.scaled_inputs(model.shots).cpu()
    spreads = {
        k: u[:, scaling.columns(k).start].std(correction=0) for k in model.inputs if k in scaling.inputs
    }
    outputs = [name for name in model.outputs if not scaling.fields[name].shape]
    if not outputs or max(spreads.values(), default=0) < 1e-9:
        return None
    along = max(spreads, key=lambda name: spreads[name])
    central = model.shots[[int((u - u.mean(0)).norm(dim=1).argmin())] * 60]
    x = scaling.inputs[along].unscale(u.new_tensor(np.linspace(0, 1, 60))).numpy()
    line = replace(central, inputs={**central.inputs, along: x})
    before, after = model.base.predict(model.unmeasured.fill(line), outputs), model.predict(line, outputs)
    change = {
        k: (after.centre[k] - before.centre[k]).square().mean() / scaling.fields[k].variance for k in outputs
    }
    names = sorted(change, key=lambda name: -change[name])[:4]
    title = f"Along one input, with the others as on shot {central.label(0)}"
    figure, axes = panels(len(names), height=2.7, title=title, synthetic=central.synthetic)
    for ax, output in zip(axes, names):
        ax.plot(x, before.mean[output], color=GREY, label="simulation")
        ax.plot(x, after.mean[output], color=BLUE, label="calibrated")
        ax.fill_between(x, *after.interval(output), color=BLUE, alpha=0.2, lw=0, label="90% interval")
        ax.vlines(
            model.shots.inputs[along], 0, 0.06, ORANGE, transform=ax.get_xaxis_transform(), label="shots"
        )
        ax.set(xlabel=label(along, scaling.units), ylabel=label(output, scaling.units))
        for which, field in (("x", scaling.inputs[along]), ("y", scaling.fields[output])):
            if field.log:
                log_axis(ax, which)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def shifted_signal(model: CalibratedModel, name: str) -> Figure:
    """An input signal as recorded on the average shot, and the shift that calibration infers."""
    own, (xlabel, ylabel) = model.shifts[name], signal_labels(model.scaling, name)
    x = model.scaling.axes[name][0] if name in model.scaling.axes else np.arange(len(own["shift"]))
    figure, (left, right) = panels(
        2, height=2.6, title=f"The shift of {name}", synthetic=model.shots.synthetic
    )
    left.plot(x, own["recorded"], color=GREY, label="recorded")
    left.plot(x, own["inferred"], color=BLUE, label="inferred")
    left.legend()
    right.axhline(0, color=GREY, lw=0.7)
    right.plot(x, own["shift"], color=BLUE)
    right.fill_between(x, *(own["shift"] + k * own["std"] for k in (-2, 2)), color=BLUE, alpha=0.2, lw=0)
    left.set(xlabel=text(xlabel), ylabel=ylabel)
    right.set(xlabel=text(xlabel), ylabel=ylabel, title="inferred − recorded, ± 2 standard deviations")
    return figure


def coverages(
    curves: Mapping[str, Mapping[str, Sequence[float]]], levels: Sequence[float], synthetic: bool
) -> Figure:
    """A panel for each kind of output, and in it a curve for each set of test shots."""
    figure, axes = panels(
        len(curves), height=3.2, title="Do the intervals hold?", synthetic=synthetic, sharey=True
    )
    for ax, (kind, own) in zip(axes, curves.items()):
        ax.plot([0, 100], [0, 100], color=INK, lw=0.7)
        for index, (name, shares) in enumerate(own.items()):
            style: dict[str, Any] = {"color": COLOURS[index % 7], "marker": "os"[index // 7 % 2]}
            ax.plot(np.multiply(levels, 100), np.multiply(shares, 100), ms=4, lw=1, label=text(name), **style)
        ax.set(title=kind, xlabel="level of the interval [%]")
    axes[0].set_ylabel("held-out measurements inside it [%]")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def ratios(rows: Mapping[str, Mapping[str, Mapping[str, float]]], title: str, quantity: str) -> Figure:
    """A panel for each measure, with a line for each row: the `ratio`, its interval, and any `paper`'s."""
    names = list(dict.fromkeys(name for own in rows.values() for name in own))
    figure, axes = panels(len(rows), height=1.2 + 0.26 * len(names), title=title, synthetic=True, sharey=True)
    figure.set_figwidth(9.5)
    for ax, (measure, own) in zip(axes, rows.items()):
        places = [names.index(name) for name in own]
        middle, low, high, paper = (
            np.array([row.get(key) for row in own.values()], float)
            for key in ("ratio", "low", "high", "paper")
        )
        ax.axvline(1, color=INK, lw=0.7)
        ax.hlines(places, low, high, BLUE)
        ax.plot(middle, places, "o", color=BLUE, ms=4, label="ours, with its 95% interval")
        if not np.isnan(paper).all():
            ax.plot(paper, places, "x", color=ORANGE, label="the paper's")
        ax.set(title=measure, xlabel=quantity, ylim=(len(names) - 0.5, -0.5))
        ax.set_yticks(range(len(names)), names)
        log_axis(ax, "x")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def masking(errors: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """The paper's Figure 4: a panel for each experiment, and in it a dot for each series and method."""
    figure, axes = panels(
        len(errors), 2, 1.9, "Masked against forward-only pretraining", synthetic=True, sharey=True
    )
    for ax, (title, own) in zip(axes, errors.items()):
        dots(ax, own)
        ax.set_title(title)
    figure.supxlabel("test MSE of each series, and the mean [simulation variances; image means²]")
    return figure
