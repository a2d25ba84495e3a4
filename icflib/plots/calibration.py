"""Figures of calibration, of its intervals, and of ratios between methods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.plots.style import BLUE, COLOURS, GREY, INK, ORANGE, Figure, dots, label, log_axis, panels, text
from icflib.transfer.calibrate.calibrated import CalibratedModel


def slices(model: CalibratedModel, shots: Dataset) -> Figure | None:
    """The four scalars that calibration changes most, along the input in which the shots differ most."""
    if not (scalars := model.scaling.groups().get("scalars")):
        return None
    scaling, u = model.surrogate.scaling, model.surrogate.scaled_inputs(shots).cpu()
    along = int(u.std(0, correction=0).argmax())
    line = u.mean(0).repeat(60, 1)
    line[:, along] = line.new_tensor(np.linspace(0, 1, 60))
    points = {name: f.unscale(column).numpy() for (name, f), column in zip(scaling.inputs.items(), line.T)}
    outputs = [name for name in scalars if name in model.outputs]
    before, after = (m.predict(points, outputs or None) for m in (model.surrogate, model))
    change = {
        k: (after.centre[k] - before.centre[k]).square().mean() / scaling.fields[k].variance for k in outputs
    }
    if not (names := sorted(change, key=lambda name: -change[name])[:4]):
        return None
    name = list(points)[along]
    title = "Along one input, with the others at the shots' average"
    figure, axes = panels(len(names), height=2.7, title=title, synthetic=shots.synthetic)
    for ax, output in zip(axes, names):
        ax.plot(points[name], before.mean[output], color=GREY, label="simulation")
        ax.plot(points[name], after.mean[output], color=BLUE, label="calibrated")
        ax.fill_between(
            points[name], *after.interval(output), color=BLUE, alpha=0.2, lw=0, label="90% interval"
        )
        ax.vlines(shots.inputs[name], 0, 0.06, ORANGE, transform=ax.get_xaxis_transform(), label="shots")
        ax.set(xlabel=label(name, scaling.units), ylabel=label(output, scaling.units))
        for which, field in (("x", scaling.inputs[name]), ("y", scaling.fields[output])):
            if field.log:
                log_axis(ax, which)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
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
    """The paper's Figure 4: a panel for each experiment, and in it a dot for each campaign and method."""
    figure, axes = panels(
        len(errors), 2, 1.9, "Masked against forward-only pretraining", synthetic=True, sharey=True
    )
    for ax, (title, own) in zip(axes, errors.items()):
        dots(ax, own)
        ax.set_title(title)
    figure.supxlabel("test MSE of each campaign, and the mean [simulation variances; image means²]")
    return figure
