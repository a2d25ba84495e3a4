"""Time the sweep against the plain loop, and against the machine's matrix product."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from math import prod
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from icflib.data.dataset import Dataset
from icflib.evaluation.plain_finetuning import trajectory
from icflib.evaluation.stock_transformer import stock
from icflib.matmul_precision import fast_products, tensor_cores
from icflib.runtime import MAX_WORKERS, seconds_for, side_by_side
from icflib.runtime.threads import workers_for
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.transformer import Transformer
from icflib.transfer.finetune.engine import Stack, tails_of
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.sweep import Shard, shards, subsets, sweep
from icflib.transfer.finetune.target import targets
from icflib.transfer.protocols import Split, folds, leave_out

AnyGrid = str | Mapping[str, Any] | Grid
STEPS = 8  # that are timed together


def plain_networks(surrogate: Surrogate) -> list[Transformer]:
    """The plain loop is timed on our layers and on the stock ones, and the faster counts."""
    return [network := surrogate.networks[surrogate.alpha], stock(network)]


def plain_seconds(surrogate: Surrogate, shots: Dataset, splits: Sequence[Split], grid: Grid) -> float:
    """The plain loop's time for a whole sweep of the scalars, scaled up from one run of each layer.

    The loop reads every epoch count and correction off one run. Time does not depend on the rate, α or fold.
    """
    target, every = targets(surrogate, shots)["scalars"], [f for split in splits for f in folds(split.train)]
    sample = [
        grid[0]._replace(layer=layer, loss=loss) for layer, loss in zip(grid.layers, cycle(grid.losses))
    ]

    def seconds(network: Transformer, epochs: Sequence[int]) -> float:
        return seconds_for(
            lambda: [trajectory(network, target, s, every[0], epochs) for s in sample], device, 1
        )

    device = surrogate.device
    fastest = min(plain_networks(surrogate), key=lambda own: min(seconds(own, [5]) for _ in range(2)))
    return seconds(fastest, grid.epochs) / len(sample) * prod(grid.shape[:4]) * len(every)


def sweep_vs_plain(surrogate: Surrogate, shots: Dataset, grid: AnyGrid = "full") -> dict[str, float]:
    """The whole leave-one-out sweep of the scalars, against the faster of two samples of the plain loop."""
    grid, splits = Grid.of(surrogate, grid), leave_out(len(shots))
    before = plain_seconds(surrogate, shots, splits, grid)
    seconds = seconds_for(
        lambda: sweep(surrogate, shots, splits, grid, kinds=["scalars"]), surrogate.device, 1
    )
    plain = min(before, plain_seconds(surrogate, shots, splits, grid))
    return {"settings": len(grid), "plain seconds": plain, "seconds": seconds, "ratio": plain / seconds}


def runs_saved(splits: Sequence[Split]) -> float:
    """How many runs the plain loop trains for each that the sweep does: nested folds repeat."""
    return sum(len(folds(split.train)) for split in splits) / len(subsets(splits, score_tests=False))


def step_vs_plain(surrogate: Surrogate, shots: Dataset, kind: str = "scalars") -> dict[str, float]:
    """One step of one run, in the stacks of a full leave-one-out sweep and in the plain loop.

    Times are means over the decoder's blocks. `sweep ratio` scales every layer's up to the whole sweep.
    """
    grid, splits, device = Grid.of(surrogate, "full"), leave_out(len(shots)), surrogate.device
    target, uses, fold = targets(surrogate, shots)[kind], subsets(splits, False), folds(splits[0].train)[0]
    rows, networks = [], plain_networks(surrogate)
    for layer in grid.layers:
        shard = next(shards(tails_of(surrogate), {kind: target}, Grid([surrogate.alpha], [layer]), uses))
        ours, flops = _stacked_step(shard, surrogate.size.large)
        setting, plain = grid[0]._replace(layer=layer), []
        for network in networks:  # a run's fixed cost is taken off
            few, more = (
                seconds_for(partial(trajectory, network, target, setting, fold, [n]), device, 2)
                for n in (1, 1 + STEPS)
            )
            plain.append(max(more - few, more / 2) / STEPS)
        rows.append((min(plain), ours, flops))
    (plain_ms, ms, _), (all_plain, all_ours, flops) = 1e3 * np.mean(rows[:-1], axis=0), np.sum(rows, axis=0)
    return {
        **{"plain ms": plain_ms, "ms": ms, "ratio": plain_ms / ms},
        **{"sweep ratio": runs_saved(splits) * all_plain / all_ours, "GFLOP/s": flops / all_ours / 1e9},
    }


def _stacked_step(shard: Shard, large: bool) -> tuple[float, float]:
    """The seconds and operations of one run's step, with a stack on each core as in the sweep."""
    device = shard.tail.tokens.device
    stacks = [Stack(shard.tail, shard.runs) for _ in range(workers_for(device, MAX_WORKERS, large)[0])]
    with FlopCounterMode(display=False) as counter:
        stacks[0].step()

    def steps() -> None:
        side_by_side(lambda stack: stack.advance_to(stack.epoch + STEPS), stacks, device, large)

    seconds = seconds_for(steps, device, 2) / (STEPS * len(stacks))
    return seconds / len(shard.runs), counter.get_total_flops() / len(shard.runs)


def product_rates(device: torch.device) -> dict[str, float]:
    """The GFLOP/s of a large float32 matrix product, as PyTorch does it and as the sweep does."""
    size = 8192 if device.type == "cuda" else 2048
    x = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).to(device)

    def rate() -> float:
        return 2 * len(x) ** 3 / seconds_for(lambda: x @ x, device, 5) / 1e9

    plain = rate()
    with fast_products(), tensor_cores(device):
        return {"stock": plain, "ours": rate()}
