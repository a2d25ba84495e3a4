"""Calibrated models in files of format version 1, which predict as they did. Nothing fits one now.

Such a model is the surrogate at shifted inputs, plus a discrepancy, each averaged over M members.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from icflib.model.base import Model, tensors
from icflib.model.prediction import MAX_RESIDUALS, Spread
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.unmeasured import UNIFORM_STD, Unmeasured

RIPPLE = 0.4  # the length of the surrogate's own errors


class CalibratedVersion1(Model):
    """`parts` is the stored tree. Each of its `moves` and `discrepancies` is a Gaussian process."""

    def __init__(self, stored: Mapping[str, Any], device: torch.device) -> None:
        self.stored, self.parts, self.device = stored, tensors(stored["parts"], device), device
        self.base = self.surrogate = Surrogate.from_state(stored["surrogate"], device)
        self.unmeasured = Unmeasured(**self.parts["unmeasured"])
        self.scaling = self.unmeasured.hide(self.base.scaling)
        self.validation, self.outliers = stored["validation"], stored["outliers"]

    def __repr__(self) -> str:
        return f"CalibratedModel({len(self.parts['described'])} shots; inputs: {', '.join(self.inputs)})"

    def _plain(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """The surrogate's flat outputs, with each scalar drawn towards its linear trend."""
        varied = u.new_tensor([not f.constant for f in self.base.scaling.inputs.values()])
        scaled = self.base.scaled(u * varied, fields) if fields else {}
        outputs = {name: scaled[name].reshape(len(u), -1).to(u) for name in fields}
        for name in outputs.keys() & self.parts["trends"].keys():
            slope, level, share, most = self.parts["trends"][name].values()
            outputs[name] = outputs[name] - share * most * ((outputs[name] - u @ slope - level) / most).tanh()
        return outputs

    def _kernels(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Of each kind: between the points and the shots `(M, kinds, N, n)`, and at the points alone."""
        u, fields, own = u + self.parts["constant"], self.base.scaling.fields, self.parts["kernels"]
        scalars = self._plain(u, self.base.scaling.groups().get("scalars", []))
        a = torch.cat([u / UNIFORM_STD, *(z / fields[k].variance ** 0.5 for k, z in scalars.items())], 1)
        a, b, inputs = (a - self.parts["middle"])[None], self.parts["described"][None], own["inputs"]

        def features(x: Tensor) -> list[Tensor]:
            linear = [part / max(1, part.shape[-1]) ** 0.5 for part in x.tensor_split([inputs], -1)]
            onsets = 2 * torch.sigmoid(x @ own["slopes"].mT + own["offsets"][:, None])
            return [torch.ones_like(x[..., :1]), *linear, *onsets.split(1, -1)]

        *plain, first, second = (f @ g.mT for f, g in zip(features(a), features(b)))
        smooth = _rational_quadratic(a * own["scales"][:, None], b * own["scales"][:, None])
        ripple = _rational_quadratic(a[..., :inputs] / RIPPLE, b[..., :inputs] / RIPPLE)
        cross = torch.stack(torch.broadcast_tensors(*plain, smooth, first, second, ripple), 1)
        one, *linear, first, second = (f.square().sum(-1) for f in features(a))
        return cross, torch.stack(torch.broadcast_tensors(one, *linear, one, first, second, one), 1)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        u, parts = self.unmeasured.pad(u, self.base.scaling), self.parts
        cross, _ = self._kernels(u)
        shifts = torch.cat([_mean(move, cross) for move in parts["moves"].values()], 1).clamp(-1, 1)
        outputs = self._plain(u + shifts[:, : u.shape[1]], fields)
        for (name, average), gain in zip(parts["averages"].items(), shifts[:, u.shape[1] :].T):
            if name in outputs:
                outputs[name] = outputs[name] + gain[:, None] * (outputs[name] - average)
        return {k: self._shaped(k, z + _mean(parts["discrepancies"][k], cross)) for k, z in outputs.items()}

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        return flat.reshape(-1, *self.scaling.fields[name].shape)

    @torch.no_grad()
    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        parts, u, spread = self.parts, self.unmeasured.pad(u, self.base.scaling), {}
        batches = [self._variances(part, fields) for part in u.split(self.batch_size)]
        for name in fields:
            model, errors = torch.cat([b[name] for b in batches]), parts["errors"][name][:MAX_RESIDUALS]
            own = model.sqrt(), parts["noise"][name].sqrt(), errors.nan_to_num()
            model, noise, errors = (self._shaped(name, x.cpu()) for x in own)
            spread[name] = Spread(model, noise, errors)
        return spread

    def _variances(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """The members' own variances, plus their disagreement. Shifts act as they do on the average shot."""
        (cross, prior), moves, found = self._kernels(u), self.parts["moves"].values(), {}
        within = torch.cat([_variance(move, cross, prior) for move in moves], 1)
        between = torch.cat([torch.stack(_deviations(move, cross)) for move in moves], 2)
        for name in fields:
            process, (slopes, squares) = self.parts["discrepancies"][name], self.parts["response"][name]
            found[name] = _variance(process, cross, prior) + within @ squares + self.parts["floor"][name]
            for moved, own in zip(between, _deviations(process, cross)):
                found[name] += (moved @ slopes + own).square() / len(between)
        return found

    @property
    def shifts(self) -> dict[str, dict[str, float]]:
        found, inputs = {}, self.base.scaling.inputs.values()
        columns = (self.parts[k].cpu() for k in ("average_shot", "average_shift", "average_shift_std"))
        for field, move, u, shift, std in zip(inputs, self.parts["moves"].values(), *columns):
            if not field.constant:
                recorded, inferred = float(field.unscale(u)), float(field.unscale(u + shift))
                spreads = {"std": float(std), "scatter": float(move["scatter"].sqrt().mean())}
                found[field.name] = {"recorded": recorded, "inferred": inferred, "shift": inferred - recorded}
                found[field.name] |= {key: size * field.slope(inferred) for key, size in spreads.items()}
        return found

    def state(self) -> dict[str, Any]:
        return dict(self.stored)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        return cls(state, device)

    @classmethod
    def _stored_name(cls) -> str:
        return "CalibratedModel"


def _rational_quadratic(x: Tensor, y: Tensor) -> Tensor:
    return 1 / (1 + (x.square().sum(-1)[..., None] + y.square().sum(-1)[:, None]) / 2 - x @ y.mT)


def _weighed(process: Mapping[str, Tensor], kernels: Tensor) -> Tensor:
    return torch.einsum("mk,mk...->m...", process["variances"], kernels)


def _mean(process: Mapping[str, Tensor], cross: Tensor) -> Tensor:
    return torch.einsum("mxi,mip->xp", _weighed(process, cross), process["weights"]) / len(cross)


def _variance(process: Mapping[str, Tensor], cross: Tensor, diagonal: Tensor) -> Tensor:
    prior = (_weighed(process, diagonal) + process["scatter"][:, None]).mean(0)[:, None]
    cross = _weighed(process, cross)
    explained = ((cross @ process["inverse"]) * cross).sum(-1).mean(0)[:, None]
    return (prior - explained * process["seen"]).clamp(min=0) * process["size"]


def _deviations(process: Mapping[str, Tensor], cross: Tensor) -> list[Tensor]:
    """How each member's mean departs from the average, beyond what it does at the shots."""
    members, mean = (
        zip(_weighed(process, cross), process["weights"], process["levels"]),
        _mean(process, cross),
    )
    return [own @ weights - level - mean for own, weights, level in members]
