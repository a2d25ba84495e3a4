"""Speed ratios beside their goals."""

from collections.abc import Mapping

from icflib.plots.style import BLUE, INK, ORANGE, Figure, log_axis, panels

GOALS = {
    "sweep_vs_plain": ("the sweep, over the plain loop", 40),
    "sweep_step_vs_plain": ("one step of it, over the plain loop's", 8),
    "sweep_share_of_gemm": ("its matrix products, over the machine's best", 0.6),
    "pretrain_vs_plain": ("pretraining, over stock PyTorch", 2),
    "predict_vs_plain": ("prediction, over stock PyTorch", 2),
    "emulator_vs_peer": ("the emulator, over AutoEmulate", 10),
}


def goals(ratios: Mapping[str, float]) -> Figure:
    """A line for each ratio that has a goal and was measured."""
    names = [name for name in GOALS if name in ratios]
    labels, wanted = zip(*(GOALS[name] for name in names))
    figure, (ax,) = panels(height=1 + 0.3 * len(names), title="Speed", synthetic=True)
    figure.set_figwidth(8)
    ax.plot(wanted, labels, "|", color=ORANGE, ms=14, mew=2, label="goal")
    ax.plot([ratios[name] for name in names], labels, "o", color=BLUE, label="measured")
    ax.axvline(1, color=INK, lw=0.7)
    ax.set(xlabel="ratio of speeds", ylim=(len(names) - 0.5, -0.5))
    log_axis(ax, "x")
    figure.legend(loc="outside lower center", ncols=2)
    return figure
