"""The paper's method on all the shots, from a sweep that has already tested on each of them.

Validating on all the shots trains on each fold and scores the rest. A sweep whose splits are those folds has
done exactly that for its test errors, so their weighted mean is the validation error.
"""

from dataclasses import replace

import numpy as np
import torch

from icflib.data.dataset import Dataset
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.finetune.adapted import AdaptedModel
from icflib.transfer.finetune.finetuning import selected_models, validation_spread
from icflib.transfer.finetune.sweep import Sweep
from icflib.transfer.finetune.target import targets
from icflib.transfer.protocols import Split, folds
from icflib.transfer.unmeasured import Unmeasured


def pooled_sweep(surrogate: Surrogate, shots: Dataset, sweep: Sweep) -> Sweep | None:
    """The sweep of one split that trains on every shot. None unless `sweep` tested on that split's folds."""
    if sweep.splits != folds(range(len(shots))):
        return None
    validation = {}
    for kind, target in targets(surrogate, shots).items():
        rows = [[torch.tensor(part, device=target.u.device) for part in split] for split in sweep.splits]
        weights = np.array([float(target.weights(test, train).sum()) for train, test in rows])
        if (~target.values.isnan()).any(1).sum() < 2 or np.isnan(
            errors := sweep.test[kind][weights > 0]
        ).any():
            return None
        validation[kind] = np.average(errors, 0, weights[weights > 0])[None]
    return Sweep(sweep.grid, [Split.of(range(len(shots)), ())], validation, {})


def from_pooled(surrogate: Surrogate, shots: Dataset, pooled: Sweep, absent: Unmeasured) -> AdaptedModel:
    """What `adapt(..., "graph")` returns."""
    (tuned,) = selected_models(surrogate, shots, pooled, "graph")
    return replace(tuned, spread=validation_spread(tuned, shots), unmeasured=absent)
