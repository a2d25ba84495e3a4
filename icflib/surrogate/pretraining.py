"""`pretrain`: from simulations to a surrogate, with defaults that suit the data and the device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from icflib.data import files
from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.runtime import announce, choose_device
from icflib.surrogate import masks
from icflib.surrogate.examples import Examples, Streamed, streams
from icflib.surrogate.optimiser import OPTIMISERS
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.training import Run, Trainer, train
from icflib.surrogate.transformer import SIZES, Size, Transformer, build

MIN_SIMULATIONS = 20
MIN_STEPS_TO_ESTIMATE = 200
PAPER_RATE, MUON_RATE = 1e-3, 4e-3
MUON_EPOCHS = 30
PILOT_SHARE = 0.05  # the length of the trial run for each γ, as a share of a full run


@dataclass(frozen=True)
class Recipe:
    """The choices that `pretrain` makes when the caller leaves them open."""

    size: Size
    steps: int
    batch_size: int
    held_out: int
    rate: float
    optimiser: str

    @classmethod
    def choose(
        cls,
        count: int,
        device: torch.device,
        size: str | Size = "auto",
        epochs: float | None = None,
        batch_size: int | None = None,
        held_out: int | None = None,
        rate: float | None = None,
        optimiser: str = "auto",
    ) -> Recipe:
        """Choose for `count` simulations. Only many of them, on a GPU, get more than the quick network."""
        if count < MIN_SIMULATIONS:
            raise InputError(f"Pretraining needs at least {MIN_SIMULATIONS} simulations; there are {count}.")
        if size == "auto":
            size = "small" if device.type == "cuda" and count >= 50_000 else "quick"
        if not isinstance(size, Size) and size not in SIZES:
            raise InputError(f"Unknown size {size!r}; use auto or one of {list(SIZES)}.")
        size = size if isinstance(size, Size) else SIZES[size]
        held_out = min(2000, max(4, count // 10)) if held_out is None else held_out
        if not 4 <= held_out <= count // 2:
            raise InputError(f"Hold out between 4 and half of the {count} simulations, not {held_out}.")
        count -= held_out
        roomy = size.encoder_width > SIZES["quick"].encoder_width
        batch_size = (256 if roomy and count >= 10_000 else 64) if batch_size is None else batch_size
        if batch_size < 1 or (epochs is not None and not 0 < epochs < np.inf):
            raise InputError(f"Epochs and batch size must be positive; got {epochs} and {batch_size}.")
        per_epoch = max(1, count // batch_size)
        usual = np.clip(100 * per_epoch, 2000, 40_000 if roomy else 6000)
        steps = int(usual if epochs is None else np.ceil(epochs * per_epoch))
        # A narrow network that sees each simulation only a few times gains from Muon. Where it sees them
        # often, Muon fits them too closely, and the paper's Adam does better on new ones.
        if optimiser == "auto":
            optimiser = "muon" if not roomy and steps <= MUON_EPOCHS * per_epoch else "adam"
        rate = (MUON_RATE if optimiser == "muon" else PAPER_RATE) if rate is None else rate
        if optimiser not in OPTIMISERS:
            raise InputError(f"Unknown optimiser {optimiser!r}; use auto or one of {list(OPTIMISERS)}.")
        return cls(size, steps, batch_size, held_out, rate, optimiser)


def pretrain(
    sims: Dataset,
    *,
    seed: int = 0,
    size: str | Size = "auto",
    epochs: float | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    optimiser: str = "auto",
    alphas: Sequence[float] = (0.02, 1.0),
    gammas: Sequence[float] = (0.1, 1.0, 10.0),
    mask: str | masks.Mask = "random",
    held_out: int | None = None,
    log: Mapping[str, bool] | None = None,
    device: str = "auto",
    checkpoints: str | Path | None = None,
) -> Surrogate:
    """Train one masked transformer for each of `alphas`.

    `held_out` simulations are never trained on. Half of them choose γ among `gammas`, the checkpoint
    and the α that predicts; the other half, `record["test_rows"]`, give the spread and fair scores.
    Given a `checkpoints` folder, an interrupted call resumes to the same result.
    """
    where = choose_device(device)
    recipe = Recipe.choose(len(sims), where, size, epochs, batch_size, held_out, rate, optimiser)
    if not (
        alphas and gammas and all(0 < a <= 1 for a in alphas) and min(recipe.rate, *gammas) > 0 and seed >= 0
    ):
        raise InputError("Each α lies in (0, 1]; the rate and each γ are positive; the seed is not negative.")
    scaling = Scaling.fit(sims, log)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(sims)))
    test, judge, rest = order.tensor_split([recipe.held_out // 2, recipe.held_out])
    kind = Streamed if streams(sims, where) else Examples
    examples = kind(sims, scaling, rest, judge, masks.resolve(mask), where)
    tokens, source = examples.tokens, files.digest([sims.inputs, sims.outputs])
    probe = masks.draw(examples.mask, tokens, examples.judging_present, torch.Generator().manual_seed(0))
    job = [source, scaling.state(), vars(recipe.size), judge, probe, where.type, kind.__name__]

    def fit(name: str, run: Run) -> tuple[Transformer, dict[str, list[float]]]:
        network = build(tokens, recipe.size, seed).to(where)
        checkpoint = Checkpoint(checkpoints, f"pretraining-{name}", [job, vars(run)])
        return network, train(network, examples, run, checkpoint)

    gamma, alphas = 1.0 if len(gammas) > 1 else gammas[0], sorted(set(map(float, alphas)))
    run = Run(1.0, gamma, recipe.steps, recipe.batch_size, recipe.rate, seed, recipe.optimiser)
    short = replace(run, steps=max(1, round(run.steps * PILOT_SHARE)))
    trials = gammas if len(gammas) > 1 and tokens.scalars and tokens.patches else ()
    if run.steps >= MIN_STEPS_TO_ESTIMATE:
        runs = [*[short] * len(trials), *(replace(run, alpha=a) for a in alphas)]
        scratch = build(tokens, recipe.size, seed).to(where)
        announce(
            "Pretraining from the start", sum(Trainer(scratch, examples, r).estimate() for r in runs), where
        )
        del scratch
    pilots = {g: min(fit(f"gamma-{g:g}", replace(short, gamma=g))[1]["held_out"]) for g in trials}
    run = replace(run, gamma=min(pilots, key=pilots.__getitem__, default=run.gamma))
    fits = {a: fit(f"alpha-{a:g}", replace(run, alpha=a)) for a in alphas}

    record = {
        **{name: value for name, value in vars(run).items() if name != "alpha"},
        "gamma_trials": [[gamma, score] for gamma, score in pilots.items()],
        "curves": {f"{alpha:g}": curves for alpha, (_, curves) in fits.items()},
        "simulations": source,
        "training_count": len(rest),
        "test_rows": test.numpy(),
    }
    best = min(fits, key=lambda alpha: min(fits[alpha][1]["held_out"]))
    surrogate = Surrogate(scaling, recipe.size, {a: fit[0] for a, fit in fits.items()}, best, record=record)
    surrogate.spread = surrogate.held_out_spread(sims[test.numpy()])
    return surrogate
