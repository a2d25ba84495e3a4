"""Sobol indices: the share of each output's variance that each input causes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.analysis.prior import InputPrior
from icflib.errors import InputError
from icflib.model.base import Model
from icflib.model.ranges import Signals

REPEATS = 4  # independent designs, whose scatter gives the standard error
COMPONENTS = 64  # principal components that stand for a longer signal or an image
MAX_POINTS = 2**16
SLOPES, STEP = 64, 0.25  # points at which slopes are taken, and the step there in standard deviations


@dataclass
class Sensitivity:
    """Indices as `{output: {input: share}}`. A signal or image has one, over its summed variance.

    A signal or a category among the inputs has one too. `times` splits a signal's total index along its axis.
    """

    first: dict[str, dict[str, float]]  # of the input acting alone
    total: dict[str, dict[str, float]]  # with all its interactions
    error: float  # the largest standard error among them
    times: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


def sobol(
    model: Model,
    outputs: Sequence[str] | None = None,
    bounds: Mapping[str, Any] | None = None,
    *,
    points: int = 2048,
    seed: int = 0,
) -> Sensitivity:
    """Indices of the model's mean, after any logarithm, for independent inputs spread over `bounds`.

    A signal is drawn from the simulated ones, and the inputs that an adapted model's shots lacked from
    `model.posterior`. It costs about `points` × (free inputs + 2) predictions.
    """
    if points not in [2**k for k in range(6, MAX_POINTS.bit_length())]:
        raise InputError(f"`points` must be a power of two from 64 to {MAX_POINTS:,}; got {points}.")
    prior = InputPrior(model, bounds, None, np.random.default_rng(seed))
    space, response = prior.space, _Response(prior, outputs)
    space.need_freedom()
    indices = np.array([_estimate(prior, response, points // REPEATS) for _ in range(REPEATS)])
    first, total = (
        {name: dict(zip(space.free, row)) for name, row in zip(response.fields, rows)}
        for rows in indices.mean(0).tolist()
    )
    times: dict[str, dict[str, np.ndarray]] = {}
    for signal in response.signals:
        for name, shares in _along_axis(prior, response, signal).items():
            times.setdefault(name, {})[signal] = shares * total[name][signal]
    return Sensitivity(first, total, float(indices.std(0, ddof=1).max() / REPEATS**0.5), times)


class _Response:
    """The model's scaled fields, each as `(components, N)`."""

    def __init__(self, prior: InputPrior, outputs: Sequence[str] | None) -> None:
        self.model, self.space, self.fields = prior.model, prior.space, prior.model._fields(outputs)
        self.signals = {
            n: own for n, own in self.space.ranges.items() if isinstance(own, Signals) and own.size
        }
        self.bases: dict[str, Tensor] = {}

    def columns(self, unit: np.ndarray) -> Tensor:
        """The input matrix. A signal is a whole simulated one, which its first coordinate picks."""
        x = self.model.scaling.encoded(self.space.at(unit))
        for name, own in self.signals.items():
            order, share = own.simulated[:, 0].argsort(), unit[:, self.space.coordinates[name].start]
            x[:, self.model.scaling.columns(name)] = torch.tensor(
                own.simulated[order[(share * len(order)).astype(int)]]
            )
        return x

    def __call__(self, x: Tensor) -> dict[str, np.ndarray]:
        found: dict[str, list[Tensor]] = {name: [] for name in self.fields}
        for u in self.model.scaling.scale_inputs(x).to(self.model.device).split(256):
            for name, z in self.model.centre(u, self.fields).items():
                z = z.reshape(len(z), -1).double()
                if z.shape[1] > COMPONENTS and name not in self.bases:
                    self.bases[name] = torch.linalg.svd(z - z.mean(0), full_matrices=False).Vh[:COMPONENTS].T
                found[name].append(z @ self.bases[name] if name in self.bases else z)
        return {name: torch.cat(parts).T.numpy() for name, parts in found.items()}


def _estimate(prior: InputPrior, response: _Response, n: int) -> np.ndarray:
    """First-order and total indices, `(2, fields, inputs)`, from one design of Saltelli's."""
    from scipy.stats import qmc, sobol_indices

    space = prior.space
    a, b = (prior.tied(half) for half in np.hsplit(qmc.Sobol(2 * len(space), rng=prior.rng).random(n), 2))
    designs, rows = [a, b], []
    for name in space.free:
        own, swapped = space.coordinates[name], a.copy()
        if (
            own.start in prior.joint
        ):  # the others follow it for the first index; it follows them for the total
            swapped[:, prior.joint], alone = b[:, prior.joint], np.equal(prior.joint, own.start)
            mixed = [prior.redrawn(swapped, ~alone), prior.redrawn(a, alone)]
        else:
            swapped[:, own] = b[:, own]
            mixed = [swapped]
        rows.append([len(designs) - 2, len(designs) + len(mixed) - 3])
        designs += mixed
    runs, (for_first, for_total) = [response(response.columns(unit)) for unit in designs], np.transpose(rows)
    indices = np.zeros((2, len(response.fields), len(rows)))
    for row, name in enumerate(response.fields):
        # A row of zeros is added because SciPy fails on one input with one output.
        f = np.pad([run[name] for run in runs], [(0, 0), (0, 1), (0, 0)])
        if (variance := f[:2].var(axis=(0, 2))).sum() > 1e-20:
            found = sobol_indices(func={"f_A": f[0], "f_B": f[1], "f_AB": f[2:]}, n=n)
            first, total = variance @ np.reshape(
                [found.first_order, found.total_order], (2, len(variance), -1)
            )
            indices[:, row] = np.array([first[for_first], total[for_total]]) / variance.sum()
    return indices


def _along_axis(prior: InputPrior, response: _Response, signal: str) -> dict[str, np.ndarray]:
    """For each field, the share of a signal's effect at each of its times.

    Times that vary together cannot be told apart. So the slopes are taken along the uncorrelated directions
    that lie nearest to the single times, as in Johnson's relative weights, and their mean squares are shared.
    """
    own, x = response.signals[signal], response.columns(prior.draw(SLOPES, prior.space))
    steps = x.new_zeros(len(own.encoding.basis), 1, x.shape[1])
    steps[:, 0, prior.model.scaling.columns(signal)] = torch.from_numpy(STEP * own.simulated.std(0)).diag()
    up, down = (response((x + side * steps).flatten(0, 1)) for side in (1, -1))
    shares = {}
    for name in response.fields:
        slopes = (up[name] - down[name]).reshape(-1, len(steps), SLOPES)
        squares = np.sum(
            np.einsum("ckn,cjn->kj", slopes, slopes) @ own.encoding.basis * own.encoding.basis, axis=0
        )
        shares[name] = squares / (squares.sum() or 1)
    return shares
