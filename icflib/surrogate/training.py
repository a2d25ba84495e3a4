"""The loop that pretrains one network."""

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
from icflib.matmul_precision import fast_products, tensor_cores
from icflib.model.base import tensors
from icflib.runtime import progress, seconds_for, stop_if_cancelled
from icflib.runtime.graphs import Replay
from icflib.surrogate import masks
from icflib.surrogate.examples import Examples
from icflib.surrogate.losses import Terms, mixed_loss, output_pairs, prediction_loss
from icflib.surrogate.optimiser import Optimiser
from icflib.surrogate.transformer import Transformer

EVALUATIONS = 20  # points on a loss curve; each may become the best checkpoint
WARM_UP = 0.02  # share of the steps over which the rate first rises
FIRST_ALPHA, ALPHA_FALL = 0.5, 0.5  # with SOAP, a lower α starts here and falls over this share of the steps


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


def rate_at(step: int, run: Run) -> float:
    """A short rise, and a fall to zero: along a cosine as in the paper, or for SOAP along a line."""
    rise, done = min(1.0, (step + 1) / (WARM_UP * run.steps)), step / run.steps
    return run.rate * rise * (1 - done if run.optimiser == "soap" else (1 + math.cos(math.pi * done)) / 2)


def alpha_at(step: int, run: Run) -> float:
    """The masked term is noisy, and drowns the other. So SOAP's short runs learn to predict first."""
    if run.optimiser != "soap" or run.alpha >= FIRST_ALPHA:
        return run.alpha
    return run.alpha * (FIRST_ALPHA / run.alpha) ** max(0, 1 - step / (ALPHA_FALL * run.steps))


def draw_terms(examples: Examples, present: Tensor, run: Run, step: int) -> Terms | None:
    """The masks of one batch, which depend on the seed and the step alone. With α = 1 there are none."""
    if run.alpha == 1:
        return None
    rng = torch.Generator().manual_seed(run.seed * 1_000_003 + step)
    visible = masks.draw(examples.mask, examples.tokens, present, rng)
    return Terms.of(examples.tokens, visible, alpha_at(step, run), run.gamma)


def loss(network: Transformer, parts: Sequence[Tensor], terms: Terms | None, run: Run) -> Tensor:
    return mixed_loss(network, parts, terms) if terms else prediction_loss(network, parts, run.gamma)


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
        self.network, self.run = network, run
        self.examples = copy.copy(examples)  # each run streams through windows of its own
        self.optimiser = Optimiser(run.optimiser, network, [network.encoder, network.decoder])
        # A user's network may branch on its values, which a recording would miss.
        self.replay = Replay(examples.device, wanted=not network.stored_name())
        # The quick network's products are too small to gain from bfloat16.
        large = examples.device.type == "cuda" and network.size.large
        self.bf16 = large and torch.cuda.get_device_capability(examples.device)[0] >= 8

    def steps(self, start: int, stop: int) -> Iterator[Tensor]:
        """Yield the loss before each step. Batches depend on the seed and the step alone."""
        run = self.run
        self.network.train()
        per_epoch = max(1, len(self.examples.train) // run.batch_size)
        for step in range(start, stop):
            epoch, batch = divmod(step, per_epoch)
            if step == start or batch == 0:
                order = self.examples.order(np.random.default_rng([run.seed, epoch]), run.batch_size)
            stop_if_cancelled()
            parts, present = self.examples.take(order[batch * run.batch_size : (batch + 1) * run.batch_size])
            terms = draw_terms(self.examples, present, run, step)
            with fast_products():
                value, gradients = self.replay(self._gradients, *parts, *(terms or ()))
                self.optimiser.descend(gradients, rate_at(step, run))
            yield value.clone()

    @torch.enable_grad()
    def _gradients(self, *given: Any) -> tuple[Tensor, Sequence[Tensor | None]]:
        """The loss and its gradients, from a batch's parts and then any terms."""
        count = len(self.examples.judging)
        parts, terms = given[:count], Terms(*given[count:]) if given[count:] else None
        with tensor_cores(self.examples.device):
            with torch.autocast(self.examples.device.type, torch.bfloat16, enabled=self.bf16):
                value = loss(self.network, parts, terms, self.run)
            return value.detach(), self.optimiser.gradients(value)

    def estimate(self) -> float:
        """The seconds of the whole run, from a few steps, which spoil the network."""
        count = self.replay.calls_to_time
        return self.run.steps * seconds_for(self.steps(0, count).__next__, self.examples.device, count)


def train(
    network: Transformer, examples: Examples, run: Run, checkpoint: Checkpoint, evaluations: int = EVALUATIONS
) -> dict[str, Any]:
    """Train, leave the best weights in `network`, and return the loss curves."""
    trainer = Trainer(network, examples, run)
    saved = checkpoint.load() or {"curves": {"step": [], "loss": [], "held_out": []}, "best": None}
    curves, best = saved["curves"], tensors(saved["best"])
    if "weights" in saved:
        network.load_state_dict(tensors(saved["weights"]))
        trainer.optimiser.load(tensors(saved["optimiser"]))
    done = max(curves["step"], default=0)
    stops = np.unique(np.linspace(0, run.steps, evaluations + 1).round().astype(int)).tolist()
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
            score = float(unexplained(network.eval(), examples))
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
