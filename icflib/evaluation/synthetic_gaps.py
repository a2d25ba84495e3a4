"""Calibration against the paper's method and the controls, on fresh series of synthetic shots."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.evaluation.trials import Trial, ratio
from icflib.model.base import Model
from icflib.model.metrics import coverage, crps, measured_mean, mse, squared_errors
from icflib.physics.gaps import KINDS
from icflib.runtime import in_order, progress
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.adaptation import adapt
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.protocols import Split

LEVELS = (0.2, 0.5, 0.7, 0.9, 0.97)
CONDITIONS: dict[str, dict[str, Any]] = {
    **{gap: {"gap": gap, "shots": 9} for gap in KINDS if gap != "none"},
    "no gap": {"gap": "none", "shots": 9},
    **{f"campaign, {n} shot{'s' * (n > 1)}": {"gap": "campaign", "shots": n} for n in (1, 3, 50)},
    "campaign, beyond the shots": {
        "gap": "campaign",
        "shots": 9,
        "bounds": {"drive_temperature": (285, 290)},
        "test_bounds": {"drive_temperature": (295, 305)},
    },
}


def interval_scores(models: Sequence[Model], tests: Sequence[Dataset]) -> dict[str, dict[str, Any]]:
    """For each kind of output, the `coverage` at each of `LEVELS` and the `CRPS` of models on their tests."""
    shares, scores = [], []
    for model, test in zip(models, tests):
        prediction = model.predict(test)
        shares.append([coverage(prediction, test, level) for level in LEVELS])
        scores.append(crps(prediction, test))

    def mean(each: Sequence[Mapping[str, float]], names: Sequence[str]) -> float:
        return measured_mean([own.get(name, np.nan) for own in each for name in names])

    return {
        kind: {"coverage": [mean(each, names) for each in zip(*shares)], "CRPS": mean(scores, names)}
        for kind, names in models[0].scaling.groups().items()
    }


def _trial(surrogate: Surrogate, job: tuple[str, int, bool]) -> dict[str, dict[str, Any]]:
    condition, seed, with_paper = job
    trial, scaling = Trial(**CONDITIONS[condition], seed=seed), surrogate.scaling
    model = adapt(surrogate, trial.train, validate=False)
    found = compare(surrogate, trial.measured, [trial.split], {"auto": [model]}, trial.truth)
    intervals = interval_scores([model], [trial.measured[trial.shots :]])
    noise = squared_errors(scaling, *map(scaling.scale_outputs, (trial.measured, trial.truth)))
    scores: dict[str, dict[str, Any]] = {
        kind: {
            "errors": {method: float(found.by_split(method, kind)[0]) for method in found.errors},
            "noise": float(np.mean([noise[name] for name in names])),
            **intervals[kind],
        }
        for kind, names in scaling.groups().items()
    }
    if with_paper:
        swept = sweep(surrogate, trial.train, [Split(trial.split.train, ())], "quick", kinds=["scalars"])
        (graph,), truth = selected_models(surrogate, trial.train, swept, "graph"), trial.truth[trial.shots :]
        errors = mse(graph.predict(truth, scaling.groups()["scalars"]), truth)
        scores["scalars"]["errors"]["graph"] = float(np.mean([*errors.values()]))
    return scores


def assess(
    surrogate: Surrogate,
    seeds: Mapping[str, Sequence[int]],
    paper: int,
    executor: Executor | None = None,
    checkpoints: Path | None = None,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Fire one series of shots for each seed of each condition.

    By condition and kind of output: each method's `errors` from the truth, the `noise` variance,
    calibration's `interval_scores`, and its `ratios` to each other method. The paper's method costs the most,
    so it is run on the scalars of the first `paper` series only.
    """
    if unknown := [condition for condition in seeds if condition not in CONDITIONS]:
        raise InputError(f"There is no condition {unknown[0]!r}; choose from {list(CONDITIONS)}.")
    jobs = [(name, seed, index < paper) for name, own in seeds.items() for index, seed in enumerate(own)]
    checkpoint = Checkpoint(checkpoints, "gaps", [jobs, surrogate.state()["networks"]])
    done = checkpoint.load() or []
    with progress(len(jobs), "Synthetic gaps", len(done)) as meter:
        for _, found in in_order(partial(_trial, surrogate), jobs[len(done) :], executor):
            done.append(found)
            checkpoint.save(done)
            meter.update()
    trials = {name: [found for job, found in zip(jobs, done) if job[0] == name] for name in seeds}
    return {
        condition: {kind: _pooled([trial[kind] for trial in own]) for kind in own[0]}
        for condition, own in trials.items()
    }


def _pooled(trials: list[dict[str, Any]]) -> dict[str, Any]:
    errors = {m: [t["errors"][m] for t in trials if m in t["errors"]] for m in trials[0]["errors"]}
    ratios = {m: ratio(errors["auto"][: len(own)], own) for m, own in errors.items() if m != "auto"}
    means = {key: np.mean([t[key] for t in trials], 0).tolist() for key in ("noise", "coverage", "CRPS")}
    return {"errors": errors, "ratios": ratios, **means}
