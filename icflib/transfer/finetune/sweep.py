"""The validation error of every setting in every split, without repeating any work.

Each distinct subset of shots is trained once, and all epoch counts and corrections are read off
that one trajectory. `evaluation/plain_finetuning.py` does the same job one run at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import product
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.runtime import announce, cores, in_order, one_thread, progress, seconds_for
from icflib.runtime.threads import limited, workers_for
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.finetune.engine import FineTuningRun, Stack, Tail, Tails, tails_of
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.target import Target, targets
from icflib.transfer.protocols import MAX_SPLITS, Split, folds

MAX_SHOTS = 2000
MIN_STEPS_TO_ESTIMATE = 100_000
MAX_RESULTS = 20_000_000  # splits × settings


@dataclass
class Sweep:
    """Errors by kind of output, each `(splits, *grid.shape)`.

    A diverged run has infinite error. Errors are NaN where there was nothing to validate or test on.
    No selection within a split reads `test`.
    """

    grid: Grid
    splits: list[Split]
    validation: dict[str, np.ndarray]
    test: dict[str, np.ndarray]

    def state(self) -> dict[str, Any]:
        return {**vars(self), "grid": vars(self.grid)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Sweep:
        splits = [Split.of(*split) for split in state["splits"]]
        return cls(Grid(**state["grid"]), splits, state["validation"], state["test"])


class Shard(NamedTuple):
    """Runs to train together, and the shots that each is scored on."""

    place: tuple[str, int, int]  # kind of output, and index of α and of layer
    tail: Tail
    runs: list[FineTuningRun]
    held: list[list[int]]
    grid: Grid

    def part(self, runs: slice) -> Shard:
        return self._replace(runs=self.runs[runs], held=self.held[runs])

    def split(self, most: int | None = None) -> list[Shard]:
        """Equal parts of at most this many runs: by default, as many as fit in the working memory here."""
        most = most or self.tail.runs_at_once(max(len(self.runs[0].train), len(self.held[0]) // 3))
        size = ceil(len(self.runs) / ceil(len(self.runs) / most))
        return [self.part(slice(start, start + size)) for start in range(0, len(self.runs), size)]


Uses = dict[tuple[int, ...], list[tuple[int, int, tuple[int, ...]]]]


def subsets(splits: Sequence[Split], score_tests: bool) -> Uses:
    """Each distinct training subset, with its uses: (0 to validate or 1 to test, split, rows to score)."""
    uses: Uses = defaultdict(list)
    for index, split in enumerate(splits):
        for fold in folds(split.train):
            uses[fold.train].append((0, index, fold.test))
        if score_tests and split.test:
            uses[split.train].append((1, index, split.test))
    return uses


def alike(uses: Uses) -> list[list[tuple[tuple[int, ...], list[int]]]]:
    """Each training subset with all the rows that it is scored on, in groups of equal counts of both."""
    groups = defaultdict(list)
    for train, own in uses.items():
        held = sorted({row for *_, rows in own for row in rows})
        groups[len(train), len(held)].append((train, held))
    return list(groups.values())


def shards(tails: Tails, found: Mapping[str, Target], grid: Grid, uses: Uses) -> Iterator[Shard]:
    """Deal the runs into equal shards that fit in memory."""
    groups = [dict(group) for group in alike(uses)]
    for kind, (a, alpha), (k, layer) in product(found, enumerate(grid.alphas), enumerate(grid.layers)):
        tail = tails(alpha, layer, found[kind])
        for held in groups:
            runs = [FineTuningRun(*run) for run in product(grid.rates, grid.losses, held)]
            yield from Shard((kind, a, k), tail, runs, [held[run.train] for run in runs], grid).split()


def score(shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """Train a shard. Returns squared errors (R, epochs, bias, spread, rows) and their weights (R, rows).

    A worker may have less room than the process that dealt the shards, or lose some to another job.
    """
    todo, done = shard.split(), []
    while todo:
        part = todo.pop(0)
        try:
            done.append(_score(part))
        except torch.OutOfMemoryError:
            if len(part.runs) == 1:
                raise
            todo[:0] = part.split(len(part.runs) // 2)
    errors, weights = map(np.concatenate, zip(*done))
    return errors, weights


def _score(shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    stack, target, grid = Stack(shard.tail, shard.runs), shard.tail.target, shard.grid
    held = torch.tensor(shard.held, device=stack.train.device)
    weights, errors = target.weights(held, stack.train), []
    for epoch in grid.epochs:
        stack.advance_to(epoch)
        guess, line = stack.predict(held), stack.corrections()
        for gain, offset in (line(*switches) for switches in product(grid.bias, grid.spread)):
            errors.append(target.errors(gain * guess + offset, held, weights))
    every = torch.stack(errors, dim=1).unflatten(1, grid.shape[-3:])
    return every.cpu().double().numpy(), weights.sum(-1).cpu().double().numpy()


def estimate(every: Iterator[Shard], device: torch.device) -> float:
    """The seconds that shards take on one device, from a few steps of the first for each layer."""
    each: dict[tuple[str, int], float] = {}
    total = 0.0
    for shard in every:
        if (layer := shard.place[::2]) not in each:
            stack = Stack(shard.tail, shard.runs)
            each[layer] = seconds_for(stack.step, device, stack.replay.calls_to_time) / stack.train.numel()
            del stack  # before the next fills the memory
        total += each[layer] * sum(len(run.train) for run in shard.runs) * shard.grid.epochs[-1]
    return total


def sweep(
    surrogate: Surrogate,
    shots: Dataset,
    splits: Sequence[Split],
    grid: str | Mapping[str, Any] | Grid = "auto",
    *,
    kinds: Sequence[str] | None = None,
    score_tests: bool = False,
    executor: Executor | None = None,
    checkpoints: str | Path | None = None,
) -> Sweep:
    """Validate every setting within the training shots of every split.

    `kinds` limits the sweep to some of scalars, signals and images. Shards run on `executor`, if given.
    With a `checkpoints` folder, an interrupted call resumes to the same result.
    """
    grid, splits = Grid.of(surrogate, grid), [Split.of(*split) for split in splits]
    _check(len(shots), splits, grid)
    every = targets(surrogate, shots)
    found = {kind: target for kind, target in every.items() if kinds is None or kind in kinds}
    networks = [network.state_dict() for network in surrogate.networks.values()]
    if not found:
        raise InputError(f"`kinds` is {kinds!r}, and the surrogate has {list(every)}.")
    data = {kind: [target.u, target.values, target.bars, target.variance] for kind, target in found.items()}
    job = [networks, data, splits, vars(grid), score_tests, surrogate.device.type]
    checkpoint, large = Checkpoint(checkpoints, "sweep", job), surrogate.size.large
    return sweep_tails(tails_of(surrogate), found, splits, grid, checkpoint, score_tests, executor, large)


@one_thread()
def sweep_tails(
    tails: Tails,
    found: Mapping[str, Target],
    splits: list[Split],
    grid: Grid,
    checkpoint: Checkpoint,
    score_tests: bool = False,
    executor: Executor | None = None,
    large: bool = False,
) -> Sweep:
    """The same for any network that ends in a list of layers."""
    uses, device = subsets(splits, score_tests), next(iter(found.values())).u.device
    state = checkpoint.load() or {
        "errors": {kind: np.zeros((2, len(splits), *grid.shape)) for kind in found},
        "weights": {kind: np.zeros((2, len(splits), *grid.shape[:4], 1, 1, 1)) for kind in found},
        "runs": 0,
    }
    todo = _skip(shards(tails, found, grid, uses), state["runs"])
    runs = len(found) * len(uses) * int(np.prod(grid.shape[:4]))
    if (runs - state["runs"]) * grid.epochs[-1] >= MIN_STEPS_TO_ESTIMATE and executor is None:
        workers, threads = workers_for(device, runs, large)
        with limited(threads):
            seconds = estimate(_skip(shards(tails, found, grid, uses), state["runs"]), device)
        announce("The sweep", seconds / workers, device)
    with progress(runs, "Sweep", state["runs"]) as meter, cores(device, runs, large) as pool:
        for shard, (errors, weights) in in_order(score, todo, executor or pool):
            kind, *place = shard.place
            for run, held, error, weight in zip(shard.runs, shard.held, errors, weights):
                for purpose, split, rows in uses[run.train]:
                    at = (purpose, split, *place, grid.losses.index(run.loss), grid.rates.index(run.rate))
                    columns = np.searchsorted(held, rows)
                    state["errors"][kind][at] += error[..., columns].sum(-1)
                    state["weights"][kind][at] += weight[columns].sum()
            state["runs"] += len(shard.runs)
            meter.update(len(shard.runs))
            if checkpoint.due:
                checkpoint.save(state)
    checkpoint.save(state)

    validation, test = {}, {}
    for kind, target in found.items():
        weights = state["weights"][kind]
        validation[kind], test[kind] = state["errors"][kind] / np.where(weights > 0, weights, np.nan)
        measured = (~target.values.isnan()).any(1).cpu().numpy()
        validation[kind][[measured[list(split.train)].sum() < 2 for split in splits]] = np.nan
    return Sweep(grid, splits, validation, test)


def _skip(every: Iterator[Shard], done: int) -> Iterator[Shard]:
    """Leave out the first `done` runs. Runs keep their order, whatever the size of the shards."""
    for shard in every:
        if done < len(shard.runs):
            yield shard.part(slice(done, None))
        done = max(0, done - len(shard.runs))


def _check(shots: int, splits: Sequence[Split], grid: Grid) -> None:
    if shots > MAX_SHOTS or not 1 <= len(splits) <= MAX_SPLITS or len(splits) * len(grid) > MAX_RESULTS:
        raise InputError(
            f"{shots:,} shots, {len(splits):,} splits and {len(grid):,} settings are outside the limits: "
            f"{MAX_SHOTS:,} shots, 1 to {MAX_SPLITS:,} splits, and {MAX_RESULTS:,} for splits × settings."
        )
    for split in splits:
        rows = [*split.train, *split.test]
        if not split.train or len(set(rows)) < len(rows) or not 0 <= min(rows) <= max(rows) < shots:
            raise InputError(
                f"{split} needs a training shot, and rows from 0 to {shots - 1}, each used once."
            )
