"""The plain loop: one run at a time, the whole network forward, and `torch.optim.Adam`.

It defines what the sweep must return, and is the baseline for its speed. Nothing else uses it.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.transformer import Transformer
from icflib.transfer.finetune.corrections import corrections
from icflib.transfer.finetune.engine import HUBER_KNEE
from icflib.transfer.finetune.grid import Setting
from icflib.transfer.finetune.target import Target
from icflib.transfer.protocols import Split, folds

LOSS_FUNCTIONS = {"L2": F.mse_loss, "Huber": partial(F.huber_loss, delta=HUBER_KNEE), "L1": F.l1_loss}


def trajectory(
    network: Transformer, target: Target, setting: Setting, fold: Split, epochs: Sequence[int]
) -> tuple[np.ndarray, float]:
    """Fine-tune once on one fold, and score each correction after each of `epochs`.

    Returns the weighted squared errors (epochs, bias, spread) of the held-out shots, and their weight.
    """
    network = copy.deepcopy(network).requires_grad_(False)
    layer = network.layers[setting.layer - 1].requires_grad_(True)
    optimiser = torch.optim.Adam(layer.parameters(), lr=setting.rate)

    def predict(rows: Tensor) -> Tensor:
        numbers, *patches = network(target.u[rows])
        if target.span.start < network.tokens.numbers:
            return numbers[:, target.span, 0]
        return torch.cat(
            [p.flatten(1) for p, f in zip(patches, network.tokens.patches) if f in target.fields], 1
        )

    train, held = (torch.tensor(rows, device=target.u.device) for rows in fold)
    values, weights = target.values[train].nan_to_num(), target.weights(train, train)
    normalised, scored = weights / weights.sum().clamp(min=1e-30), target.weights(held, train)
    errors = []
    for epoch in range(1, epochs[-1] + 1):
        losses = LOSS_FUNCTIONS[setting.loss](predict(train), values, reduction="none")  # type: ignore[operator]
        optimiser.zero_grad()
        (losses * normalised).sum().backward()
        optimiser.step()
        if epoch in epochs:
            with torch.no_grad():
                guess, line = predict(held), corrections(predict(train), values, weights)
                for gain, offset in (line(*switches) for switches in product([False, True], repeat=2)):
                    errors.append(float(target.errors(gain * guess + offset, held, scored).sum()))
    return np.reshape(errors, (-1, 2, 2)), float(scored.sum())


def fold_error(surrogate: Surrogate, target: Target, setting: Setting, fold: Split) -> tuple[float, float]:
    """The same for one setting."""
    errors, weight = trajectory(surrogate.networks[setting.alpha], target, setting, fold, [setting.epochs])
    return errors[0, int(setting.bias), int(setting.spread)], weight


def in_float64(surrogate: Surrogate) -> Surrogate:
    """A copy in double precision, in which the sweep and the plain loop can be compared digit by digit."""
    return replace(surrogate, networks={a: copy.deepcopy(n).double() for a, n in surrogate.networks.items()})


def validation_error(surrogate: Surrogate, target: Target, setting: Setting, rows: Sequence[int]) -> float:
    """The cross-validated error of one setting on these training rows."""
    errors, weights = zip(*(fold_error(surrogate, target, setting, fold) for fold in folds(rows)))
    return sum(errors) / sum(weights)
