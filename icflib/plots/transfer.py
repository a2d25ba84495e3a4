"""Figures of the sweep and of selection."""

from collections.abc import Mapping, Sequence

import numpy as np

from icflib.data.dataset import Dataset
from icflib.plots.style import BLUE, GREEN, GREY, ORANGE, Figure, dots, label, log_axis, panels
from icflib.transfer.comparison import Comparison
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.selection import best_index, smooth
from icflib.transfer.finetune.sweep import Sweep

UNITS = {"scalars": "simulation variances", "signals": "simulation variances", "images": "image means²"}


def tuning_steps(sims: Dataset, shots: Dataset, curves: Mapping[int, np.ndarray]) -> Figure:
    """A curve y(x) at the simulations' x, after each number of steps towards the shots."""
    figure, (ax,) = panels(height=2.8, title="Fine-tuning one layer of a tiny network", synthetic=True)
    figure.set_figwidth(7.5)
    ax.plot(sims.inputs["x"], sims.outputs["y"], color=GREY, lw=5, alpha=0.5, label="simulator")
    for (steps, y), shade in zip(curves.items(), np.linspace(0.3, 1, len(curves))):
        ax.plot(
            sims.inputs["x"],
            y,
            color=BLUE,
            alpha=shade,
            label=f"after step {steps}" if steps else "pretrained",
        )
    ax.plot(shots.inputs["x"], shots.outputs["y"], "o", color=ORANGE, label="shots")
    ax.set(xlabel="input x", ylabel="output y")
    figure.legend(loc="outside right center")
    return figure


def trajectories(grid: Grid, errors: np.ndarray, kind: str, synthetic: bool) -> Figure | None:
    """Validation error against epochs in one split: a panel for each layer, at the last α and first loss."""
    if len(grid.epochs) < 2:
        return None
    title = f"Fine-tuning the {kind} at α = {grid.alphas[-1]:g} with {grid.losses[0]} loss"
    figure, axes = panels(len(grid.layers), 4, 2.6, title, synthetic, sharey=True)
    for k, ax in enumerate(axes):
        for r, rate in enumerate(grid.rates):
            for b, bias in enumerate(grid.bias):
                name = f"rate {rate:g}" + (", bias corrected" if bias else "")
                ax.plot(
                    grid.epochs, errors[-1, k, 0, r, :, b, 0], "-" if bias else ":", color=f"C{r}", label=name
                )
        ax.set(title=f"layer {grid.layers[k]}", xlabel="epochs")
        log_axis(ax, "x")
    if (errors > 0).any():
        log_axis(axes[0], "y")
    axes[0].set_ylabel(f"validation MSE\n[{UNITS[kind]}]")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def smoothing(raw: np.ndarray, smoothed: np.ndarray) -> Figure:
    """A two-axis grid of errors before and after smoothing, with each minimum circled."""
    figure, axes = panels(2, height=2.4, title="A made-up grid of validation errors")
    for ax, errors, title in zip(axes, (raw, smoothed), ("as measured", "smoothed")):
        ax.imshow(errors, cmap="Blues", vmin=raw.min(), vmax=1.8 * raw.max(), aspect="auto")
        for (row, column), value in np.ndenumerate(errors):
            ring = (
                {"boxstyle": "circle", "fc": "none", "ec": ORANGE, "lw": 2} if value == errors.min() else None
            )
            ax.text(column, row, f"{value:.1f}", ha="center", va="center", bbox=ring)
        ax.set(
            title=title, xlabel="steps along one axis", ylabel="steps along another", yticks=range(len(raw))
        )
    return figure


def validation_against_test(sweep: Sweep, kind: str, split: int, synthetic: bool) -> Figure | None:
    """The paper's Figure 3: every setting of one split, before and after smoothing."""
    validation, test = sweep.validation[kind][split], sweep.test[kind][split]
    if (np.isfinite(validation) & np.isfinite(test)).sum() < 2:
        return None
    title = f"Every setting for the {kind} in split {split + 1}"
    figure, axes = panels(2, height=3.2, title=title, synthetic=synthetic, sharey=True, sharex=True)
    for ax, errors, name in zip(
        axes, (validation, smooth(validation)), ("validation", "smoothed validation")
    ):
        ax.scatter(errors, test, 7, GREY, alpha=0.6, lw=0)
        for rule, colour, marker in (("minimum", BLUE, "s"), ("graph", ORANGE, "*")):
            if (best := best_index(validation, rule)) is not None:
                ax.scatter(
                    errors.flat[best], test.flat[best], 90, colour, marker=marker, label=f"chosen by {rule}"
                )
        ax.set_xlabel(f"{name} MSE [{UNITS[kind]}]")
    axes[0].set_ylabel(f"test MSE [{UNITS[kind]}]")
    if (validation > 0).any() and (test > 0).any():
        log_axis(axes[0], "x")
        log_axis(axes[0], "y")
        axes[0].legend()
    return figure


def errors_by_split(comparison: Comparison, synthetic: bool) -> Figure | None:
    """Each method's test error: a dot for each split, and a bar at the mean. None for a single split."""
    kinds, methods = list(comparison.scaling.groups()), list(comparison.errors)
    if len(comparison.by_split(methods[0], kinds[0])) < 2:
        return None
    title = "Test error: a dot for each split, and a bar at the mean"
    figure, axes = panels(
        len(kinds), height=0.8 + 0.3 * len(methods), title=title, synthetic=synthetic, sharey=True
    )
    for ax, kind in zip(axes, kinds):
        dots(ax, {method: comparison.by_split(method, kind) for method in methods})
        ax.set(title=kind, xlabel=f"test MSE [{UNITS[kind]}]")
    return figure


def arrangements(cases: Mapping[str, np.ndarray]) -> Figure:
    """Points in a plane, with the same colour for the same point in each panel."""
    figure, axes = panels(len(cases), height=2.3, title="Made-up embeddings: a colour is one point")
    angle = np.arctan2(*next(iter(cases.values())).T)
    for ax, (title, points) in zip(axes, cases.items()):
        ax.scatter(points[:, 0], points[:, 1], s=12, c=angle, cmap="twilight", lw=0.2, edgecolor=GREY)
        ax.set(title=title, xlabel="feature 1", ylabel="feature 2", box_aspect=1)
    return figure


def similarities(names: Sequence[str], scores: Mapping[str, np.ndarray], synthetic: bool) -> Figure | None:
    """The paper's Table 4 as a picture, if it has more than one row."""
    if len(names) < 2:
        return None
    title = "Similarity of pretrained and fine-tuned embeddings"
    figure, (ax,) = panels(height=1.2 + 0.24 * len(names), title=title, synthetic=synthetic)
    figure.set_figwidth(7.5)
    for (rule, values), colour, marker in zip(scores.items(), (BLUE, ORANGE, GREEN), "s*o"):
        ax.scatter(values, range(len(names)), 50, colour, marker=marker, label=f"chosen by {rule}")
    ax.set_yticks(range(len(names)), [label(name, {}) for name in names])
    ax.set(xlabel="linear CKA (1 is unchanged)", ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2)
    return figure
