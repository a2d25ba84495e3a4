"""Scores of any model on any data. All but `coverage` are taken after any logarithm."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.model.prediction import Prediction


def squared_errors(
    scaling: Scaling, predicted: Mapping[str, Tensor], actual: Mapping[str, Tensor]
) -> dict[str, np.ndarray]:
    """Each field's mean squared error in each row, from scaled values; NaN where it was not measured.

    The unit is the field's variance over the simulations. For an image it is the image's squared mean.
    """
    errors = {}
    for name, z in predicted.items():
        difference = (z.cpu().double() - actual[name]).square().reshape(len(z), -1)
        errors[name] = difference.nanmean(1).numpy() / scaling.fields[name].variance
    return errors


def mse(prediction: Prediction, data: Dataset) -> dict[str, float]:
    """Each field's mean squared error on `data`, in the units of `squared_errors`."""
    scaling = prediction.scaling
    errors = squared_errors(scaling, prediction.centre, scaling.scale_outputs(data))
    return {name: measured_mean(values) for name, values in errors.items()}


def r_squared(prediction: Prediction, data: Dataset) -> dict[str, float]:
    """The share of each field's variance over `data` that is explained; NaN if it does not vary."""
    actual = prediction.scaling.scale_outputs(data)
    scores = {}
    for name, z in prediction.centre.items():
        y = actual[name].double()
        variance = (y - y.nanmean(0)).square().nanmean()
        scores[name] = float(1 - (z - y).square().nanmean() / variance) if variance > 1e-24 else np.nan
    return scores


def coverage(prediction: Prediction, data: Dataset, level: float = 0.9) -> dict[str, float]:
    """The share of each output's measured values that lie in the interval of this level."""
    shares = {}
    for name in prediction.mean:
        if name in data.outputs:
            (low, high), y = prediction.interval(name, level), data.outputs[name]
            shares[name] = measured_mean(np.where(np.isnan(y), np.nan, (low <= y) & (y <= high)))
    return shares


def crps(prediction: Prediction, data: Dataset) -> dict[str, float]:
    """Each field's continuous ranked probability score, in the root of the unit of `squared_errors`.

    It is twice the quantiles' mean pinball loss. For a prediction with no spread, that is the absolute error.
    """
    from scipy.special import stdtrit

    actual, levels, scores = prediction.scaling.scale_outputs(data), (np.arange(40) + 0.5) / 40, {}
    for name, z in prediction.centre.items():
        spread = prediction.spread[name]
        error, std = (actual[name] - z).float(), spread.std(noise=True).float()
        misses = ((level, error - stdtrit(spread.dof, level) * std) for level in levels)
        losses = [float((level * miss - miss.clamp(max=0)).nanmean()) for level, miss in misses]
        scores[name] = 2 * float(np.mean(losses)) / prediction.scaling.fields[name].variance ** 0.5
    return scores


def measured_mean(values: np.ndarray | list[float]) -> float:
    """The mean of the values that are not NaN; NaN if there is none."""
    seen = np.asarray(values)[~np.isnan(values)]
    return float(seen.mean()) if seen.size else np.nan
