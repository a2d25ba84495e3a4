"""Notice a unit that nobody declared, such as cm against m, before it is learned as a bias."""

import numpy as np
import torch

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.base import Model

REFUSED, NAMED = 40, 5.5  # factors


def check_input_units(scaling: Scaling, shots: Dataset) -> list[str]:
    """An input is off if it lies well beyond the simulated range, and far from the middle of it."""
    notes = []
    for name in [name for name in shots.inputs if name in scaling.inputs]:
        own, sizes = scaling.inputs[name], np.abs(shots.inputs[name])
        low, middle, high = own.unscale(torch.tensor([0, 0.5, 1]) * (not own.constant)).tolist()
        least, most = (0 if low <= 0 <= high else min(abs(low), abs(high))), max(abs(low), abs(high))
        beyond = (sizes > 2 * most) | (sizes < least / 2) & (sizes > 0)
        if most > 0:
            notes += _judged(
                scaling, shots, name, np.where(beyond, sizes / max(abs(middle), most / 2 * (not least)), 1)
            )
    return notes


def check_output_units(base: Model, shots: Dataset) -> list[str]:
    """An output is compared with the simulation of the same shot. `shots` has all the base's inputs."""
    notes, names = [], [name for name in base.outputs if name in shots.outputs]
    simulated = base.scaling.physical(base.centre(base.scaled_inputs(shots), base.scaling.fields_of(names)))
    for name in names:
        own, measured = (
            base.scaling.fields[name],
            np.ma.masked_invalid(shots.outputs[name]).reshape(len(shots), -1),
        )
        expected = np.ma.masked_array(simulated[name].numpy().reshape(measured.shape), measured.mask)
        ours, theirs = (abs(x).mean(1).filled(np.nan) for x in (measured, expected))
        # A value that is small for this quantity, as near a cliff or a change of sign, says nothing of units.
        usual = 0 if own.log or name in base.scaling.splits else 0.1 * own.span * own.variance**0.5
        telling = (ours > 0) & (theirs > 0)
        factors = np.where(
            np.maximum(ours, theirs) > 10 * usual, ours / np.maximum(theirs, usual or 1e-300), 1
        )
        notes += _judged(base.scaling, shots, name, factors[telling])
    return notes


def _judged(scaling: Scaling, shots: Dataset, name: str, factors: np.ndarray) -> list[str]:
    """Stop, or return a note, if most shots are off by about one factor."""
    # `read` leaves notes, and lends the shots any unit that they lack. Declared ones are in `same_units`.
    declared = name in shots.units and name in scaling.units and not shots.notes
    if name in shots.same_units or declared or not len(factors):
        return []
    logs = np.log(factors)
    middle = np.median(logs)
    if abs(middle) < np.log(NAMED) or np.mean(abs(logs - middle) < np.log(5)) <= 0.5:
        return []
    fault = (
        f"In most shots, {name!r} is about {float(f'{np.exp(middle):.1g}'):g} times the simulations' value"
    )
    if abs(middle) > np.log(REFUSED):
        raise InputError(
            f"{fault}, so it seems to be in other units. Give its unit for both simulations and shots "
            "or, if the values are right, list it under `same_units`."
        )
    return [f"{fault}. Check its unit: the factor is being learned as a bias of the simulations."]
