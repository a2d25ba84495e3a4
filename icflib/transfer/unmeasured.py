"""Inputs of the simulations that the shots do not record, such as preheat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset, numbers
from icflib.data.readers.source import key
from icflib.data.scaling import Scaling
from icflib.errors import InputError

Beliefs = Mapping[str, float | Sequence[float]]  # by input: a nominal value, or (value, standard deviation)
UNIFORM_STD = 12**-0.5  # of values spread evenly between 0 and 1


@dataclass
class Unmeasured:
    """Each such input's nominal value, and how far off that may be, in physical units."""

    nominal: dict[str, float] = field(default_factory=dict)
    std: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, scaling: Scaling, shots: Dataset, beliefs: Beliefs | None = None) -> Unmeasured:
        """By default an input is in the middle of its simulated range, and could be anywhere in it."""
        absent, beliefs, found = (
            [name for name in scaling.inputs if name not in shots.inputs],
            beliefs or {},
            cls(),
        )
        if wrong := [name for name in beliefs if name not in absent]:
            raise InputError(
                f"`unmeasured` names {wrong[0]!r}, but the inputs that the shots lack are {absent}."
            )
        if absent and (strays := [name for name in shots.inputs if name not in scaling.inputs]):
            for name in absent:
                if name not in beliefs or key(name) in map(key, strays):
                    raise InputError(
                        f"The shots lack the input {name!r} and have {strays[0]!r}, which the simulations "
                        f"lack. Rename that, or leave it out if {name!r} was not measured."
                    )
        for name in absent:
            own = scaling.inputs[name]
            middle = float(own.unscale(torch.tensor(0.0 if own.constant else 0.5)))
            belief = numbers(name, beliefs.get(name, middle)).reshape(-1)
            sound = len(belief) in (1, 2) and np.isfinite(belief).all() and (belief[1:] > 0).all()
            if not sound or not -0.5 <= own.scale(torch.tensor(belief[0])) <= 1.5:
                raise InputError(
                    f"`unmeasured` gives {name!r} as {beliefs[name]!r}. Give a value, or [value, standard "
                    f"deviation], in the units of the simulations, whose middle is {middle:g}."
                )
            found.nominal[name] = value = float(belief[0])
            found.std[name] = float(belief[1] if len(belief) > 1 else UNIFORM_STD * own.slope(value))
        return found

    @property
    def beliefs(self) -> Beliefs:
        return {name: (value, self.std[name]) for name, value in self.nominal.items()}

    def fill(self, shots: Dataset) -> Dataset:
        """The shots with these inputs at their nominal values."""
        columns = {name: np.full(len(shots), value) for name, value in self.nominal.items()}
        return replace(shots, inputs={**shots.inputs, **columns})

    def hide(self, scaling: Scaling) -> Scaling:
        """The scaling of a model that does not ask for these inputs."""
        return replace(scaling, inputs={k: f for k, f in scaling.inputs.items() if k not in self.nominal})

    def pad(self, u: Tensor, scaling: Scaling) -> Tensor:
        """From the scaled inputs of such a model to all those of `scaling`."""
        if not self.nominal:
            return u
        given = iter(u.unbind(1))
        columns = [
            f.scale(u.new_full(u.shape[:1], self.nominal[k])) * (not f.constant)
            if k in self.nominal
            else next(given)
            for k, f in scaling.inputs.items()
        ]
        return torch.stack(columns, dim=1)
