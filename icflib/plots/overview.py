"""The headline figure, from the summaries of the full-size studies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from icflib.plots.style import BLUE, GREY, INK, ORANGE, Figure, log_axis, panels

METHODS = {
    "no adaptation": ("simulations alone", INK, "x"),
    "shots alone": ("shots alone", GREY, "^"),
    "graph": ("the paper's method", ORANGE, "s"),
    "auto": ("icflib's default", BLUE, "o"),
}
GAPS = {"parameter": "shifted\ninputs", "physics": "missing\nphysics", "campaign": "both"}


def headline(calibration: Mapping[str, Any], hall: Mapping[str, Any], xrts: Mapping[str, Any]) -> Figure:
    """Errors after nine shots, synthetic and real, and an emulator's error against its runs."""
    title = "Lower is better: learning from nine shots, and choosing simulations"
    figure, (left, middle, right) = panels(3, height=3.1, title=title, width_ratios=[3, 1.7, 3])
    for method, (name, colour, marker) in METHODS.items():
        style: dict[str, Any] = {"color": colour, "marker": marker, "ls": "none", "ms": 7}
        place = 0.12 * (list(METHODS).index(method) - 1.5)
        errors = [np.mean(calibration["campaigns"][gap]["scalars"]["errors"][method]) for gap in GAPS]
        left.plot(np.arange(len(GAPS)) + place, errors, label=name, **style)
        middle.plot(place, hall["mse_over_shot_variance"][method]["all scalars, mean"], **style)
    left.set(title="Implosion (synthetic)", ylabel="test MSE [simulation variances]", xlim=(-0.5, 2.5))
    left.set_xticks(range(len(GAPS)), list(GAPS.values()))
    middle.set(title="Hall thruster (real)", ylabel="test MSE [shot variances]", xlim=(-0.4, 0.4), xticks=[])
    for emulator, method in (("paper", "graph"), ("default", "auto")):
        rows = [row for row in xrts["rows"] if (row["emulator"], row["points"]) == (emulator, "chosen")]
        right.plot(
            *zip(*((r["runs"], r["mse"]) for r in rows)),
            color=METHODS[method][1],
            marker=METHODS[method][2],
            ms=7,
        )
    right.set(title="X-ray scattering (synthetic)", xlabel="simulator runs", ylabel="test MSE [peak²]")
    right.set_xlim(left=0)
    for ax in (left, middle, right):
        log_axis(ax, "y")
    figure.legend(loc="outside lower center", ncols=4)
    return figure
