"""Calibration against the paper's method and the controls, on fresh series of synthetic shots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.evaluation.trials import Trial, ratio
from icflib.model.base import Model
from icflib.model.metrics import coverage, crps, measured_mean, squared_errors
from icflib.physics.gaps import KINDS
from icflib.runtime import in_order, progress
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.adaptation import adapt
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models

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
    "campaign, full grid": {"gap": "campaign", "shots": 9, "grid": "full"},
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


def _trial(surrogate: Surrogate, checkpoints: Path | None, job: tuple[str, int]) -> dict[str, dict[str, Any]]:
    options, scaling = dict(CONDITIONS[job[0]]), surrogate.scaling
    grid = options.pop("grid", "quick")
    trial = Trial(**options, seed=job[1])
    model = adapt(surrogate, trial.train, validate=False)
    graph = selected_models(surrogate, trial.train, trial.sweep(surrogate, grid, None, checkpoints), "graph")
    found = compare(surrogate, trial.measured, [trial.split], {"graph": graph, "auto": [model]}, trial.truth)
    intervals = interval_scores([model], [trial.measured[trial.shots :]])
    noise = squared_errors(scaling, *map(scaling.scale_outputs, (trial.measured, trial.truth)))
    return {
        kind: {
            "errors": {method: float(found.by_split(method, kind)[0]) for method in found.errors},
            "noise": float(np.mean([noise[name] for name in names])),
            **intervals[kind],
        }
        for kind, names in scaling.groups().items()
    }


def assess(
    surrogate: Surrogate,
    seeds: Mapping[str, Sequence[int]],
    executor: Executor | None = None,
    checkpoints: Path | None = None,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Fire one series of shots for each seed of each condition.

    By condition and kind of output: each method's `errors` from the truth, the `noise` variance, the `ratio` of
    calibration's error to the paper's method's, and its `interval_scores`.
    """
    if unknown := [condition for condition in seeds if condition not in CONDITIONS]:
        raise InputError(f"There is no condition {unknown[0]!r}; choose from {list(CONDITIONS)}.")
    jobs = [(condition, seed) for condition, own in seeds.items() for seed in own]
    trials: dict[str, list[dict[str, dict[str, Any]]]] = {condition: [] for condition in seeds}
    with progress(len(jobs), "Synthetic gaps") as meter:
        for (condition, _), found in in_order(partial(_trial, surrogate, checkpoints), jobs, executor):
            trials[condition].append(found)
            meter.update()
    return {
        condition: {kind: _pooled([trial[kind] for trial in own]) for kind in own[0]}
        for condition, own in trials.items()
    }


def _pooled(trials: list[dict[str, Any]]) -> dict[str, Any]:
    errors = {method: [trial["errors"][method] for trial in trials] for method in trials[0]["errors"]}
    means = {key: np.mean([t[key] for t in trials], 0).tolist() for key in ("noise", "coverage", "CRPS")}
    return {"errors": errors, "ratio": ratio(errors["auto"], errors["graph"]), **means}
