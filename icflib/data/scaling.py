"""From physical units to the 0-1 values that models learn, and back. Fitted on simulations only."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset, numbers
from icflib.data.stored import Stored
from icflib.errors import InputError


def spans_decades(values: np.ndarray) -> bool:
    """True if the values are positive, cover a factor of ten, and are less skewed in the logarithm.

    The last test keeps a quantity that is spread evenly from near zero on its linear scale.
    """
    if not 0 < 10 * float(np.nanmin(values)) <= np.nanmax(values):
        return False
    sample = values[:: 1 + values.size // 2**20].astype(float)
    sample = sample[np.isfinite(sample)]

    def skew(x: np.ndarray) -> float:
        return abs(np.mean(((x - x.mean()) / (x.std() or 1)) ** 3))

    return bool(skew(np.log(sample)) < skew(sample / np.nanmax(values)))


@dataclass(frozen=True)
class Field:
    """One learned quantity: scaled = (value, or its logarithm, - low) / span."""

    name: str
    shape: tuple[int, ...]
    log: bool
    low: float
    span: float
    constant: bool
    variance: float  # of the scaled values over the simulations; squared errors are reported in this unit

    @classmethod
    def fit(cls, name: str, values: np.ndarray, log: bool | None = None) -> Field:
        """Fit to the simulations' values. `log=None` decides from the values."""
        if np.isnan(values).all():
            raise InputError(f"{name!r} has no value in any simulation; leave it out.")
        log = spans_decades(values) if log is None else log
        if log and np.nanmin(values) <= 0:
            raise InputError(f"{name!r} cannot be logged: a simulation has the value {np.nanmin(values):g}.")
        values = np.log(values) if log else values
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if high - low <= 4 * np.finfo(values.dtype).eps * abs(high):
            return cls(name, values.shape[1:], log, low, 1.0 if log else abs(low) or 1.0, True, 1.0)
        sample = (values[:: 1 + values.size // 2**23] - low) / (high - low)
        variance = float(
            np.ma.masked_invalid(sample).var(axis=0).filled(0).mean()
            if sample.ndim > 1
            else np.nanvar(sample)
        )
        return cls(name, values.shape[1:], log, low, high - low, False, variance if variance > 1e-14 else 1.0)

    @property
    def kind(self) -> str:
        """`scalars`, `signals` or `images`."""
        return ("scalars", "signals", "images", "images")[len(self.shape)]

    def scale(self, values: Tensor) -> Tensor:
        return ((values.log() if self.log else values) - self.low) / self.span

    def unscale(self, scaled: Tensor) -> Tensor:
        values = scaled.double() * self.span + self.low
        return values.exp() if self.log else values

    def slope(self, values: Any) -> Any:
        """d(physical) / d(scaled) at these physical values."""
        return self.span * values if self.log else self.span


def image_means(images: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Each image's mean. Where pixels are missing, the `typical` shape says how much they would hold."""
    flat, typical = images.reshape(len(images), typical.size), typical.ravel()
    means = flat.mean(axis=1, dtype=float)
    for row in np.flatnonzero(np.isnan(means)):
        seen = ~np.isnan(flat[row])
        share = typical[seen].sum()
        means[row] = flat[row, seen].sum(dtype=float) / share if share > 0 else np.nan
    return means


def _each(values: Any, like: Any) -> Any:
    """Shape one value a row so that it broadcasts over `like`."""
    return values[(..., *[None] * (like.ndim - values.ndim))]


@dataclass
class ImageSplit:
    """How an image is learned: as its shape (divided by its mean) and its mean."""

    typical: np.ndarray  # the simulations' average shape
    mean: str | float  # the name of the field that holds the mean, or the mean if it never varies


@dataclass
class Scaling:
    """The fields of a study. `fields` has one for each output, and one more for an image's mean."""

    inputs: dict[str, Field]
    fields: dict[str, Field]
    splits: dict[str, ImageSplit]
    units: dict[str, str]
    axes: dict[str, Any]

    @classmethod
    def fit(cls, sims: Dataset, log: Mapping[str, bool] | None = None) -> Scaling:
        """Fit to simulations. `log` overrides, by name, which quantities are logged."""
        log = dict(log or {})
        if unknown := sorted(log.keys() - sims.inputs.keys() - sims.outputs.keys()):
            raise InputError(f"`log` names {unknown[0]!r}, which is neither an input nor an output.")
        if not sims.outputs or len(sims) == 0:
            raise InputError("The simulations have no outputs to learn.")
        inputs = {name: Field.fit(name, values, log.get(name)) for name, values in sims.inputs.items()}
        scaling = cls(inputs, {}, {}, dict(sims.units), dict(sims.axes))
        for name, values in sims.outputs.items():
            values = values.representative() if isinstance(values, Stored) else values
            if values.ndim < 3:
                scaling.fields[name] = Field.fit(name, values, log.get(name))
            else:
                scaling._fit_image(name, values, sims, log.get(name, False))
        return scaling

    def _fit_image(self, name: str, images: np.ndarray, sims: Dataset, log: bool) -> None:
        sample = np.ma.masked_invalid(images[:: 1 + images.size // 2**23])
        typical = sample.mean(axis=0, dtype=float).filled(0)
        signed = typical.mean() <= 0.5 * np.ma.filled(abs(sample).mean(dtype=float), 0)
        means = np.zeros(1) if signed else image_means(images, typical := typical / typical.mean())
        if log or np.nanmin(means) <= 0:  # dividing by a mean near zero would blow the image up
            self.fields[name] = Field.fit(name, images, log)
            return
        shape = Field.fit(name, images / _each(means, images).astype(images.dtype), log=False)
        self.fields[name] = replace(shape, variance=shape.span**-2)  # errors stay in units of the mean
        if np.nanmax(means) < 1.0001 * np.nanmin(means):
            self.splits[name] = ImageSplit(typical, float(np.nanmean(means)))
            return
        key = f"{name} mean"
        while key in sims.outputs or key in sims.inputs:
            key += "'"
        self.fields[key], self.splits[name] = Field.fit(key, means), ImageSplit(typical, key)

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs, as the user gave them."""
        means = [split.mean for split in self.splits.values()]
        return [name for name in self.fields if name not in means]

    def fields_of(self, outputs: list[str]) -> list[str]:
        """The fields needed to predict these outputs."""
        if unknown := [name for name in outputs if name not in self.outputs]:
            raise InputError(f"The model has no output {unknown[0]!r}; it has {self.outputs}.")
        means = [self.splits[name].mean for name in outputs if name in self.splits]
        return [name for name in self.fields if name in outputs or name in means]

    def groups(self) -> dict[str, list[str]]:
        """Field names by kind. Scalars, signals and images are tuned, selected and scored separately."""
        groups: dict[str, list[str]] = {"scalars": [], "signals": [], "images": []}
        for name, field in self.fields.items():
            groups[field.kind].append(name)
        return {kind: names for kind, names in groups.items() if names}

    def input_matrix(self, given: Any) -> Tensor:
        """Check a Dataset, mapping or DataFrame of inputs, and return them as `(N, inputs)` in float64."""
        source = given.inputs if isinstance(given, Dataset) else given
        if not hasattr(source, "keys"):
            raise InputError(f"Give the inputs by name, as a mapping or DataFrame of {list(self.inputs)}.")
        if missing := [name for name in self.inputs if name not in source]:
            raise InputError(f"Input {missing[0]!r} is missing; the model needs {list(self.inputs)}.")
        columns = {name: np.atleast_1d(numbers(name, source[name])) for name in self.inputs}
        rows = next((len(c) for c in columns.values() if len(c) != 1), 1)
        columns = {name: np.repeat(c, rows, axis=0) if len(c) == 1 else c for name, c in columns.items()}
        data = Dataset(columns, names=given.names if isinstance(given, Dataset) else None)
        for name, field in self.inputs.items():
            if field.log:
                data.refuse(columns[name] <= 0, f"input {name!r} must be positive, as in every simulation")
        return torch.from_numpy(np.stack(list(columns.values()), axis=1))

    def scale_inputs(self, x: Tensor) -> Tensor:
        """Scale `(N, inputs)`. An input that never varied in the simulations is ignored."""
        columns = [
            f.scale(column) * (not f.constant) for f, column in zip(self.inputs.values(), x.unbind(-1))
        ]
        return torch.stack(columns, dim=-1)

    def outside(self, inputs: Any) -> dict[str, np.ndarray]:
        """For each input that leaves the simulated range by over 1% of it, the rows in which it does.

        `inputs` is what `input_matrix` takes, or what it returns.
        """
        found, x = {}, inputs if isinstance(inputs, Tensor) else self.input_matrix(inputs)
        for field, column in zip(self.inputs.values(), x.T):
            u = field.scale(column).numpy()
            found[field.name] = (u < -0.01) | (u > 0.01 + (not field.constant))
        return {name: rows for name, rows in found.items() if rows.any()}

    def scale_outputs(self, data: Dataset) -> dict[str, Tensor]:
        """Every field of `data`, scaled. What was not measured is NaN."""
        return {name: self.fields[name].scale(values) for name, values in self._unscaled(data)[0].items()}

    def scale_errors(self, data: Dataset) -> dict[str, Tensor]:
        """Every field's error bars, scaled to first order. NaN where there is none."""
        values, bars = self._unscaled(data)
        return {
            name: bars[name] / field.slope(values[name]) if name in bars else values[name] * torch.nan
            for name, field in self.fields.items()
        }

    def _unscaled(self, data: Dataset) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The physical values and error bars of each field."""
        if not data.outputs.keys() & set(self.outputs):
            raise InputError(f"The data has none of the outputs {self.outputs}; it has {list(data.outputs)}.")
        values, bars = {}, {name: data.errors[name] for name in self.outputs if name in data.errors}
        for name in self.outputs:
            shape = self.fields[name].shape
            found = (
                np.asarray(data.outputs[name])
                if name in data.outputs
                else np.full((len(data), *shape), np.nan)
            )
            if found.shape[1:] != shape:
                raise InputError(f"{name!r} has shape {found.shape[1:]} but the simulations have {shape}.")
            if split := self.splits.get(name):
                means = image_means(found, split.typical)
                data.refuse(means <= 0, f"the mean of {name!r} is not positive; use NaN for not measured")
                if isinstance(split.mean, str):
                    values[split.mean] = means
                found = found / _each(means, found).astype(found.dtype)
                if name in bars:
                    bars[name] = bars[name] / _each(means, found)
            elif self.fields[name].log:
                fix = f"write NaN if it was not measured, or set log to {{{name!r}: false}}"
                data.refuse(found <= 0, f"{name!r} is not positive, but is learned as a logarithm; {fix}")
            values[name] = found

        def tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
            return {
                k: torch.from_numpy(np.require(arrays[k], None, ["C", "W"]))
                for k in self.fields
                if k in arrays
            }

        return tensors(values), tensors(bars)

    def physical(self, scaled: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Turn scaled fields, with any leading axes, into outputs in physical units and float64."""
        values = {name: self.fields[name].unscale(z) for name, z in scaled.items()}
        for name, split in self.splits.items():
            if name in values:
                mean = _each(values[split.mean], values[name]) if isinstance(split.mean, str) else split.mean
                values[name] = values[name] * mean
        return {name: values[name] for name in self.outputs if name in values}

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Scaling:
        inputs, fields = (
            {name: Field(**{**f, "shape": tuple(f["shape"])}) for name, f in state[part].items()}
            for part in ("inputs", "fields")
        )
        splits = {name: ImageSplit(**split) for name, split in state["splits"].items()}
        return cls(inputs, fields, splits, state["units"], state["axes"])
