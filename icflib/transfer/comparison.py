"""Score the selection rules and the controls on the test shots of every split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.model.base import Model
from icflib.model.metrics import measured_mean, squared_errors
from icflib.transfer.controls import CONTROLS
from icflib.transfer.protocols import Split

SHOWN = 64  # test predictions kept for figures


@dataclass
class Comparison:
    """`errors[method][field]` has one mean squared test error for each split.

    `shown[method][output]` holds physical predictions for the test shots `rows`, for figures.
    """

    scaling: Scaling
    errors: dict[str, dict[str, np.ndarray]]
    rows: list[int]
    shown: dict[str, dict[str, np.ndarray]]

    def by_split(self, method: str, kind: str) -> np.ndarray:
        """A method's error in each split, averaged over the fields of one kind."""
        errors = [self.errors[method][name] for name in self.scaling.groups()[kind]]
        return np.array([measured_mean(split) for split in np.transpose(errors)])

    def table(self) -> dict[str, dict[str, float]]:
        """The paper's Table 2 by method: each field's mean error, then the mean and median of each kind."""
        table = {}
        for method, errors in self.errors.items():
            column = table[method] = {name: measured_mean(values) for name, values in errors.items()}
            for kind in self.scaling.groups():
                splits = np.ma.masked_invalid(self.by_split(method, kind))
                column[f"all {kind}, mean"] = measured_mean(splits.data)
                column[f"all {kind}, median"] = float(np.ma.filled(np.ma.median(splits), np.nan))
        return table

    def per_variance_of(self, shots: Dataset) -> Comparison:
        """The same errors, in units of each field's variance over `shots` and not over the simulations."""
        units = {}
        for name, z in self.scaling.scale_outputs(shots).items():
            variance = float((z - z.nanmean(0)).square().nanmean())
            units[name] = variance / self.scaling.fields[name].variance if variance > 1e-20 else np.nan
        errors = {method: {k: e / units[k] for k, e in own.items()} for method, own in self.errors.items()}
        return Comparison(self.scaling, errors, self.rows, self.shown)


def compare(
    surrogate: Model,
    shots: Dataset,
    splits: Sequence[Split],
    models: Mapping[str, Sequence[Model | dict[str, Tensor]]],
    truth: Dataset | None = None,
) -> Comparison:
    """Score the controls, and `models`, against `truth` or else the shots.

    A method has for each split a model, or its scaled guesses for the test shots.
    """
    scaling = surrogate.scaling
    actual = scaling.scale_outputs(shots if truth is None else truth)
    rows = [row for split in splits for row in split.test][:SHOWN]
    errors, shown = {}, {}
    for method in [*CONTROLS, *models]:
        scores: list[dict[str, np.ndarray]] = []
        kept: list[dict[str, Tensor]] = []
        for index, split in enumerate(splits):
            test = list(split.test)
            guess = models[method][index] if method in models else CONTROLS[method](surrogate, shots, split)
            if isinstance(guess, Model):
                guess = guess.centre(guess.scaled_inputs(shots[test]), list(actual))
            scores.append(squared_errors(scaling, guess, {name: z[test] for name, z in actual.items()}))
            if sum(len(s.test) for s in splits[:index]) < SHOWN:
                kept.append(scaling.physical({name: z[:SHOWN] for name, z in guess.items()}))
        errors[method] = {name: np.array([measured_mean(s[name]) for s in scores]) for name in actual}
        shown[method] = {name: torch.cat([k[name] for k in kept])[:SHOWN].numpy() for name in kept[0]}
    return Comparison(scaling, errors, rows, shown)
