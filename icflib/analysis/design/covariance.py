"""What shots would teach a model, from the covariance of its own error between points and outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from icflib.model.base import Model
from icflib.model.random_functions import smooth_errors
from icflib.model.variance_reduction import Gains

DRAWS, FEW_DRAWS = 1024, 32  # of the error of scalars, and of a signal or image
TOGETHER = 12  # scalars whose errors are followed jointly
VALUES = 32  # of a signal or image, which stand for the rest
LEAST_NOISE = 0.01  # of the variance at a shot, since a covariance from draws is not exact


def gains(model: Model, fields: Sequence[str], points: Sequence[Tensor], seed: int) -> list[Gains]:
    """One part for each group of scalars, and for each signal or image.

    `points` are the scaled inputs of the candidates, of the reference points and of the shots that are done.
    Variances count in units of each field's variance over the simulations.
    """
    scalars = [name for name in fields if not model.scaling.fields[name].shape]
    groups = [scalars[start : start + TOGETHER] for start in range(0, len(scalars), TOGETHER)]
    groups += [[name] for name in fields if name not in scalars]
    u, sizes, parts = torch.cat(list(points)).to(model.device), [len(own) for own in points], []
    for group in groups:
        errors, noise = _errors(model, group, u, seed)
        noise = noise + LEAST_NOISE * errors.square().sum(0) + 1e-30
        candidates, reference, done = (part.flatten(1) for part in errors.split(sizes, 1))
        both = torch.cat([candidates, reference], 1)
        if done.numel():  # Bayesian linear regression on the draws
            seen = done / noise[-sizes[2] :].ravel().sqrt()
            factor = torch.linalg.cholesky(torch.eye(len(seen)) + seen @ seen.T)
            both = torch.linalg.solve_triangular(factor, both, upper=False)
        covariance = both[:, : candidates.shape[1]].T @ both
        parts.append(Gains(covariance, noise[: sizes[0]], torch.ones(reference.shape[1]).double()))
    return parts


@torch.no_grad()
def _errors(model: Model, group: Sequence[str], u: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Factors `(K, N, M)`, whose products summed over K are the covariance, and the noise `(N, M)`.

    A signal or image counts as one value, whose draws are those of some of its own values.
    """
    shape = model.scaling.fields[group[0]].shape
    count = FEW_DRAWS if shape else DRAWS
    some = torch.from_numpy(np.random.default_rng(seed).permutation(int(np.prod(shape)))[:VALUES])
    blocks, noises = [], []
    for block in u.split(128 if shape else len(u)):
        spread = model.spread_at(block, group)
        if any(own.model.any() for own in spread.values()):
            draws = model.error_draws(block, group, count, seed)
        else:  # an exact formula is equally open to correction everywhere
            even = {name: replace(own, model=1 + own.model) for name, own in spread.items()}
            draws = smooth_errors(model.coordinates(block).cpu(), even, group, count, seed)
        units = torch.tensor([model.scaling.fields[name].variance for name in group])
        values = torch.stack([draws[name].reshape(count, len(block), -1)[..., some] for name in group], -1)
        blocks.append(values.transpose(1, 2).flatten(0, 1).double() / (units * count * len(some)).sqrt())
        noise = [
            own.noise.square().reshape(len(own.noise), -1).mean(1) for own in map(spread.get, group) if own
        ]
        noises.append(torch.stack([own.expand(len(block)) for own in noise], -1) / units / len(some))
    return torch.cat(blocks, 1), torch.cat(noises).double()
