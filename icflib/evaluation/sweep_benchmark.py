"""Time the sweep against the plain loop, and against the machine's matrix product."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from icflib.data.dataset import Dataset
from icflib.evaluation.plain_finetuning import fold_error
from icflib.matmul_precision import fast_products
from icflib.runtime import seconds_for
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.finetune.engine import Stack
from icflib.transfer.finetune.grid import Grid, Setting
from icflib.transfer.finetune.sweep import shards, subsets, sweep
from icflib.transfer.finetune.target import targets
from icflib.transfer.protocols import Split, folds, leave_out

AnyGrid = str | Mapping[str, Any] | Grid


def plain_seconds(surrogate: Surrogate, shots: Dataset, splits: Sequence[Split], grid: Grid) -> float:
    """The plain loop's time for a whole sweep of the scalars, from a sample.

    The sample is one fold for every layer and loss, at the grid's mean number of epochs. Time is linear
    in the epochs, and does not depend on the rate, α, correction or fold.
    """
    target, every = targets(surrogate, shots)["scalars"], [f for split in splits for f in folds(split.train)]
    usual = Setting(grid.alphas[0], 1, "L2", grid.rates[0], round(float(np.mean(grid.epochs))), True, True)
    fold_error(surrogate, target, usual._replace(epochs=2), every[0])  # warms up
    sample = [usual._replace(layer=layer, loss=loss) for layer, loss in product(grid.layers, grid.losses)]
    seconds = seconds_for(
        lambda: [fold_error(surrogate, target, s, every[0]) for s in sample], surrogate.device, 1
    )
    return seconds / len(sample) * len(grid) * len(every)


def sweep_vs_plain(surrogate: Surrogate, shots: Dataset, grid: AnyGrid = "full") -> dict[str, float]:
    """The whole leave-one-out sweep of the scalars, against the faster of two samples of the plain loop."""
    grid, splits = Grid.of(surrogate, grid), leave_out(len(shots))
    before = plain_seconds(surrogate, shots, splits, grid)
    seconds = seconds_for(
        lambda: sweep(surrogate, shots, splits, grid, kinds=["scalars"]), surrogate.device, 1
    )
    plain = min(before, plain_seconds(surrogate, shots, splits, grid))
    return {"settings": len(grid), "plain seconds": plain, "seconds": seconds, "ratio": plain / seconds}


def steps_saved(grid: Grid, splits: Sequence[Split]) -> float:
    """How many steps the plain loop takes for each that the sweep does."""
    shared = sum(len(folds(split.train)) for split in splits) / len(subsets(splits, score_tests=False))
    return shared * len(grid.bias) * len(grid.spread) * sum(grid.epochs) / grid.epochs[-1]


def step_vs_plain(surrogate: Surrogate, shots: Dataset, kind: str = "scalars") -> dict[str, float]:
    """One step of one run, in the stacks of a full leave-one-out sweep and in the plain loop.

    Times are means over the decoder's blocks. `sweep ratio` scales every layer's up to the whole sweep.
    """
    grid, splits, device = Grid.of(surrogate, "full"), leave_out(len(shots)), surrogate.device
    target, uses, fold = targets(surrogate, shots)[kind], subsets(splits, False), folds(splits[0].train)[0]
    rows = []
    for layer in grid.layers:
        shard = next(shards(surrogate, {kind: target}, Grid([surrogate.alpha], [layer]), uses))
        stack = Stack(shard.tail, shard.runs)
        with FlopCounterMode(display=False) as counter:
            stack.step()
        ours = seconds_for(stack.step, device, 5) / len(shard.runs)
        count = int(np.clip(0.02 / ours, 4, 30))  # a run's fixed cost is taken off
        few, more = (
            seconds_for(
                partial(fold_error, surrogate, target, grid[0]._replace(layer=layer, epochs=n), fold),
                device,
                2,
            )
            for n in (1, 1 + count)
        )
        rows.append(((more - few) / count, ours, counter.get_total_flops() / len(shard.runs)))
    (plain, ours, _), (all_plain, all_ours, flops) = np.mean(rows[:-1], axis=0), np.sum(rows, axis=0)
    return {
        **{"plain ms": 1e3 * plain, "ms": 1e3 * ours, "ratio": plain / ours},
        **{
            "sweep ratio": steps_saved(grid, splits) * all_plain / all_ours,
            "GFLOP/s": flops / all_ours / 1e9,
        },
    }


def product_rates(device: torch.device) -> dict[str, float]:
    """The GFLOP/s of a large float32 matrix product, as PyTorch does it and under `fast_products`."""
    x = torch.ones(2 * [8192 if device.type == "cuda" else 2048], device=device)

    def rate() -> float:
        return 2 * len(x) ** 3 / seconds_for(lambda: x @ x, device, 5) / 1e9

    return {"stock": rate(), "ours": fast_products()(rate)()}
