"""`pretrain`: from simulations to a surrogate, with defaults that suit the data and the device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.data.placeholders import without_placeholders
from icflib.data.provenance import simulations_digest
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.runtime import announce, choose_device, one_thread, side_by_side
from icflib.runtime.threads import limited, workers_for
from icflib.surrogate import masks
from icflib.surrogate.examples import Examples, Streamed, streams
from icflib.surrogate.recipe import Recipe
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.training import EVALUATIONS, Run, Trainer, train
from icflib.surrogate.transformer import Size, Transformer, build

MIN_STEPS_TO_ESTIMATE = 200
TRIAL_SHARE = 0.05  # the length of the trial run for each γ, as a share of a full run
TRIAL_EVALUATIONS = 4  # each costs as much as several of a trial's steps


@one_thread()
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
    network: type[Transformer] = Transformer,
    held_out: int | None = None,
    log: Mapping[str, bool] | None = None,
    device: str = "auto",
    checkpoints: str | Path | None = None,
) -> Surrogate:
    """Train one masked transformer for each of `alphas`. `network` may be a subclass of your own.

    `held_out` simulations are never trained on. Half of them choose γ among `gammas`, the checkpoint
    and the α that predicts; the other half, `record["test_rows"]`, give the spread and fair scores.
    Given a `checkpoints` folder, an interrupted call resumes to the same result.
    """
    if not isinstance(sims, Dataset):
        raise InputError(
            f"The simulations must be a Dataset, from `read` or `Dataset`, not {type(sims).__name__}."
        )
    if not (isinstance(network, type) and issubclass(network, Transformer)):
        raise InputError(f"`network` must be a subclass of Transformer, not {network!r}.")
    where, sims = choose_device(device), without_placeholders(sims)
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
    tokens, source = examples.tokens, simulations_digest(sims)
    fresh = partial(build, tokens, recipe.size, seed, network)
    job = [source, vars(recipe.size), judge, *_identity(examples, fresh())]

    def fit(
        runs: Mapping[str, Run], evaluations: int = EVALUATIONS
    ) -> list[tuple[Transformer, dict[str, list[float]]]]:
        """Networks are built here, since that draws from torch's one generator, and trained side by side."""

        def work(name: str) -> tuple[Transformer, dict[str, list[float]]]:
            own, checkpoint = built[name].to(where), Checkpoint(checkpoints, name, [job, vars(runs[name])])
            return own, train(own, examples, runs[name], checkpoint, evaluations)

        built = {name: fresh() for name in runs}
        return side_by_side(work, runs, where, large=recipe.size.large)

    gamma, alphas = 1.0 if len(gammas) > 1 else gammas[0], sorted(set(map(float, alphas)))
    run = Run(1.0, gamma, recipe.steps, recipe.batch_size, recipe.rate, seed, recipe.optimiser)
    short = replace(run, steps=max(1, round(run.steps * TRIAL_SHARE)))
    tried = sorted(set(gammas)) if len(gammas) > 1 and tokens.scalars and tokens.patches else []
    trials = {f"pretraining-gamma-{g}": replace(short, gamma=g) for g in tried}
    runs = [replace(run, alpha=a) for a in alphas]
    if run.steps >= MIN_STEPS_TO_ESTIMATE:
        seconds = sum(
            _estimate(fresh().to(where), examples, own, recipe.size) for own in ([*trials.values()], runs)
        )
        announce("Pretraining from the start", seconds, where)
    scores = {g: min(curves["held_out"]) for g, (_, curves) in zip(tried, fit(trials, TRIAL_EVALUATIONS))}
    run = replace(run, gamma=min(scores, key=scores.__getitem__, default=run.gamma))
    fits = dict(zip(alphas, fit({f"pretraining-alpha-{r.alpha}": replace(r, gamma=run.gamma) for r in runs})))

    record = {
        **{name: value for name, value in vars(run).items() if name != "alpha"},
        "gamma_trials": [[gamma, score] for gamma, score in scores.items()],
        "curves": {f"{alpha:g}": curves for alpha, (_, curves) in fits.items()},
        "simulations": source,
        "training_count": len(rest),
        "test_rows": test.numpy(),
    }
    best = min(fits, key=lambda alpha: min(fits[alpha][1]["held_out"]))
    networks = {alpha: own for alpha, (own, _) in fits.items()}
    spreads = {
        a: Surrogate(scaling, recipe.size, networks, a).held_out_spread(sims[test.numpy()]) for a in alphas
    }
    return Surrogate(scaling, recipe.size, networks, best, spreads.pop(best), record, spreads)


@torch.no_grad()
def _identity(examples: Examples, network: Transformer) -> list[Any]:
    """What else decides a result. Functions and classes are known by what they return."""
    scaling = examples.scaling
    logs = [field.log for field in (*scaling.inputs.values(), *scaling.fields.values())]
    shown = masks.draw(
        examples.mask, examples.tokens, examples.judging_present, torch.Generator().manual_seed(0)
    )
    own = network.eval()(torch.ones(1, examples.tokens.columns)) if network.stored_name() else None
    return [logs, shown, own, examples.device.type, type(examples).__name__]


def _estimate(network: Transformer, examples: Examples, runs: Sequence[Run], size: Size) -> float:
    """The seconds of runs side by side, from a few steps of each, which spoil `network`."""
    workers, threads = workers_for(examples.device, len(runs), size.large)
    with limited(threads):
        each = [Trainer(network, examples, run).estimate() for run in runs]
    return max(each, default=0) * ceil(len(runs) / workers) if workers > 1 else sum(each)
