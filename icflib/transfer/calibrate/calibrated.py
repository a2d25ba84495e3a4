"""The model that calibration returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from icflib.model.base import Model, tensors
from icflib.model.prediction import MAX_RESIDUALS, Spread
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.calibrate.priors import Kernels
from icflib.transfer.calibrate.process import Process
from icflib.transfer.calibrate.shifted import Shifted
from icflib.transfer.unmeasured import Unmeasured


class CalibratedModel(Model):
    """The surrogate at shifted inputs, plus a discrepancy. `parts` is the tree that `calibrate` fitted.

    `validation[method][field]` is the cross-validated error of this method and of the controls, and
    `outliers` lists the shots that the others predict badly. `adapt` fills both.
    """

    def __init__(self, surrogate: Surrogate, parts: Mapping[str, Any]) -> None:
        self.surrogate, self.device = surrogate, surrogate.device
        self.parts = parts = tensors(parts, self.device)
        self.unmeasured, self.kernels = Unmeasured(**parts["unmeasured"]), Kernels(**parts["kernels"])
        self.scaling = self.unmeasured.hide(surrogate.scaling)
        self.shifted = Shifted(surrogate, parts["averages"], parts["trends"])
        self.moves = [Process(**part) for part in parts["moves"].values()]
        self.discrepancies = {name: Process(**part) for name, part in parts["discrepancies"].items()}
        self.validation: dict[str, dict[str, float]] = {}
        self.outliers: list[dict[str, Any]] = []

    def __repr__(self) -> str:
        return f"CalibratedModel({len(self.parts['described'])} shots; inputs: {', '.join(self.inputs)})"

    def _describe(self, u: Tensor) -> Tensor:
        return (self.shifted.describe(u + self.parts["constant"]) - self.parts["middle"])[None]

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        u = self.unmeasured.pad(u, self.surrogate.scaling)
        kernels = self.kernels(self._describe(u), self.parts["described"][None])
        shifts = torch.cat([move.mean(kernels) for move in self.moves], 1).clamp(-1, 1)
        return {
            name: (z + self.discrepancies[name].mean(kernels)).reshape(-1, *self.scaling.fields[name].shape)
            for name, z in self.shifted(u, shifts, fields).items()
        }

    @torch.no_grad()
    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        parts, u = self.parts, self.unmeasured.pad(u, self.surrogate.scaling)
        std = {name: torch.empty(len(u), len(parts["floor"][name]), dtype=u.dtype) for name in fields}
        for start in range(0, len(u), self.batch_size):
            for name, variance in self._variances(u[start : start + self.batch_size], fields).items():
                std[name][start : start + self.batch_size] = variance.sqrt()
        spread = {}
        for name in fields:
            own = std[name], parts["noise"][name].sqrt(), parts["errors"][name][:MAX_RESIDUALS].nan_to_num()
            model, noise, errors = (x.cpu().reshape(-1, *self.scaling.fields[name].shape) for x in own)
            spread[name] = Spread(model, noise, errors)
        return spread

    def _variances(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """The members' own variances, plus their disagreement. Shifts act as they do on the average shot."""
        described, found = self._describe(u), {}
        kernels, prior = (
            self.kernels(described, self.parts["described"][None]),
            self.kernels.diagonal(described),
        )
        within = torch.cat([move.variance(kernels, prior) for move in self.moves], 1)  # (N, directions)
        between = torch.cat([torch.stack(list(move.deviations(kernels))) for move in self.moves], 2)
        for name in fields:
            process, (slopes, squares) = self.discrepancies[name], self.parts["response"][name]
            found[name] = process.variance(kernels, prior) + within @ squares + self.parts["floor"][name]
            for moved, own in zip(between, process.deviations(kernels)):
                found[name] += (moved @ slopes + own).square() / len(between)
        return found

    @property
    def shifts(self) -> dict[str, dict[str, float]]:
        """What the average shot's inputs seem really to have been, in physical units.

        For each input: `recorded` (the nominal value, if it was not measured), `inferred`, their difference
        `shift`, its `std`, and the `scatter` from shot to shot.
        """
        found = {}
        columns = (self.parts[k].cpu() for k in ("average_shot", "average_shift", "average_shift_std"))
        for field, move, u, shift, std in zip(self.surrogate.scaling.inputs.values(), self.moves, *columns):
            if not field.constant:
                recorded, inferred = float(field.unscale(u)), float(field.unscale(u + shift))
                found[field.name] = {
                    "recorded": recorded,
                    "inferred": inferred,
                    "shift": inferred - recorded,
                    "std": float(std) * field.slope(inferred),
                    "scatter": float(move.scatter.sqrt().mean()) * field.slope(inferred),
                }
        return found

    def state(self) -> dict[str, Any]:
        checks = {"validation": self.validation, "outliers": self.outliers}
        return {"surrogate": self.surrogate.state(), "parts": self.parts, **checks}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        model = cls(Surrogate.from_state(state["surrogate"], device), state["parts"])
        model.validation, model.outliers = state["validation"], state["outliers"]
        return model
