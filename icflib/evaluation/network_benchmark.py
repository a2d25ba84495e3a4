"""Time pretraining and prediction against the stock network, and reading from disk against memory."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import h5py
import numpy as np
import torch

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.evaluation import stock_transformer as reference
from icflib.physics import implosion
from icflib.runtime import choose_device, seconds_for
from icflib.surrogate import masks
from icflib.surrogate.examples import Examples, Streamed
from icflib.surrogate.pretraining import pretrain
from icflib.surrogate.recipe import RATES
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.training import Run, Trainer, unexplained
from icflib.surrogate.transformer import SIZES, Size, build

PIECE = 10_000
ADAM_RATES = (1e-3, 3e-3, 1e-2, 3e-2)
SHARES = (0.2, 0.3, 0.37, 0.45, 0.55, 0.7, 1.0, 1.5)  # of the stock network's steps, which ours tries


def waves(count: int, inputs: int, shapes: Mapping[str, tuple[int, ...]], shift: float = 0.0) -> Dataset:
    """Smooth synthetic outputs of any shapes. A `shift` moves the inputs, and so makes shots."""
    x, rng, outputs = np.random.default_rng(count).random((count, inputs)), np.random.default_rng(0), {}
    for name, shape in shapes.items():
        phase, size = ((x + shift) @ rng.normal(size=(inputs, 2)) * 2 / inputs**0.5).T[..., None]
        values = 3 + np.cos(size) * np.sin(phase + np.linspace(0, 9, prod(shape)))
        outputs[name] = values.reshape(count, *shape).astype("f4")
    return Dataset({f"x{i}": column for i, column in enumerate(x.T)}, outputs, synthetic=True)


def untrained(sims: Dataset, size: str | Size = "quick", device: str = "auto") -> Surrogate:
    """A surrogate after one step, for timings that do not depend on the weights."""
    return pretrain(sims[:40], size=size, epochs=1, batch_size=32, gammas=[1], device=device)


def pretrain_vs_plain(sims: Dataset, alpha: float, steps: int, device: str = "auto") -> dict[str, float]:
    """The stock network takes `steps` at each of Adam's rates, and its best run counts. Ours, at its default
    rate, takes ever longer runs from the same weights until one has as low a held-out error; that run is
    the one timed. The ratio is NaN if none has.
    """
    where, rows = choose_device(device), torch.arange(len(sims))
    judge, rest = rows.tensor_split([min(1000, len(sims) // 10)])
    examples = Examples(sims, Scaling.fit(sims), rest, judge, masks.random, where)
    run = Run(alpha, 10.0, steps, 64, RATES["soap"], 0, "soap")
    fresh = partial(build, examples.tokens, SIZES["quick"], 0)
    errors, times = {}, []
    for rate in ADAM_RATES:
        plain = reference.stock(fresh()).to(where)
        times.append(
            seconds_for(partial(reference.train, plain, examples, replace(run, rate=rate)), where, 1)
        )
        errors[rate] = float(unexplained(plain, examples).nan_to_num(np.inf))
    best = min(errors, key=errors.__getitem__)
    goal, plain_seconds = errors[best], min(times)
    for share in SHARES:
        network, own = fresh().to(where), max(1, round(share * steps))
        trainer = Trainer(network, examples, replace(run, steps=own))
        seconds = seconds_for(partial(list, trainer.steps(0, own)), where, 1)
        if (error := float(unexplained(network, examples))) <= goal:
            break
    return {
        **{"plain steps": steps, "plain rate": best, "plain error": goal, "plain seconds": plain_seconds},
        **{"steps": own, "error": error, "seconds": seconds},
        "ratio": plain_seconds / seconds if error <= goal else np.nan,
    }


def training_step_vs_plain(sims: Dataset, size: str, steps: int, device: str = "auto") -> dict[str, float]:
    """Milliseconds a step of the masked network, with Adam and batches of 256 on both sides."""
    where, rows = choose_device(device), torch.arange(len(sims))
    examples = Examples(sims, Scaling.fit(sims), rows, rows[:4], masks.random, where)
    network = build(examples.tokens, SIZES[size], 0).to(where)
    run = Run(0.02, 1.0, steps, 256, RATES["adam"], 0)
    plain = seconds_for(partial(reference.train, reference.stock(network), examples, run), where, 2)
    trainer = Trainer(network, examples, run)
    ours = seconds_for(lambda: list(trainer.steps(0, steps)), where, 2)
    return {"plain ms": 1e3 * plain / steps, "ms": 1e3 * ours / steps, "ratio": plain / ours}


@torch.no_grad()
def predict_vs_plain(surrogate: Surrogate, sims: Dataset, count: int) -> dict[str, float]:
    """`predict` of the scalars, checks and all, against the bare stock network at its best batch."""
    points = {name: np.resize(values, count) for name, values in sims.inputs.items()}
    u, names = (
        surrogate.scaled_inputs(points),
        [n for n in surrogate.tokens.scalars if n in surrogate.outputs],
    )
    network, span = reference.stock(surrogate.networks[surrogate.alpha]).eval(), surrogate.tokens.span(names)

    def plain(batch: int, rows: int = count) -> float:
        return seconds_for(
            lambda: [network(part, span)[0].cpu() for part in u[:rows].split(batch)], u.device, 1
        )

    batches = (1024, 4096, 16384) if u.is_cuda else (64, 256, 1024, 4096)
    best = min(batches, key=lambda batch: min(plain(batch, batches[-1]) for _ in range(2)))
    seconds = seconds_for(lambda: surrogate.predict(points, names).mean, u.device, 2)
    plain_seconds = min(plain(best) for _ in range(2))
    return {
        "plain seconds": plain_seconds,
        "seconds": seconds,
        "ratio": plain_seconds / seconds,
    }


def write_simulations(path: Path, count: int) -> None:
    """Write built-in simulations a piece at a time, as a plain HDF5 file."""
    with h5py.File(path, "x") as file:
        for start in range(0, count, PIECE):
            sims = implosion.simulations(min(PIECE, count - start), seed=start)
            for name, values in (sims.inputs | sims.outputs).items():
                stored = file.require_dataset(name, (count, *values.shape[1:]), values.dtype)
                stored[start : start + PIECE] = values


def streamed_vs_memory(sims: Dataset, path: Path, steps: int, device: str = "auto") -> dict[str, float]:
    """Steps a second of the quick network, on `sims` as read from `path` and on some of them in memory.

    The steps have α = 1, whose cheapness leaves reading the largest share. The file starts uncached.
    """
    where, scaling, streams = choose_device(device), Scaling.fit(sims), {}
    for name, kind, data in (("memory", Examples, sims[:PIECE]), ("streamed", Streamed, sims)):
        examples = kind(data, scaling, torch.arange(len(data)), torch.arange(4), masks.random, where)
        network = build(examples.tokens, SIZES["quick"], 0).to(where)
        streams[name] = Trainer(network, examples, Run(1.0, 1.0, steps, 64, 1e-3, 0, "soap")).steps(0, steps)
    if hasattr(os, "posix_fadvise"):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    turns = [[seconds_for(own.__next__, where, 1) for own in streams.values()] for _ in range(steps)]
    memory, streamed = 1 / np.mean(turns, axis=0)
    return {"memory": memory, "streamed": streamed, "ratio": streamed / memory}
