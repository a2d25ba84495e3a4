"""Inputs of the simulations that the shots do not record, such as preheat."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset, numbers
from icflib.data.readers.source import key
from icflib.data.scaling import Field, Scaling
from icflib.errors import InputError

Beliefs = Mapping[str, Any]  # by input: a nominal value, (value, standard deviation), or a mapping of KEYS
KEYS = ["value", "std", "low", "high", "per_shot"]
UNIFORM_STD = 12**-0.5  # of values spread evenly between 0 and 1


@dataclass
class Unmeasured:
    """Each such input's nominal value, and how far off that may be, in physical units."""

    nominal: dict[str, float] = field(default_factory=dict)
    std: dict[str, float] = field(default_factory=dict)
    priors: dict[str, dict[str, Any]] = field(default_factory=dict)  # `low`, `high`, `per_shot` and any `std`

    @classmethod
    def of(cls, scaling: Scaling, shots: Dataset, beliefs: Beliefs | None = None) -> Unmeasured:
        """By default an input is in the middle of its simulated range, and could be anywhere in it."""
        absent, beliefs, found = (
            [name for name in scaling.input_names if name not in shots.inputs],
            beliefs or {},
            cls(),
        )
        if wrong := [name for name in beliefs if name not in absent]:
            raise InputError(
                f"`unmeasured` names {wrong[0]!r}, but the inputs that the shots lack are {absent}."
            )
        if absent and (strays := [name for name in shots.inputs if name not in scaling.input_names]):
            for name in absent:
                if name not in beliefs or key(name) in map(key, strays):
                    raise InputError(
                        f"The shots lack the input {name!r} and have {strays[0]!r}, which the simulations "
                        f"lack. Rename that, or leave it out if {name!r} was not measured."
                    )
        for name in absent:
            if name in scaling.encodings:
                raise InputError(
                    f"The shots lack {name!r}. Only a number can be inferred, so give its signal or label."
                )
            found.nominal[name], found.std[name], found.priors[name] = _prior(
                scaling.inputs[name], beliefs.get(name, {})
            )
        return found

    @property
    def beliefs(self) -> Beliefs:
        """What `of` takes to give these priors again."""
        return {
            name: {"value": value, **self.priors.get(name, {"std": self.std[name]})}
            for name, value in self.nominal.items()
        }

    def fill(self, shots: Dataset) -> Dataset:
        """The shots with these inputs at their nominal values."""
        columns = {name: np.full(len(shots), value) for name, value in self.nominal.items()}
        return replace(shots, inputs={**shots.inputs, **columns})

    def hide(self, scaling: Scaling) -> Scaling:
        """The scaling of a model that does not ask for these inputs."""
        return scaling.without(self.nominal)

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


def _prior(own: Field, given: Any) -> tuple[float, float, dict[str, Any]]:
    """The nominal value, its standard deviation, and the prior."""
    low, high = own.unscale(torch.tensor([0, 1]) * (not own.constant)).tolist()
    fault = InputError(
        f"`unmeasured` gives {own.name!r} as {given!r}. Give a value, [value, standard deviation], or any of "
        f"{KEYS} by name, in the units of the simulations, which cover {low:g} to {high:g}."
    )
    if not isinstance(given, Mapping):
        pair = numbers(own.name, given).reshape(-1)
        if len(pair) not in (1, 2):
            raise fault
        given = {"value": pair[0], "std": pair[1] if len(pair) > 1 else UNIFORM_STD * own.slope(pair[0])}
    stated = {name: numbers(own.name, given[name]) for name in given if name != "per_shot"}
    if (
        given.keys() - KEYS
        or given.get("per_shot", False) not in (True, False)
        or not all(x.shape == () and np.isfinite(x) for x in stated.values())
    ):
        raise fault
    places = {name: float(own.scale(torch.tensor(x))) for name, x in stated.items() if name != "std"}
    if not all(-0.5 <= place <= 1.5 for place in places.values()) or stated.get("std", 1) <= 0:
        raise fault
    prior: dict[str, Any] = {"per_shot": bool(given.get("per_shot", False))}
    prior["low"] = float(stated.get("low", min(low, stated.get("value", low))))
    prior["high"] = float(stated.get("high", max(high, stated.get("value", high))))
    ends = own.scale(torch.tensor([prior["low"], prior["high"]], dtype=torch.float64))
    value = float(stated.get("value", np.clip(float(own.unscale(ends.mean())), prior["low"], prior["high"])))
    if not prior["low"] <= value <= prior["high"]:
        raise fault
    if own.constant:  # the simulations say nothing of it
        prior["low"] = prior["high"] = value
    if "std" in stated:
        prior["std"] = float(stated["std"])
    return value, prior.get("std", UNIFORM_STD * float(ends.diff()) * own.slope(value)), prior
