"""A Kustowski-style baseline, as Olson et al. describe it: fully connected, with one decoder layer retrained.

An autoencoder learns the outputs, and another network maps the inputs to its latent space. The layer, rate
and number of epochs are validated on the folds, rates and epochs that the transformer gets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from icflib.data.dataset import Dataset
from icflib.matmul_precision import fast_products
from icflib.runtime import one_thread, progress
from icflib.surrogate.affine import Affine
from icflib.surrogate.losses import mean_square
from icflib.surrogate.optimiser import Optimiser
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.training import Run, rate_at
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.sweep import alike, subsets
from icflib.transfer.finetune.target import Target, targets
from icflib.transfer.protocols import Split

LATENT, WIDE, NARROW = 32, 128, 64
RATE = 3e-3
WEIGHTS_AT_ONCE = 2**20


def dense(*widths: int) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.SiLU())][:-1])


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
            self.forward, self.trunk = dense(u.shape[1], WIDE, WIDE, LATENT), dense(LATENT, WIDE, NARROW)
            self.heads = {kind: nn.Linear(NARROW, v.shape[1]) for kind, v in zip(found, values)}
        whole = nn.ModuleList([encoder, self.forward, self.trunk, *self.heads.values()]).to(surrogate.device)
        optimiser = Optimiser(record["optimiser"], whole, [encoder[2:], self.forward[2:], self.trunk])
        run = Run(1.0, 1.0, record["steps"], record["batch_size"], RATE, seed, record["optimiser"])
        order = np.random.default_rng(record["seed"]).permutation(len(sims))
        train, rng = order[-record["training_count"] :], np.random.default_rng(seed)
        for step in range(run.steps):
            rows = torch.from_numpy(rng.choice(train, run.batch_size))
            batch = [v[rows] for v in values]
            latent = torch.stack([encoder(torch.cat(batch, 1).nan_to_num()), self.latent(u[rows])])
            hidden = F.silu(self.trunk(latent))
            errors = [
                mean_square(head(hidden), v.expand(2, -1, -1)) for head, v in zip(self.heads.values(), batch)
            ]
            loss = torch.stack(errors).sum() + 0.01 * F.mse_loss(latent[0], latent[1])
            optimiser.descend(optimiser.gradients(loss), rate_at(step, run))
        whole.requires_grad_(False)

    def latent(self, u: Tensor) -> Tensor:
        return self.forward(4 * u.float() - 2)

    def unadapted(self, data: Dataset) -> dict[str, Tensor]:
        """Scaled guesses before any retraining."""
        hidden, groups = (
            F.silu(self.trunk(self.latent(self.surrogate.scaled_inputs(data)))),
            self.surrogate.scaling.groups(),
        )
        flat = [self.surrogate.tokens.unflat(head(hidden).cpu(), groups[k]) for k, head in self.heads.items()]
        return {name: z for fields in flat for name, z in fields.items()}

    @one_thread()
    @fast_products()
    def guesses(self, shots: Dataset, splits: Sequence[Split], grid: Grid) -> list[dict[str, Tensor]]:
        """Scaled guesses for each split's test shots, from its setting of least validation error."""
        found: list[dict[str, Tensor]] = [{} for _ in splits]
        rates = [*grid.rates, 10 * grid.rates[-1]]  # so that the transformer's range is no handicap
        for kind, target in targets(self.surrogate, shots).items():
            errors = self._validate(kind, target, splits, rates, grid.epochs)
            for split, own, guesses in zip(splits, errors, found):
                layer, rate, epochs = np.unravel_index(own.argmin(), own.shape)
                train, test = (torch.tensor([rows], device=target.u.device) for rows in split)
                (guess,) = self._tune(
                    kind, target, int(layer), rates[rate], train, test, [grid.epochs[epochs]]
                )
                guesses |= self.surrogate.tokens.unflat(guess[0].cpu(), target.fields)
        return found

    def _validate(
        self,
        kind: str,
        target: Target,
        splits: Sequence[Split],
        rates: Sequence[float],
        epochs: Sequence[int],
    ) -> np.ndarray:
        """Summed validation errors: (splits, layers, rates, epochs). Each subset of shots is trained once."""
        uses, layers = subsets(splits, score_tests=False), self._layers(kind)
        errors = np.zeros((len(splits), len(layers), len(rates), len(epochs)))
        with progress(len(layers) * len(rates) * len(uses), "Baseline") as meter:
            for layer, (r, rate), runs in product(range(len(layers)), enumerate(rates), alike(uses)):
                size = max(
                    1,
                    WEIGHTS_AT_ONCE
                    // (layers[layer].weight.numel() + 4 * len(runs[0][0]) * len(target.share)),
                )
                for part in (runs[start : start + size] for start in range(0, len(runs), size)):
                    train, held = (torch.tensor(rows, device=target.u.device) for rows in zip(*part))
                    weights, path = (
                        target.weights(held, train),
                        self._tune(kind, target, layer, rate, train, held, epochs),
                    )
                    scores = (
                        torch.stack([target.errors(guess, held, weights) for guess in path], 1).cpu().numpy()
                    )
                    for (subset, rows), score in zip(part, scores):
                        for _, split, scored in uses[subset]:
                            errors[split, layer, r] += score[:, np.searchsorted(rows, scored)].sum(-1)
                    meter.update(len(part))
        return errors

    def _layers(self, kind: str) -> list[nn.Linear]:
        return [*(part for part in self.trunk if isinstance(part, nn.Linear)), self.heads[kind]]

    def _tune(
        self,
        kind: str,
        target: Target,
        layer: int,
        rate: float,
        train: Tensor,
        held: Tensor,
        epochs: Sequence[int],
    ) -> Iterator[Tensor]:
        """Retrain one layer in R runs at once, and yield the guesses (R, held, P) after each of `epochs`."""
        layers, latent = self._layers(kind), self.latent(target.u)
        weight, bias = (
            w.expand(len(train), *w.shape).clone().requires_grad_() for w in layers[layer].parameters()
        )
        optimiser = torch.optim.Adam([weight, bias], rate, fused=True)

        def decode(x: Tensor) -> Tensor:
            for index, own in enumerate(layers):
                x = F.silu(x) if index else x
                x = Affine(weight, bias)(x) if index == layer else own(x)
            return x

        values, weights = target.values[train].nan_to_num(), target.weights(train, train)
        weights = 2 * weights / weights.sum((1, 2), keepdim=True).clamp(min=1e-30)
        for start, stop in pairwise([0, *epochs]):
            for _ in range(start, stop):
                optimiser.zero_grad()
                guess = decode(latent[train])
                guess.backward((guess.detach() - values).mul_(weights))
                optimiser.step()
            yield decode(latent[held]).detach()
