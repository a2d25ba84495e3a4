"""The experiments of Olson et al., and their claims as ratios of errors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icflib.analysis.cka import grouped_cka
from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.evaluation.kustowski import Baseline
from icflib.evaluation.trials import Trial, ratio
from icflib.model.metrics import measured_mean
from icflib.runtime import cores, in_order, one_thread, progress
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.selection import RULES
from icflib.transfer.finetune.sweep import Sweep, sweep
from icflib.transfer.protocols import Split

Scores = dict[str, dict[str, np.ndarray]]  # by method, then by field or kind: one value a split or series
AGREEMENT = (0.8, 1.25)  # two methods agree if the interval of their ratio lies within this
SIGNIFICANT = 0.05
FAIR_R2 = 0.99  # the masked network must reach this on every output before it is compared


@one_thread()
def score(
    baseline: Baseline,
    shots: Dataset,
    truth: Dataset,
    swept: Sweep,
    splits: Sequence[Split] = (),
    by_alpha: bool = False,
) -> Scores:
    """Every method's test errors, and for the graph whether it chose the grid's highest rate or most epochs.

    `splits` replaces the sweep's own. `by_alpha` adds both rules on each network alone, and the CKA.
    """
    surrogate, sweeps, splits, grid = baseline.surrogate, {"": swept}, splits or swept.splits, swept.grid
    if by_alpha:
        sweeps |= {
            f", {name}": only(swept, pick(grid.alphas)) for name, pick in (("masked", min), ("forward", max))
        }
    models = {r + tail: selected_models(surrogate, shots, s, r) for tail, s in sweeps.items() for r in RULES}
    found = compare(
        surrogate, shots, splits, {"baseline": baseline.guesses(shots, splits, grid), **models}, truth
    )
    kinds = list(surrogate.scaling.groups())
    scores = {
        method: own | {kind: found.by_split(method, kind) for kind in kinds}
        for method, own in found.errors.items()
    }
    for kind in kinds:
        chosen = [model.settings[kind] for model in models["graph"]]
        at_edge = [s.rate == grid.rates[-1] or s.epochs == grid.epochs[-1] for s in chosen]
        scores["graph"][f"{kind} at the edge"] = np.array(at_edge, float)
    for rule in RULES if by_alpha else ():
        pairs = [model.embeddings(shots[list(split.test)]) for model, split in zip(models[rule], splits)]
        scores[rule]["CKA"] = np.array([measured_mean(grouped_cka([pair], [0])) for pair in pairs])
    return scores


def fresh_series(
    baseline: Baseline,
    drawn: Mapping[str, tuple[str, int]],
    seeds: Sequence[int],
    tests: int,
    grid: Grid,
    executor: Executor | None = None,
    checkpoints: Path | None = None,
) -> dict[str, Scores]:
    """For each name in `drawn`, the scores over one series a seed, of that gap and number of shots."""
    surrogate, jobs = baseline.surrogate, [(*drawn[name], seed, tests) for name in drawn for seed in seeds]
    job = [jobs, vars(grid), surrogate.state()["networks"], baseline.trunk.state_dict()]
    checkpoint = Checkpoint(checkpoints, "claims", job)
    done = checkpoint.load() or []
    with (
        progress(len(jobs), "Series of shots", len(done)) as meter,
        cores(surrogate.device, len(jobs)) as pool,
    ):
        for _, scores in in_order(partial(_series, baseline, grid), jobs[len(done) :], executor or pool):
            done.append(scores)
            checkpoint.save(done)
            meter.update()
    return {name: joined(done[i * len(seeds) : (i + 1) * len(seeds)]) for i, name in enumerate(drawn)}


def _series(baseline: Baseline, grid: Grid, job: tuple[str, int, int, int]) -> Scores:
    trial = Trial(*job)
    swept = sweep(baseline.surrogate, trial.train, [Split(trial.split.train, ())], grid)
    return score(baseline, trial.measured, trial.truth, swept, [trial.split], by_alpha=trial.shots >= 9)


def only(sweep: Sweep, alpha: float) -> Sweep:
    """The part of a sweep that used one pretrained network."""
    index = [list(sweep.grid.alphas).index(alpha)]
    validation = {kind: errors[:, index] for kind, errors in sweep.validation.items()}
    return Sweep(replace(sweep.grid, alphas=[alpha]), sweep.splits, validation, {})


def joined(each: Sequence[Scores]) -> Scores:
    """The scores of several series as one."""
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
    needs_fair_masking: bool = False  # it would otherwise compare a good network with a poor one


def _both(scalars: float | None, images: float | None) -> dict[str, float | None]:
    return {"scalars": scalars, "images": images}


CLAIMS = [  # ratios from Tables 2 to 4, A1 and A2
    Claim("beats the baseline", "leave one out", "graph", "baseline", _both(0.57, 0.91)),
    Claim("beats the baseline", "leave three out", "graph", "baseline", _both(0.0086, 0.13)),
    Claim("beats the baseline", "synthetic, 9 shots", "graph", "baseline", _both(0.78, 0.38)),
    Claim("beats the baseline", "synthetic, 7 shots", "graph", "baseline", _both(0.91, 0.62)),
    Claim("beats the baseline", "synthetic, 50 shots", "graph", "baseline", _both(0.17, 0.076)),
    Claim("graph beats minimum", "leave three out", "graph", "minimum", _both(0.61, 0.91)),
    Claim("graph beats minimum", "large gap, 9 shots", "graph", "minimum", _both(0.84, 0.97)),
    Claim("graph beats minimum", "synthetic, 9 shots", "graph", "minimum", _both(0.93, 0.97)),
    Claim("the rules agree", "synthetic, 50 shots", "graph", "minimum", _both(1.0, 1.0), "same", True),
    Claim(
        "the rules agree, α = 1 alone",
        "synthetic, 50 shots",
        "graph, forward",
        "minimum, forward",
        _both(None, None),
        "same",
    ),
    Claim("the rules agree", "synthetic, 1 + 1 shots", "graph", "minimum", _both(1.0, 1.0), "same"),
    Claim(
        "masking helps",
        "synthetic, 9 shots",
        "graph, masked",
        "graph, forward",
        _both(None, None),
        "lower",
        True,
    ),
    Claim(
        "masking hurts",
        "large gap, 9 shots",
        "graph, masked",
        "graph, forward",
        _both(None, None),
        "higher",
        True,
    ),
    Claim(
        "bias does most of the work", "large gap, 9 shots", "constant offset", "halfway", _both(None, None)
    ),
    Claim("graph has the lower CKA", "large gap, 9 shots", "graph", "minimum", {"CKA": 0.98}),
]


def judge(experiments: Mapping[str, Scores], masked_r2: float) -> list[dict[str, Any]]:
    """A row for each claim and measure, given the masked network's least R² on held-out simulations.

    `halfway` is midway between no adaptation and the graph.
    """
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
            word = verdict(found["low"], found["high"], found["p"], claim.direction)
            if claim.needs_fair_masking and not masked_r2 >= FAIR_R2:
                word = "untested"
            elif claim.experiment.startswith("leave") and word in ("holds", "fails"):
                word += " in one series"  # its splits share their shots
            rows.append(about | found | {"verdict": word})
    return rows


def verdict(low: float, high: float, p: float, direction: str) -> str:
    """A claim holds if the whole interval of the ratio bears it out, and fails if none of it does.

    A difference must be significant too. Methods that made the same choices every time are a tie.
    """
    if direction == "same":
        least, most = AGREEMENT
        apart = (high < least or low > most) and p < SIGNIFICANT
        return "holds" if least <= low and high <= most else "fails" if apart else "not shown"
    if np.allclose([low, high], 1, rtol=0, atol=1e-6):
        return "tie"
    if p >= SIGNIFICANT or low <= 1 <= high:
        return "not shown"
    return "holds" if (high < 1) == (direction == "lower") else "fails"
