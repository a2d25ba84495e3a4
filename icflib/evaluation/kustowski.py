"""A Kustowski-style baseline, as Olson et al. describe it: fully connected, with one decoder layer retrained.

An autoencoder learns the outputs, and another network maps the inputs to its latent space. It adapts through
the transformer's own sweep, and so has the same folds, losses, rates, epochs and corrections.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.matmul_precision import fast_products
from icflib.runtime import one_thread, progress, stop_if_cancelled
from icflib.runtime.graphs import Replay
from icflib.surrogate.affine import Affine
from icflib.surrogate.losses import mean_square
from icflib.surrogate.optimiser import Optimiser
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.training import Run, rate_at
from icflib.surrogate.transformer import EVERY, decode, flatten, through
from icflib.transfer.finetune.engine import Tail
from icflib.transfer.finetune.finetuning import tune
from icflib.transfer.finetune.grid import Grid, cautious
from icflib.transfer.finetune.selection import select
from icflib.transfer.finetune.sweep import sweep_tails
from icflib.transfer.finetune.target import Target, targets
from icflib.transfer.protocols import Split

LATENT, WIDE, NARROW = 32, 128, 64
RATE = 3e-3


def dense(*widths: int) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.SiLU())][:-1])


class DenseLayer(nn.Module):
    """One layer of the decoder, called as the transformer's are. The last gives a list of one part."""

    stacks = True

    def __init__(self, inputs: int, outputs: int, last: bool = False) -> None:
        super().__init__()
        self.linear, self.last = nn.Linear(inputs, outputs), last

    def forward(self, x: Tensor, span: slice = EVERY) -> Tensor | list[Tensor]:
        y = Affine.of(self.linear)(x)
        return [y] if self.last else F.silu(y)


class Baseline:
    """Pretrained with the simulations, scaling, optimiser and number of steps of `surrogate`."""

    @one_thread()
    @fast_products()
    def __init__(self, surrogate: Surrogate, sims: Dataset, seed: int = 0) -> None:
        self.surrogate, record, found = surrogate, surrogate.record, targets(surrogate, sims)
        u, values = next(iter(found.values())).u.float(), [target.values for target in found.values()]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            encoder = dense(sum(v.shape[1] for v in values), NARROW, WIDE, LATENT)
            self.forward = dense(u.shape[1], WIDE, WIDE, LATENT)
            self.trunk = nn.Sequential(DenseLayer(LATENT, WIDE), DenseLayer(WIDE, NARROW))
            self.heads = {t.span.start: DenseLayer(NARROW, len(t.share), last=True) for t in found.values()}
        whole = nn.ModuleList([encoder, self.forward, self.trunk, *self.heads.values()]).to(surrogate.device)
        optimiser = Optimiser(record["optimiser"], whole, [encoder[2:], self.forward[2:], self.trunk])
        run = Run(1.0, 1.0, record["steps"], record["batch_size"], RATE, seed, record["optimiser"])
        order = np.random.default_rng(record["seed"]).permutation(len(sims))
        train, rng = order[-record["training_count"] :], np.random.default_rng(seed)

        @torch.enable_grad()
        def gradients(rows: Tensor) -> Sequence[Tensor | None]:
            batch = [v.index_select(0, rows) for v in values]
            coded = encoder(torch.cat(batch, 1).nan_to_num())
            latent = torch.stack([coded, self.latent(u.index_select(0, rows))])
            hidden = self.trunk(latent)
            errors = [mean_square(head(hidden)[0], v.expand(2, -1, -1)) for head, v in zip(heads, batch)]
            return optimiser.gradients(torch.stack(errors).sum() + 0.01 * F.mse_loss(latent[0], latent[1]))

        heads, replay = list(self.heads.values()), Replay(surrogate.device)
        with progress(run.steps, "Baseline") as meter:
            for step in range(run.steps):
                stop_if_cancelled()
                rows = torch.from_numpy(rng.choice(train, run.batch_size))
                optimiser.descend(replay(gradients, rows), rate_at(step, run))
                meter.update()
        whole.requires_grad_(False).zero_grad()

    def latent(self, u: Tensor) -> Tensor:
        return self.forward(4 * u.float() - 2)

    def tail(self, alpha: float, layer: int, target: Target) -> Tail:
        """The decoder from its `layer` on. There is only one network, whatever `alpha` is."""
        layers = [*self.trunk, self.heads[target.span.start]]
        return Tail(layers[layer - 1 :], through(layers[: layer - 1], self.latent(target.u), EVERY), target)

    def unadapted(self, data: Dataset) -> dict[str, Tensor]:
        """Scaled guesses before any retraining."""
        tokens, hidden = self.surrogate.tokens, self.trunk(self.latent(self.surrogate.scaled_inputs(data)))
        groups = zip(self.heads.values(), self.surrogate.scaling.groups().values())
        return {
            n: z for head, names in groups for n, z in tokens.unflat(head(hidden)[0].cpu(), names).items()
        }

    @one_thread()
    def guesses(self, shots: Dataset, splits: Sequence[Split], grid: Grid) -> list[dict[str, Tensor]]:
        """Scaled guesses for each split's test shots, from its setting of least validation error."""
        rates = [*grid.rates, 10 * grid.rates[-1]]  # so that the transformer's range is no handicap
        grid, found = replace(grid, alphas=[1], layers=[1, 2, 3], rates=rates), targets(self.surrogate, shots)
        errors = sweep_tails(self.tail, found, list(splits), grid, Checkpoint(None, "", [])).validation
        fallback = cautious(self.surrogate)._replace(layer=3)
        settings = [
            {k: select(grid, errors[k][i], "minimum", fallback) for k in found} for i in range(len(splits))
        ]
        tuned = tune(self.tail, found, [split.train for split in splits], settings)
        guesses: list[dict[str, Tensor]] = [{} for _ in splits]
        for split, each, own in zip(splits, settings, guesses):
            for kind, setting in each.items():
                best, tail = tuned[kind, setting, split.train], self.tail(1, setting.layer, found[kind])
                layers = [best.in_place_of(tail.layers[0]), *tail.layers[1:]]
                guess = best.gain * flatten(decode(layers, tail.tokens[list(split.test)])) + best.offset
                own |= self.surrogate.tokens.unflat(guess.cpu(), found[kind].fields)
        return guesses
