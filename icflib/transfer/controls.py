"""What any adaptation has to beat. Each control maps a split to scaled guesses for its test shots."""

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.model.base import Model
from icflib.transfer.protocols import Split
from icflib.transfer.residual_process import ResidualProcess

PENALTIES = 10.0 ** np.arange(-6, 4)


def no_adaptation(surrogate: Model, shots: Dataset, split: Split) -> dict[str, Tensor]:
    """The surrogate as it is."""
    return surrogate.centre(surrogate.scaled_inputs(shots[list(split.test)]), list(surrogate.scaling.fields))


def constant_offset(surrogate: Model, shots: Dataset, split: Split) -> dict[str, Tensor]:
    """The surrogate, less its mean error on the training shots. For a logged output, a constant factor."""
    train = shots[list(split.train)]
    actual, guess = surrogate.scaling.scale_outputs(train), surrogate.predict(train).centre
    return {
        name: z + (actual[name] - guess[name]).nanmean(0).nan_to_num()
        for name, z in no_adaptation(surrogate, shots, split).items()
    }


def shots_alone(surrogate: Model, shots: Dataset, split: Split) -> dict[str, Tensor]:
    """Ridge regression on the training shots, linear in the inputs as scaled: log-linear where logged.

    Each output's penalty has the least leave-one-out error. Only the scaling comes from the simulations.
    An output that no training shot measured is put in the middle of its range.
    """
    u = surrogate.scaled_inputs(shots).cpu().numpy()
    train, test = u[list(split.train)], u[list(split.test)]
    scale = np.where(train.std(0) > 1e-9, train.std(0), np.inf)
    guesses = {}
    for name, values in surrogate.scaling.scale_outputs(shots[list(split.train)]).items():
        flat = values.double().reshape(len(values), -1)
        seen = (~flat.isnan()).any(1).numpy()
        y = torch.where(flat.isnan(), flat.nanmean(0).nan_to_num(0.5), flat).numpy()
        guess = ridge(train[seen] / scale, y[seen], test / scale) if seen.sum() > 1 else y[[0] * len(test)]
        guesses[name] = torch.from_numpy(guess).reshape(len(test), *values.shape[1:])
    return guesses


def ridge(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Predict at `new`, with a free intercept and the penalty of least leave-one-out error."""
    centre, mean = x.mean(0), y.mean(0)
    left, singular, right = np.linalg.svd(x - centre, full_matrices=False)
    projected = left.T @ (y - mean)

    def leave_one_out(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        leverage = left**2 @ kept + 1 / len(x)
        return np.mean(((y - mean - (left * kept) @ projected) / (1 - leverage)[:, None]) ** 2)

    penalty = min(PENALTIES, key=leave_one_out)
    return mean + ((new - centre) @ right.T * (singular / (singular**2 + penalty))) @ projected


def residual_process(base: Model, shots: Dataset) -> ResidualProcess:
    """The base, plus a plain Gaussian process through its residuals on these shots."""
    return ResidualProcess(base, shots)


def _on_residuals(surrogate: Model, shots: Dataset, split: Split) -> dict[str, Tensor]:
    return no_adaptation(residual_process(surrogate, shots[list(split.train)]), shots, split)


CONTROLS = {
    "no adaptation": no_adaptation,
    "constant offset": constant_offset,
    "shots alone": shots_alone,
    "residual GP": _on_residuals,
}
