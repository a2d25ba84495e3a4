"""From a campaign's finished runs to what its emulator learns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.space import Space

LOG_DEPTH = 1e-12  # of the largest value: the floor of a logged output that reaches zero


def floored(data: Dataset, log_outputs: Sequence[str]) -> Dataset:
    """Lift a logged output that reaches zero, as an underflowing wing does, to a positive floor."""
    outputs = dict(data.outputs)
    for name in log_outputs:
        if name not in outputs:
            raise InputError(f"`log_outputs` names {name!r}, but the outputs are {list(outputs)}.")
        values, low, high = outputs[name], np.nanmin(outputs[name]), np.nanmax(outputs[name])
        if low < -LOG_DEPTH * max(high, 0):
            raise InputError(f"{name!r} reaches {low:g}, so take it out of `log_outputs`.")
        if low <= 0:
            least = values[values > 0].min() if high > 0 else np.finfo(float).tiny
            depth = LOG_DEPTH * high
            outputs[name] = values.clip(max(least, depth) if least < high else depth or least)
    return replace(data, outputs=outputs)


def campaign_scaling(space: Space, data: Dataset, log_outputs: Sequence[str]) -> Scaling:
    """A scaling whose inputs span the bounds, and in which only `log_outputs` are logged."""
    present = Space(space.bounds, space.log, whole=space.whole)  # without labels that were dropped
    return present.scaling(data, {name: name in log_outputs for name in data.outputs})


def unvaried(data: Dataset) -> list[str]:
    """The outputs that every run gave the same, but for rounding."""
    spreads = {name: np.nanmax(y, 0) - np.nanmin(y, 0) for name, y in data.outputs.items()}
    return [name for name, y in data.outputs.items() if not spreads[name].max() > 1e-12 * np.nanmax(abs(y))]
