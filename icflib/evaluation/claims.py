"""The experiments of Olson et al., and their claims as ratios of errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icflib.analysis.cka import grouped_cka
from icflib.data.dataset import Dataset
from icflib.evaluation.kustowski import Baseline
from icflib.evaluation.trials import ratio
from icflib.model.metrics import measured_mean
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models
from icflib.transfer.finetune.selection import RULES
from icflib.transfer.finetune.sweep import Sweep
from icflib.transfer.protocols import Split

Scores = dict[str, dict[str, np.ndarray]]  # by method, then by field or kind: one value a split or campaign
AGREEMENT = (0.8, 1.25)  # two methods agree if the interval of their ratio lies within this


def score(
    baseline: Baseline,
    shots: Dataset,
    truth: Dataset,
    splits: Sequence[Split],
    sweep: Sweep,
    by_alpha: bool = False,
) -> Scores:
    """Every method's test errors. `by_alpha` adds both rules on each network alone, and the CKA."""
    surrogate, sweeps = baseline.surrogate, {"": sweep}
    if by_alpha:
        sweeps |= {
            f", {name}": only(sweep, pick(sweep.grid.alphas))
            for name, pick in (("masked", min), ("forward", max))
        }
    models = {r + tail: selected_models(surrogate, shots, s, r) for tail, s in sweeps.items() for r in RULES}
    found = compare(
        surrogate, shots, splits, {"baseline": baseline.guesses(shots, splits, sweep.grid), **models}, truth
    )
    scores = {
        method: own | {kind: found.by_split(method, kind) for kind in surrogate.scaling.groups()}
        for method, own in found.errors.items()
    }
    for rule in RULES if by_alpha else ():
        pairs = [model.embeddings(shots[list(split.test)]) for model, split in zip(models[rule], splits)]
        scores[rule]["CKA"] = np.array([measured_mean(grouped_cka([pair], [0])) for pair in pairs])
    return scores


def only(sweep: Sweep, alpha: float) -> Sweep:
    """The part of a sweep that used one pretrained network."""
    index = [list(sweep.grid.alphas).index(alpha)]
    validation = {kind: errors[:, index] for kind, errors in sweep.validation.items()}
    return Sweep(replace(sweep.grid, alphas=[alpha]), sweep.splits, validation, {})


def joined(each: Sequence[Scores]) -> Scores:
    """The scores of several campaigns as one."""
    return {
        m: {name: np.concatenate([s[m][name] for s in each]) for name in own} for m, own in each[0].items()
    }


class Claim(NamedTuple):
    """That in `experiment`, `method` has a lower, a higher or the same value as `other`."""

    text: str
    experiment: str
    method: str
    other: str
    paper: Mapping[str, float | None]  # the paper's ratio for each measure; None where it gives no number
    direction: str = "lower"


def _both(scalars: float | None, images: float | None) -> dict[str, float | None]:
    return {"scalars": scalars, "images": images}


CLAIMS = [  # ratios from Tables 2 to 4, A1 and A2
    Claim("beats the baseline", "leave one out", "graph", "baseline", _both(0.57, 0.91)),
    Claim("beats the baseline", "leave three out", "graph", "baseline", _both(0.0086, 0.13)),
    Claim("beats the baseline", "synthetic, 9 shots", "graph", "baseline", _both(0.78, 0.38)),
    Claim("beats the baseline", "synthetic, 7 shots", "graph", "baseline", _both(0.91, 0.62)),
    Claim("beats the baseline", "synthetic, 50 shots", "graph", "baseline", _both(0.17, 0.076)),
    Claim("graph beats minimum", "leave three out", "graph", "minimum", _both(0.61, 0.91)),
    Claim("graph beats minimum", "campaigns, 9 shots", "graph", "minimum", _both(0.84, 0.97)),
    Claim("graph beats minimum", "synthetic, 9 shots", "graph", "minimum", _both(0.93, 0.97)),
    Claim("the rules agree", "synthetic, 50 shots", "graph", "minimum", _both(1.0, 1.0), "same"),
    Claim("the rules agree", "synthetic, 1 + 1 shots", "graph", "minimum", _both(1.0, 1.0), "same"),
    Claim("masking helps", "synthetic, 9 shots", "graph, masked", "graph, forward", _both(None, None)),
    Claim(
        "masking hurts", "campaigns, 9 shots", "graph, masked", "graph, forward", _both(None, None), "higher"
    ),
    Claim(
        "bias does most of the work", "campaigns, 9 shots", "constant offset", "halfway", _both(None, None)
    ),
    Claim("graph has the lower CKA", "campaigns, 9 shots", "graph", "minimum", {"CKA": 0.98}),
]


def judge(experiments: Mapping[str, Scores]) -> list[dict[str, Any]]:
    """A row for each claim and measure. `halfway` is midway between no adaptation and the graph."""
    rows = []
    for claim in CLAIMS:
        scores = experiments[claim.experiment]
        for measure, paper in claim.paper.items():
            if claim.other == "halfway":
                other = (scores["no adaptation"][measure] + scores["graph"][measure]) / 2
            else:
                other = scores[claim.other][measure]
            found = ratio(scores[claim.method][measure], other)
            about = {"claim": claim.text, "experiment": claim.experiment, "on": measure, "paper": paper}
            rows.append(about | found | {"verdict": verdict(found["low"], found["high"], claim.direction)})
    return rows


def verdict(low: float, high: float, direction: str) -> str:
    """A claim holds if the whole interval bears it out, and fails if none of it does."""
    least, most = {"lower": (0, 1 - 1e-9), "higher": (1 + 1e-9, np.inf), "same": AGREEMENT}[direction]
    return (
        "holds" if least <= low and high <= most else "fails" if high < least or low > most else "not shown"
    )
