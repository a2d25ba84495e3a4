"""`emulate`: a fast and accurate model of a table of simulations."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.emulator.emulator import Emulator
from icflib.emulator.targets import PrincipalComponents, Targets, TrainingSet
from icflib.runtime import choose_device


def emulate(
    sims: Dataset,
    *,
    seed: int = 0,
    log: Mapping[str, bool] | None = None,
    device: str | torch.device = "auto",
    effort: float = 1.0,
) -> Emulator:
    """Fit an emulator. `log` overrides which quantities are logged, and `effort` scales the training."""
    scaling, rng, where = Scaling.fit(sims, log), np.random.default_rng(seed), choose_device(device)
    sims = sims[rng.permutation(len(sims))[:1000]]
    values = {
        k: y.to(where, torch.float64).reshape(len(y), -1) for k, y in scaling.scale_outputs(sims).items()
    }
    values = {k: torch.where(y.isnan(), y.nanmean(0).nan_to_num(), y) for k, y in values.items()}
    coded = {
        k: PrincipalComponents.fit(scaling.fields[k], y, k not in scaling.splits) for k, y in values.items()
    }
    u = scaling.scale_inputs(scaling.input_matrix(sims)).to(where)
    targets = Targets({name: code for name, (code, _) in coded.items()})
    training = TrainingSet(scaling, targets, u, torch.cat([c for _, c in coded.values()], dim=1), values)
    return Emulator.fit(training, u, rng, 0.3 * effort)
