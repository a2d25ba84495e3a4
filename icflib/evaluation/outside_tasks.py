"""The default path on outside tasks, beside the controls, the paper's method and SMT's kriging."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import icflib
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.evaluation.kriging_peer import kriging
from icflib.evaluation.outside_data import Task, load_task, task_names
from icflib.model.base import Model
from icflib.runtime import in_order, progress
from icflib.transfer import controls
from icflib.transfer.finetune.finetuning import selected_models
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.protocols import Split
from icflib.transfer.residual_process import ResidualProcess

OURS = "icflib"
PAPER, KRIGING = "the paper's method", "SMT's kriging"
TASK_CONTROLS = ("no adaptation", "constant offset", "shots alone", "residual GP")
RIVALS_SHOTS = 9  # the paper's method and kriging are run with this many only
Scores = dict[str, dict[str, float]]  # of one split: by method, its `error` and any scores of its intervals


def run_tasks(
    folder: Path,
    counts: Sequence[int],
    seeds: Sequence[int],
    rivals: Sequence[str] = (),
    device: str = "auto",
    executor: Executor | None = None,
    checkpoints: Path | None = None,
) -> dict[str, Any]:
    """`found[shots][task][method][score]` has a value for each seed. `rivals` may name `paper` and `smt`."""
    if not (names := task_names(folder)):
        raise InputError(f"{folder} holds no task: a folder with sims.npz and shots.npz.")
    tasks = {name: load_task(folder / name) for name in names}
    first = [(name, PAPER) for name in names if "paper" in rivals and RIVALS_SHOTS in counts]
    first += [(name, OURS) for name in sorted(names, key=lambda name: -len(tasks[name].sims))]
    splits = [(name, count, seed) for count in counts for name in names for seed in seeds]
    found: dict[str, Any] = {}

    def keep(name: str, count: int, scores: Scores) -> None:
        for method, own in scores.items():
            kept = found.setdefault(f"{count} shots", {}).setdefault(name, {}).setdefault(method, {})
            for key, value in own.items():
                kept.setdefault(key, []).append(float(f"{value:.4g}"))

    with progress(len(first) + len(splits), "Outside tasks") as meter:
        made, jobs = {}, ((tasks[name], method, checkpoints and checkpoints / name) for name, method in first)
        for key, (_, result) in zip(first, in_order(partial(_prepare, seeds, device), jobs, executor)):
            made[key] = result
            meter.update()
        each = ((tasks[name], made[name, OURS], count, seed) for name, count, seed in splits)
        scored = in_order(partial(score_split, smt="smt" in rivals), each, executor)
        for (name, count, seed), (_, scores) in zip(splits, scored):
            if (name, PAPER) in made and count == RIVALS_SHOTS:
                scores[PAPER] = {"error": made[name, PAPER][seeds.index(seed)]}
            keep(name, count, scores)
            meter.update()
    return found


def _prepare(seeds: Sequence[int], device: str, job: tuple[Task, str, Path | None]) -> Any:
    """Our emulator or, for the paper's method, its error in each split."""
    task, method, folder = job
    if method == OURS:
        return icflib.emulate(task.sims, device="cpu")
    surrogate = icflib.pretrain(task.sims, size="quick", alphas=[1], device=device, checkpoints=folder)
    splits = [Split.of(*(rows.tolist() for rows in task.split(RIVALS_SHOTS, seed))) for seed in seeds]
    swept = sweep(surrogate, task.shots, splits, "quick", checkpoints=folder)
    models = selected_models(surrogate, task.shots, swept, "graph")
    tests = [np.array(split.test) for split in splits]
    return [task.error(model.predict(task.shots[test]).mean, test) for model, test in zip(models, tests)]


def score_split(job: tuple[Task, Model, int, int], smt: bool = False) -> Scores:
    """Every method that starts from the emulator, on one split."""
    task, base, count, seed = job
    train, test = task.split(count, seed)
    shots, split = task.shots, Split.of(train.tolist(), test.tolist())

    def error(guess: dict[str, Tensor]) -> dict[str, float]:
        return {"error": task.error({k: y.numpy() for k, y in base.scaling.physical(guess).items()}, test)}

    model = icflib.adapt(base, shots[train], validate=False)
    scores = {
        OURS: task.scores(model.predict(shots[test]), test) | {"flagged": len(model.outliers)},
        "no adaptation": error(controls.no_adaptation(base, shots, split)),
        "constant offset": error(controls.constant_offset(base, shots, split)),
        "shots alone": task.scores(
            ResidualProcess(base, shots[train], alone=True).predict(shots[test]), test
        ),
        "residual GP": task.scores(ResidualProcess(base, shots[train]).predict(shots[test]), test),
    }
    only_numbers = all(x.ndim == 1 for x in (shots.inputs | shots.outputs).values())
    if smt and count == RIVALS_SHOTS and only_numbers:
        both = shots[np.concatenate([train, test])]
        simulated = Dataset(both.inputs, base.predict(both).mean, axes=both.axes)
        try:
            scores[KRIGING] = error(kriging(base.scaling, shots[train], simulated))
        except ValueError, np.linalg.LinAlgError, RuntimeError:  # it found no fit, so the split is left out
            scores[KRIGING] = {"error": np.nan}
    return scores


def task_means(found: Mapping[str, Any], score: str = "error") -> dict[str, dict[str, float]]:
    """From one number of shots of `run_tasks`: by task, each method's mean over the seeds."""
    return {
        task: {m: float(np.nanmean(own[score])) for m, own in methods.items() if _has(own, score)}
        for task, methods in found.items()
    }


def _has(scores: Mapping[str, list[float]], score: str) -> bool:
    return bool(np.isfinite(scores.get(score, [])).any())


def geometric_ratio(found: Mapping[str, Any], rival: str, score: str = "error") -> dict[str, float]:
    """Our mean score over a rival's, as a geometric mean over the tasks that it ran.

    `low` and `high` bound a 95% interval from resampling each task's seeds. `wins` counts tasks.
    """
    rng, logs = np.random.default_rng(0), []
    for methods in found.values():
        if _has(methods.get(rival, {}), score):
            pairs = np.array([methods[OURS][score], methods[rival][score]])
            pairs = pairs[:, np.isfinite(pairs).all(0)]
            count = pairs.shape[1]
            rows = np.vstack([np.arange(count), rng.integers(count, size=(2000, count))])
            logs.append(np.log(np.divide(*pairs[:, rows].mean(2))))
    ratios = np.exp(np.mean(logs, 0))
    low, high = np.quantile(ratios[1:], [0.025, 0.975]).tolist()
    wins = sum(bool(own[0] < 0) for own in logs)
    return {"ratio": float(ratios[0]), "low": low, "high": high, "wins": wins, "tasks": len(logs)}
