"""What an emulator learns: the scaled outputs of distinct runs, as the columns of one matrix."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.data.stored import row_summary
from icflib.emulator.components import PrincipalComponents

MAX_KERNELS = 16
RUNS_FOR_KERNELS = 10_000  # fields have a kernel each only while their number times the runs is below this
MOST_VALUES = 2**24  # of the outputs, that are held in memory at once


@dataclass
class Targets:
    """The codes of all the fields, side by side as the columns of one matrix."""

    codes: dict[str, PrincipalComponents]
    shared: bool  # whether all the fields have one kernel, or each its own

    @cached_property
    def columns(self) -> dict[str, slice]:
        ends = list(accumulate((len(code.basis) for code in self.codes.values()), initial=0))
        return dict(zip(self.codes, map(slice, ends, ends[1:])))

    @property
    def groups(self) -> list[tuple[list[str], slice]]:
        """Fields that share a kernel, and their columns."""
        if self.shared:
            return [(list(self.codes), slice(None))]
        return [([name], columns) for name, columns in self.columns.items()]

    def decode(self, name: str, coefficients: Tensor) -> Tensor:
        return self.codes[name].decode(coefficients[:, self.columns[name]])


@dataclass
class TrainingSet:
    """Runs that are ready to learn from. Repeated runs have become one row, which holds their mean."""

    scaling: Scaling
    targets: Targets
    runs: np.ndarray  # (N,): the place in the data of one run at each row's inputs
    u: Tensor  # (N, inputs)
    coefficients: Tensor  # (N, columns); NaN where a run lacks a field
    values: dict[str, Tensor]  # (scored, values): each scaled field in single runs, for the leading rows

    @classmethod
    def of(
        cls,
        scaling: Scaling,
        data: Dataset,
        device: torch.device,
        most: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> TrainingSet:
        """Code the runs a block at a time, so that arrays on disk stay there.

        With more than `most` rows, a random `most` come first, and only they keep their `values`.
        """
        u = scaling.scale_inputs(scaling.input_matrix(data))
        present = np.stack([~np.isnan(row_summary(data.outputs[name])[0]) for name in scaling.outputs], 1)
        firsts, row_of = _distinct(u.numpy(), present, most or len(u), rng or np.random.default_rng(0))
        block = max(32, MOST_VALUES // sum(prod(field.shape) for field in scaling.fields.values()))

        def read(runs: np.ndarray) -> dict[str, Tensor]:
            scaled = scaling.scale_outputs(data[runs])
            return {name: y.to(device).reshape(len(runs), -1) for name, y in scaled.items()}

        scored = firsts[: min(most or len(u), 8 * block) if most else None]
        values, runs = read(scored), np.flatnonzero(row_of >= 0)
        fits = {
            name: PrincipalComponents.fit(scaling.fields[name], y[:block], name not in scaling.splits)
            for name, y in values.items()
        }
        coded = [
            torch.cat([code.encode(scaled[name], sizes) for name, (code, sizes) in fits.items()], 1)
            for scaled in map(read, np.array_split(runs, 1 + 8 * len(runs) // block))
        ]
        coefficients = _means(torch.cat(coded), torch.as_tensor(row_of[runs], device=device), len(firsts))
        shared = len(fits) > min(MAX_KERNELS, RUNS_FOR_KERNELS / len(firsts))
        targets = Targets({name: code for name, (code, _) in fits.items()}, shared)
        return cls(scaling, targets, firsts, u[firsts].to(device), coefficients, values)

    @property
    def scored(self) -> int:
        """How many leading rows have `values`."""
        return len(next(iter(self.values.values())))

    def residuals(self, name: str, coefficients: Tensor) -> Tensor:
        """The scaled errors in field `name` of these coefficients, which have a row for each scored run."""
        return self.values[name] - self.targets.decode(name, coefficients)


def _distinct(
    u: np.ndarray, present: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The fullest run at each distinct point, and each run's place among those (-1 if it has no output).

    Over `most` points are shuffled, so that those with rarely `present` outputs tend to come first.
    """
    runs = np.argsort(-present.sum(1), kind="stable")[: present.any(1).sum()]
    _, first, point = np.unique(u[runs], axis=0, return_index=True, return_inverse=True)
    key = runs[first]
    if len(first) > most:
        key = rng.random(len(first)) * np.where(present[key], present.mean(0), 1).min(1)
    order, row_of = np.argsort(key), np.full(len(u), -1)
    row_of[runs] = np.argsort(order)[point.ravel()]
    return runs[first][order], row_of


def _means(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """The mean of the `values` that fall in each of `count` rows, leaving out NaN."""
    total, seen = (
        values.new_zeros(count, values.shape[1]).index_add_(0, rows, part)
        for part in (values.nan_to_num(), values.isfinite().to(values.dtype))
    )
    return total / seen
