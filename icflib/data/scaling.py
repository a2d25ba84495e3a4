"""From physical units to the 0-1 values that models learn, and back. Fitted on simulations only."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.conversion import conformed
from icflib.data.dataset import Dataset, is_category
from icflib.data.encodings import Encoding, OneHot, SignalBasis, encoding_from_state
from icflib.data.field import Field
from icflib.data.points import checked_points
from icflib.data.stored import Stored
from icflib.data.support import BLOCK, Support, representatives
from icflib.errors import InputError

FAR = "combination of inputs"  # in `outside`: the points that are within every range, but far from all runs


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


def _fit_input(name: str, values: np.ndarray, log: bool | None) -> Field | Encoding:
    if values.ndim == 1 and not is_category(values):
        return Field.fit(name, values, log)
    if log:
        raise InputError(f"`log` names {name!r}, but of the inputs only a single number can be logged.")
    return OneHot.fit(name, values) if is_category(values) else SignalBasis.fit(name, values)


@dataclass
class ImageSplit:
    """How an image is learned: as its shape (divided by its mean) and its mean."""

    typical: np.ndarray  # the simulations' average shape
    mean: str | float  # the name of the field that holds the mean, or the mean if it never varies


@dataclass
class Scaling:
    """The fields of a study. `fields` has one for each output, and one more for an image's mean.

    `inputs` has one for each column that a model sees: a number is one column, and `encodings` turn a
    signal or a category into several. `simulated` holds those columns for some of the simulations.
    """

    inputs: dict[str, Field]
    fields: dict[str, Field]
    splits: dict[str, ImageSplit]
    units: dict[str, str]
    axes: dict[str, Any]
    encodings: dict[str, Encoding] = dataclasses.field(default_factory=dict)
    simulated: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        sims: Dataset,
        log: Mapping[str, bool] | None = None,
        inputs: Mapping[str, Field | Encoding] | None = None,
    ) -> Scaling:
        """Fit to simulations. `log` overrides, by name, which quantities are logged.

        `inputs` gives every input's field or encoding, where those are known beforehand.
        """
        log = dict(log or {})
        if unknown := sorted(log.keys() - sims.inputs.keys() - sims.outputs.keys()):
            raise InputError(f"`log` names {unknown[0]!r}, which is neither an input nor an output.")
        if not sims.outputs or len(sims) == 0:
            raise InputError("The simulations have no outputs to learn.")
        if not sims.inputs:
            raise InputError("The simulations have no inputs to learn from.")
        scaling = cls({}, {}, {}, dict(sims.units), dict(sims.axes))
        scaling._fit_inputs(sims, inputs or {n: _fit_input(n, v, log.get(n)) for n, v in sims.inputs.items()})
        for name, values in sims.outputs.items():
            values = values.representative() if isinstance(values, Stored) else values
            if values.ndim < 3:
                scaling.fields[name] = Field.fit(name, values, log.get(name))
            else:
                scaling._fit_image(name, values, sims, log.get(name, False))
        return scaling

    def _fit_inputs(self, sims: Dataset, inputs: Mapping[str, Field | Encoding]) -> None:
        for name, own in inputs.items():
            if isinstance(own, Field):
                self.inputs[name] = own
                continue
            if taken := [key for key in own.columns if key in sims.inputs or key in sims.outputs]:
                raise InputError(f"{taken[0]!r} is also the name of a column of {name!r}; rename it.")
            self.encodings[name] = own
            self.inputs |= own.fields()
        x = self.input_matrix(sims)
        self.simulated = dict(zip(self.inputs, x[representatives(self.scale_inputs(x))].T.numpy().copy()))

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

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs, as the user gave them."""
        owners = {column: name for name, own in self.encodings.items() for column in own.columns}
        return list(dict.fromkeys(owners.get(column, column) for column in self.inputs))

    def columns(self, name: str) -> slice:
        """The columns of the input matrix that hold this input."""
        own = self.encodings[name].columns if name in self.encodings else [name]
        return slice(start := list(self.inputs).index(own[0]), start + len(own))

    def without(self, names: Collection[str]) -> Scaling:
        """The scaling of a model that does not ask for these inputs."""
        hidden = {column for name in names for column in list(self.inputs)[self.columns(name)]}
        return replace(
            self,
            inputs={column: own for column, own in self.inputs.items() if column not in hidden},
            encodings={name: own for name, own in self.encodings.items() if name not in names},
        )

    def conformed(self, data: Dataset) -> Dataset:
        """`data` in the simulations' units and on their axes, wherever both declare them."""
        steady = {name: own.steady for name, own in self.encodings.items() if isinstance(own, SignalBasis)}
        return conformed(data, self, "The data does not match the simulations", steady)

    def checked(self, given: Any) -> dict[str, np.ndarray]:
        """Every input of a Dataset, mapping or DataFrame, with N rows each, in the simulations' units."""
        if isinstance(given, Dataset) and (own := {n: given.inputs[n] for n in self._among(given.inputs)}):
            axes = {name: given.axes[name] for name in own.keys() & given.axes.keys()}
            given = self.conformed(replace(given, inputs=own, outputs={}, errors={}, axes=axes))
        logged = [name for name, field in self.inputs.items() if field.log]
        return checked_points(given, self.input_names, self.encodings, logged)

    def _among(self, names: Collection[str]) -> list[str]:
        return [name for name in self.input_names if name in names]

    def input_matrix(self, given: Any) -> Tensor:
        """Check a Dataset, mapping or DataFrame of inputs, and return them as `(N, columns)` in float64.

        Inputs that are tensors keep their gradients. With no inputs, a mapping is one point.
        """
        checked: dict[str, Any] = self.checked(given)
        if not checked:
            return torch.empty(1 if isinstance(given, Mapping) else len(given), 0, dtype=torch.float64)
        for name, values in checked.items():
            if isinstance(given, Mapping) and isinstance(given[name], Tensor):
                checked[name] = given[name].cpu().double().expand(values.shape)
        return self.encoded(checked)

    def encoded(self, points: Mapping[str, Any]) -> Tensor:
        """`input_matrix` without its checks, for arrays or tensors that have N rows each."""

        def columns(name: str, values: Any) -> Tensor:
            if name in self.encodings:
                return self.encodings[name].encode(values)
            own = (
                values
                if isinstance(values, Tensor)
                else torch.from_numpy(np.require(values, float, ["C", "W"]))
            )
            return own[:, None]

        return torch.cat([columns(name, points[name]) for name in self.input_names], dim=1)

    def scale_inputs(self, x: Tensor) -> Tensor:
        """Scale `(N, columns)`. An input that never varied in the simulations is ignored."""
        if x.shape[-1] != len(self.inputs):
            raise InputError(f"The input matrix has {x.shape[-1]} columns, but needs {list(self.inputs)}.")
        u, varied = self._shares(x)
        return u * varied

    def _shares(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each column as a share of its simulated range, and whether it has a range."""
        fields = list(self.inputs.values())
        low, span, varied = x.new_tensor([[f.low, f.span, not f.constant] for f in fields]).reshape(-1, 3).T
        if logged := [column for column, field in enumerate(fields) if field.log]:
            x = x.clone()
            x[..., logged] = x[..., logged].log()
        return (x - low).div_(span), varied

    def physical_inputs(self, u: Tensor) -> dict[str, Any]:
        """The inputs by name, from scaled columns: tensors that keep their gradients, or text."""
        x = [f.unscale(column * (not f.constant)) for f, column in zip(self.inputs.values(), u.unbind(-1))]
        return {
            name: self.encodings[name].decode(torch.stack(x[self.columns(name)], -1))
            if name in self.encodings
            else x[self.columns(name).start]
            for name in self.input_names
        }

    @cached_property
    def support(self) -> Support:
        """Where the simulations are. It is everywhere, for a model that has no record of them."""
        if not self.inputs or self.inputs.keys() - self.simulated.keys():
            return Support.everywhere()
        x = np.column_stack([self.simulated[column] for column in self.inputs])
        return Support.fit(self.scale_inputs(torch.from_numpy(x)))

    @torch.no_grad()
    def outside(self, given: Any) -> dict[str, np.ndarray]:
        """For each input that leaves the simulated range by over 1% of it, the rows in which it does.

        A signal also does if its shape is unlike any simulated one. `FAR` has the other rows that are far
        from every simulation.
        """
        checked = self.checked(
            self.physical_inputs(self.scale_inputs(given)) if isinstance(given, Tensor) else given
        )
        starts = range(0, len(next(iter(checked.values()), ())), BLOCK)
        parts = [self._outside({name: v[i : i + BLOCK] for name, v in checked.items()}) for i in starts]
        found = {name: np.concatenate([part[name] for part in parts]) for name in (parts or [{}])[0]}
        return {name: rows for name, rows in found.items() if rows.any()}

    def _outside(self, points: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        (u, varied), found = self._shares(self.encoded(points)), {}
        beyond = (u.numpy() < -0.01) | (u.numpy() > 0.01 + varied.numpy())
        far = self.support.far(u.mul_(varied)).numpy() & ~beyond.any(1)
        for name, values in points.items():
            found[name] = beyond[:, self.columns(name)].any(1)
            if isinstance(own := self.encodings.get(name), SignalBasis):
                found[name] |= own.unlike(values)
                if far.any():
                    found[name][far] |= self._signal_supports[name].far(u[far][:, self.columns(name)]).numpy()
                far &= ~found[name]
        return found | {FAR: far | found.get(FAR, False)}

    @cached_property
    def _signal_supports(self) -> dict[str, Support]:
        signals = [name for name, own in self.encodings.items() if isinstance(own, SignalBasis)]
        return {name: self.without({*self.input_names} - {name}).support for name in signals}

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
        data = self.conformed(data)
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
        encodings = {name: encoding_from_state(own) for name, own in state.get("encodings", {}).items()}
        return cls(
            inputs, fields, splits, state["units"], state["axes"], encodings, state.get("simulated", {})
        )
