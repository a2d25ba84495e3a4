"""Calibration against the paper's method and the controls, on fresh synthetic campaigns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.evaluation.trials import Trial, ratio
from icflib.model.base import Model
from icflib.model.metrics import coverage, crps, measured_mean, squared_errors
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.adaptation import adapt
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models

LEVELS = (0.2, 0.5, 0.7, 0.9, 0.97)
CONDITIONS: dict[str, dict[str, Any]] = {
    **{gap: {"gap": gap, "shots": 9} for gap in ("parameter", "physics", "campaign", "release")},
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


def assess(
    surrogate: Surrogate,
    condition: str,
    seeds: Sequence[int],
    executor: Executor | None = None,
    checkpoints: Path | None = None,
) -> dict[str, dict[str, Any]]:
    """Run one campaign for each seed. By kind of output: each method's `errors` from the truth, the `noise`
    variance, the `ratio` of calibration's error to the paper's method's, and its `interval_scores`.
    """
    if condition not in CONDITIONS:
        raise InputError(f"There is no condition {condition!r}; choose from {list(CONDITIONS)}.")
    options, scaling = dict(CONDITIONS[condition]), surrogate.scaling
    grid, comparisons, intervals, noises = options.pop("grid", "quick"), [], [], []
    for seed in seeds:
        trial = Trial(**options, seed=seed)
        model = adapt(surrogate, trial.train, validate=False)
        graph = selected_models(
            surrogate, trial.train, trial.sweep(surrogate, grid, executor, checkpoints), "graph"
        )
        comparisons.append(
            compare(surrogate, trial.measured, [trial.split], {"graph": graph, "auto": [model]}, trial.truth)
        )
        intervals.append(interval_scores([model], [trial.measured[trial.shots :]]))
        noises.append(squared_errors(scaling, *map(scaling.scale_outputs, (trial.measured, trial.truth))))
    found = {}
    for kind, names in scaling.groups().items():
        errors = {m: [float(c.by_split(m, kind)[0]) for c in comparisons] for m in comparisons[0].errors}
        found[kind] = {
            "errors": errors,
            "noise": float(np.mean([own[name] for own in noises for name in names])),
            "ratio": ratio(errors["auto"], errors["graph"]),
            **{
                key: np.mean([own[kind][key] for own in intervals], 0).tolist()
                for key in ("coverage", "CRPS")
            },
        }
    return found
