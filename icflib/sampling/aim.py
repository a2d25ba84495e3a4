"""Aiming a campaign at the predictions that matter.

An adapted model predicts a design from its base, evaluated not at the design's recorded inputs but where the
shots suggest that it really lies: shifted, and with values for any inputs that the shots lack. The base's
error there passes straight into the prediction. Its error where the shots lie is mistaken for a part of the
gap, and so passes into every prediction near them. Runs are chosen to reduce both.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.points import checked_points
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.base import Model
from icflib.model.space import Space

if TYPE_CHECKING:
    from icflib.sampling.campaign import Campaign

POINTS = 2048  # reference points for the designs; the shots get an eighth as many
SHOTS_WEIGHT = 2.0  # of all the shots together, over that of all the designs


@dataclass
class Aim:
    """`target` is an adapted model, or shots to adapt to; with None, the designs are the simulator's inputs.

    `designs` are points by name. With None they are the shots' own inputs.
    """

    target: Any
    designs: Any

    def check(self, space: Space) -> None:
        """Refuse a mistake now, and not after the starting runs."""
        target, inputs = self.target, list(space.bounds)
        if isinstance(target, Dataset):
            given, fits = list(target.inputs), set(target.inputs) <= set(inputs)
        elif isinstance(target, Model) and hasattr(target, "refit"):
            given = self.target.base.scaling.input_names
            fits = set(given) == set(inputs)
        elif target is None:
            given, fits = inputs, True
        else:
            raise InputError(
                "`aim` is a model from `adapt` with its default method, or a Dataset of shots; got a "
                f"{type(target).__name__}. To aim at the simulator's own outputs, give only `designs`."
            )
        if not fits:
            raise InputError(f"The campaign's inputs are {inputs}, but `aim` is for a simulator of {given}.")
        if isinstance(target, Model) and self.designs is not None:
            rows = len(target.scaled_inputs(self.designs))
        else:
            points = {} if self.designs is None else checked_points(self.designs, given, space.encodings)
            rows = min(map(len, points.values()), default=1)
        if not rows:
            raise InputError("`designs` holds no points.")

    def fields(self, scaling: Scaling) -> list[str]:
        """The campaign's fields that the predictions use."""
        wanted = self.target.outputs if isinstance(self.target, Model) else scaling.outputs
        if not (shared := [name for name in scaling.outputs if name in wanted]):
            raise InputError(f"The campaign's outputs are {scaling.outputs}, but `aim` predicts {wanted}.")
        return scaling.fields_of(shared)

    def reference(
        self, scaling: Scaling, emulator: Callable[[], Model], rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The scaled points at which the emulator's error matters, and how much at each."""
        from icflib.transfer.adaptation import adapt

        if self.target is None:
            u = _some(scaling.scale_inputs(scaling.input_matrix(self.designs)), POINTS, rng)
            return u, u.new_ones(len(u))
        shots = isinstance(self.target, Dataset)
        model: Any = (
            adapt(emulator(), self.target, validate=False) if shots else self.target.refit(emulator())
        )
        designs = model.shots if self.designs is None else self.designs
        points, weights = [], []
        for where, most, weight in ((designs, POINTS, 1.0), (model.shots, POINTS // 8, SHOTS_WEIGHT)):
            draws = model.base_points(_some(model.scaled_inputs(where), most, rng))
            points.append(_some(draws.flatten(0, 1), most, rng))
            weights.append(draws.new_full((len(points[-1]),), weight / len(points[-1])))
        return torch.cat(points), torch.cat(weights)


def read_designs(path: Path, inputs: list[str], campaign: Campaign, **options: Any) -> Dataset:
    """These inputs of every row of a file, in the campaign's units. The options are those of `read`."""
    from icflib.data.readers.read import read_rows

    categories = [name for name in inputs if name in campaign.space.encodings]
    units = {name: unit for name, unit in campaign.store.read().units.items() if unit}
    options["categories"] = categories
    rows = read_rows(path, inputs, target_units=units, every_row=True, **options)
    try:
        return Dataset({name: rows.values[name] for name in inputs}, units=rows.units, notes=rows.notes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _some(rows: Tensor, most: int, rng: np.random.Generator) -> Tensor:
    return rows[torch.from_numpy(rng.permutation(len(rows))[:most])].detach()
