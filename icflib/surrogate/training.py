"""The pretraining losses (Olson et al., eqs 2 to 4) and the loop that minimises them for one network."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.checkpoints import Checkpoint
from icflib.errors import InputError
from icflib.matmul_precision import fast_products
from icflib.model.base import tensors
from icflib.runtime import progress, seconds_for
from icflib.surrogate import masks
from icflib.surrogate.examples import Examples
from icflib.surrogate.optimiser import Optimiser
from icflib.surrogate.transformer import Transformer, decode

EVALUATIONS = 20  # points on a loss curve; each may become the best checkpoint
WARM_UP = 0.02  # share of the steps over which the rate first rises


@dataclass(frozen=True)
class Run:
    """One training run. `gamma` weighs signals and images against scalars."""

    alpha: float
    gamma: float
    steps: int
    batch_size: int
    rate: float
    seed: int
    optimiser: str = "adam"


def mean_square(guess: Tensor, target: Tensor, counted: Tensor | None = None) -> Tensor:
    """The mean squared error over the measured values, or over those that are also `counted`."""
    weights = (target * 0 + 1).nan_to_num_()  # several times faster on a CPU than booleans
    if counted is not None:
        weights = weights.mul_(counted.to(weights))
    error = (guess - target.nan_to_num()).mul_(weights)
    return error.square().sum() / weights.sum().clamp(min=1)


def output_pairs(network: Transformer, parts: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """(prediction, target) for each part of the outputs, under the forward mask."""
    count = network.tokens.inputs
    guesses = network(parts[0][:, :count, 0], slice(count, None))
    targets = [parts[0][:, count:], *parts[1:]]
    return list(zip(guesses, targets[-len(guesses) :]))


def prediction_loss(network: Transformer, parts: Sequence[Tensor], gamma: float) -> Tensor:
    """Eq. 2: the outputs, predicted from the inputs."""
    errors = [mean_square(*pair) for pair in output_pairs(network, parts)]
    scalars = 1 if network.tokens.scalars else 0
    return torch.stack([e if i < scalars else gamma * e for i, e in enumerate(errors)]).sum()


def masked_loss(network: Transformer, parts: Sequence[Tensor], visible: Tensor, gamma: float) -> Tensor:
    """Eq. 3: the hidden tokens, predicted from the visible ones."""
    guesses = decode(network.layers, network.from_visible(parts, visible))
    hidden = (
        (~visible).to(parts[0].device, non_blocking=True)[..., None].split([p.shape[1] for p in parts], 1)
    )
    numbers, *arrays = map(mean_square, guesses, parts, hidden)
    return numbers + gamma * sum(arrays)


def loss(network: Transformer, examples: Examples, rows: Tensor, run: Run, rng: torch.Generator) -> Tensor:
    """Eq. 4."""
    parts, present = examples.take(rows)
    total = run.alpha * prediction_loss(network, parts, run.gamma)
    if run.alpha < 1:
        visible = masks.draw(examples.mask, network.tokens, present, rng)
        total = total + (1 - run.alpha) * masked_loss(network, parts, visible, run.gamma)
    return total


@torch.no_grad()
@fast_products()
def unexplained(network: Transformer, examples: Examples) -> Tensor:
    """1 - R² on the judging rows, averaged over the outputs. It does not depend on γ or α."""
    batches = [output_pairs(network, parts) for parts in zip(*(part.split(256) for part in examples.judging))]
    shares = []
    for index, pairs in enumerate(zip(*batches)):
        guess, target = (torch.cat(side) for side in zip(*pairs))
        pooled = (0, 2) if index == 0 and network.tokens.scalars else (0, 1, 2)
        error, variance = ((target - x).square().nanmean(pooled) for x in (guess, target.nanmean(0)))
        shares.append((error / torch.where(variance > 1e-12, variance, 1)).reshape(-1))
    return torch.cat(shares).nanmean()


class Trainer:
    """Takes the steps of one run."""

    def __init__(self, network: Transformer, examples: Examples, run: Run) -> None:
        self.network, self.examples, self.run = network, examples, run
        self.optimiser = Optimiser(run.optimiser, network, [network.encoder, network.decoder])
        self.device = "cuda" if examples.device.type == "cuda" else "cpu"
        self.bf16 = self.device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def steps(self, start: int, stop: int) -> Iterator[Tensor]:
        """Yield the loss before each step. Batches and masks depend on the seed and the step alone."""
        run, rng = self.run, torch.Generator()
        per_epoch = max(1, len(self.examples.train) // run.batch_size)
        for step in range(start, stop):
            epoch, batch = divmod(step, per_epoch)
            if step == start or batch == 0:
                order = self.examples.order(np.random.default_rng([run.seed, epoch]), run.batch_size)
            rng.manual_seed(run.seed * 1_000_003 + step)
            rows = order[batch * run.batch_size : (batch + 1) * run.batch_size]
            with fast_products():
                with torch.autocast(self.device, torch.bfloat16, enabled=self.bf16):
                    value = loss(self.network, self.examples, rows, run, rng)
                self.optimiser.descend(value, rate_at(step, run))
            yield value.detach()

    def estimate(self) -> float:
        """The seconds of the whole run, from a few steps, which spoil the network."""
        return self.run.steps * seconds_for(self.steps(0, 3).__next__, self.examples.device, 3)


def train(network: Transformer, examples: Examples, run: Run, checkpoint: Checkpoint) -> dict[str, Any]:
    """Train with cosine decay, leave the best weights in `network`, and return the loss curves."""
    trainer = Trainer(network, examples, run)
    saved = checkpoint.load() or {"curves": {"step": [], "loss": [], "held_out": []}, "best": None}
    curves, best = saved["curves"], tensors(saved["best"])
    if "weights" in saved:
        network.load_state_dict(tensors(saved["weights"]))
        trainer.optimiser.load(tensors(saved["optimiser"]))
    done = max(curves["step"], default=0)
    stops = np.unique(np.linspace(0, run.steps, EVALUATIONS + 1).round().astype(int)).tolist()
    with progress(run.steps, f"Pretraining, α = {run.alpha:g}", done) as meter:
        for start, stop in zip(stops, stops[1:]):
            if stop <= done:
                continue
            total = torch.zeros((), device=examples.device)
            for value in trainer.steps(start, stop):
                total += value
                meter.update()
            if not total.isfinite():
                raise InputError(f"Pretraining diverged by step {stop}; use a rate below {run.rate:g}.")
            score = float(unexplained(network, examples))
            if not score >= min(curves["held_out"], default=math.inf):
                best = copy.deepcopy(network.state_dict())
            for name, point in zip(curves, (stop, float(total) / (stop - start), score)):
                curves[name].append(point)
            if stop == run.steps:
                checkpoint.save({"curves": curves, "best": best})
            elif checkpoint.due:
                now = {"weights": network.state_dict(), "optimiser": trainer.optimiser.state()}
                checkpoint.save({"curves": curves, "best": best, **now})
    network.load_state_dict(best)
    return curves


def rate_at(step: int, run: Run) -> float:
    rise = min(1.0, (step + 1) / (WARM_UP * run.steps))
    return run.rate * rise * (1 + math.cos(math.pi * step / run.steps)) / 2
