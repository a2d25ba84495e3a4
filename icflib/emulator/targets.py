"""What an emulator learns: scaled outputs, reduced to a few principal components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Field, Scaling
from icflib.errors import InputError
from icflib.model.space import Space

MAX_COMPONENTS = 128  # of one field
MAX_KERNELS = 16
LOG_DEPTH = 1e-12  # of the largest value: the floor of a logged output that reaches zero


def floored(data: Dataset, log_outputs: Sequence[str]) -> Dataset:
    """Lift a logged output that reaches zero, as an underflowing wing does, to a positive floor."""
    outputs = dict(data.outputs)
    for name in log_outputs:
        if name not in outputs:
            raise InputError(f"`log_outputs` names {name!r}, but the outputs are {list(outputs)}.")
        values = outputs[name]
        if values.max() <= 0 or values.min() < -LOG_DEPTH * values.max():
            raise InputError(f"{name!r} reaches {values.min():g}, so take it out of `log_outputs`.")
        if values.min() <= 0:
            outputs[name] = values.clip(max(values[values > 0].min(), LOG_DEPTH * values.max()))
    return replace(data, outputs=outputs)


def campaign_scaling(space: Space, data: Dataset, log_outputs: Sequence[str]) -> Scaling:
    """A scaling whose inputs are the space's unit cube, and in which only `log_outputs` are logged."""
    scaling = Scaling.fit(data, {name: name in log_outputs for name in data.outputs})
    scaling.inputs = {
        name: Field.fit(name, np.array(ends), name in space.log) for name, ends in space.bounds.items()
    }
    return scaling


@dataclass
class PrincipalComponents:
    """One scaled field as coefficients whose variances add up to 1: values = mean + coefficients @ basis.

    Signals that were each divided by their own peak have a kink wherever another feature becomes the
    tallest. They are coded with a mean of 1 instead, which is smooth, and divided by their peak on decoding.
    """

    mean: Tensor  # (values,)
    basis: Tensor  # (components, values)
    zero: float = 0.0  # the scaled value of a physical zero
    peak: float | None = None  # above `zero`, where every run has the same

    @classmethod
    def fit(cls, field: Field, scaled: Tensor, may_be_peaked: bool) -> tuple[PrincipalComponents, Tensor]:
        """The code of these runs, and their coefficients."""
        y, zero, peak = scaled.reshape(len(scaled), -1).double(), -field.low / field.span, None
        if may_be_peaked and not field.log and _peaked(y - zero):
            peak, y = float(y.amax(1).mean()) - zero, (y - zero) / (y - zero).mean(1, keepdim=True)
        mean = y.mean(0)
        left, sizes, right = torch.linalg.svd(y - mean, full_matrices=False)
        kept = int((sizes > 1e-6 * sizes[0]).sum().clamp(1, MAX_COMPONENTS))
        size = sizes[:kept].norm() / len(y) ** 0.5
        if size < 1e-12:  # the field has not varied yet
            return cls(mean, 0 * right[:1], zero, peak), 0 * left[:, :1]
        return cls(mean, right[:kept] * size, zero, peak), left[:, :kept] * sizes[:kept] / size

    def decode(self, coefficients: Tensor) -> Tensor:
        """`(N, components)` to scaled `(N, values)`."""
        y = self.mean + coefficients @ self.basis
        return y if self.peak is None else self.zero + self.peak * y / y.amax(1, keepdim=True)


def _peaked(y: Tensor) -> bool:
    """Whether the rows are non-negative and share the height of a peak that is no plateau."""
    if y.shape[1] < 3 or y.max() <= 0 or y.min() < -1e-6 * y.max():
        return False
    first, second = y.topk(2).values.T
    return bool(
        first.min() > (1 - 1e-6) * first.max() and (second < (1 - 1e-6) * first).double().mean() > 0.9
    )


@dataclass
class Targets:
    """The codes of all the fields, side by side as the columns of one matrix."""

    codes: dict[str, PrincipalComponents]

    @cached_property
    def columns(self) -> dict[str, slice]:
        ends = list(accumulate((len(code.basis) for code in self.codes.values()), initial=0))
        return dict(zip(self.codes, map(slice, ends, ends[1:])))

    @property
    def groups(self) -> list[tuple[list[str], slice]]:
        """Fields that share a kernel, and their columns. Each field has its own unless there are too many."""
        if len(self.codes) > MAX_KERNELS:
            return [(list(self.codes), slice(None))]
        return [([name], columns) for name, columns in self.columns.items()]

    def decode(self, name: str, coefficients: Tensor) -> Tensor:
        return self.codes[name].decode(coefficients[:, self.columns[name]])


@dataclass
class TrainingSet:
    """Finished runs, ready to learn from."""

    scaling: Scaling
    targets: Targets
    u: Tensor  # (N, inputs) in the unit cube
    coefficients: Tensor  # (N, columns)
    values: dict[str, Tensor]  # (N, values) of each scaled field

    @classmethod
    def of(cls, space: Space, data: Dataset, log_outputs: Sequence[str], device: torch.device) -> TrainingSet:
        data = floored(data, log_outputs)
        scaling = campaign_scaling(space, data, log_outputs)
        scaled = scaling.scale_outputs(data)
        values = {name: y.to(device, torch.float64).reshape(len(y), -1) for name, y in scaled.items()}
        coded = {
            n: PrincipalComponents.fit(scaling.fields[n], y, n not in scaling.splits)
            for n, y in values.items()
        }
        targets = Targets({name: code for name, (code, _) in coded.items()})
        u = torch.from_numpy(space.to_unit(space.matrix(data))).to(device)
        return cls(scaling, targets, u, torch.cat([c for _, c in coded.values()], dim=1), values)

    def residuals(self, name: str, coefficients: Tensor) -> Tensor:
        """The scaled errors in field `name` of these coefficients, which have a row for each run."""
        return self.values[name] - self.targets.decode(name, coefficients)
