"""The model that calibration returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.encodings import SignalBasis
from icflib.model.base import Model, rebuild, restore
from icflib.model.posterior import Posterior
from icflib.model.prediction import Spread
from icflib.runtime import one_thread, side_by_side
from icflib.transfer.calibrate.explanation import Explanation, Moments, average, evaluations
from icflib.transfer.calibrate.fit import Evaluation
from icflib.transfer.unmeasured import Unmeasured

BATCH = 512
REPORTED = ("takes_parameters", "outliers", "notes", "validation")


@dataclass
class CalibrationOptions:
    """What the user chose; see `adapt`."""

    unmeasured: Unmeasured = field(default_factory=Unmeasured)
    discrepancy: bool = True
    trusted: list[str] = field(default_factory=list)
    seed: int = 0


@dataclass(eq=False, repr=False)
class CalibratedModel(Model):
    """The `base` at shifted inputs, plus a discrepancy, averaged with any explanation that has no shifts.

    `outliers` lists the measurements that the other shots cannot explain, `notes` whatever else the user
    should know, and `validation[method][field]` the cross-validated errors of this method and the controls.
    """

    explanations: list[Explanation]
    shots: Dataset
    options: CalibrationOptions
    takes_parameters: bool = False
    outliers: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    validation: dict[str, dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.simulation, self.fit = self.explanations[0].simulation, self.explanations[0].fit
        self.weights = [own.weight for own in self.explanations]
        self.base = self.surrogate = self.simulation.base
        self.device, self.unmeasured = self.base.device, self.options.unmeasured
        given = self.fit.parameters.names if self.takes_parameters else []
        self._hidden = Unmeasured(
            {k: value for k, value in self.unmeasured.nominal.items() if k not in given}
        )
        self.scaling = self._hidden.hide(self.base.scaling)

    def __repr__(self) -> str:
        return " ".join(
            [f"CalibratedModel({len(self.shots)} shots; inputs: {', '.join(self.inputs)})", *self.notes]
        )

    def with_parameters(self) -> CalibratedModel:
        """The same model, which also takes the inputs that the shots lack."""
        return replace(self, takes_parameters=True)

    def refit(self, base: Model) -> CalibratedModel:
        """Calibrate another model of the same simulator to the same shots, with the same options."""
        from icflib.transfer.calibrate.outliers import calibrate_robustly

        return calibrate_robustly(base, base.scaling.conformed(self.shots), self.options)

    def _evaluations(self, u: Tensor, fields: Sequence[str]) -> list[Evaluation]:
        padded = self._hidden.pad(u.cpu(), self.base.scaling)
        return evaluations(self.explanations, padded, fields, self.takes_parameters)

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        return flat.reshape(*flat.shape[:-1], *self.scaling.fields[name].shape)

    def _centre(self, each: Sequence[Evaluation], name: str) -> Tensor:
        return torch.stack([w * at.fields[name].mean(0) for w, at in zip(self.weights, each)]).sum(0)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        each = self._evaluations(u, fields)
        return {name: self._shaped(name, self._centre(each, name)).to(u.device) for name in fields}

    def _batch(self, u: Tensor, fields: Sequence[str]) -> dict[str, Moments]:
        each = [own.moments(at) for own, at in zip(self.explanations, self._evaluations(u, fields))]
        return {name: average(self.weights, [own[name] for own in each]) for name in fields}

    @torch.no_grad()
    def predicted(self, u: Tensor, fields: Sequence[str]) -> tuple[dict[str, Tensor], dict[str, Spread]]:
        batches = side_by_side(lambda part: self._batch(part, fields), u.split(BATCH), self.device)
        centres, spreads = {}, {}
        for name in fields:
            own = self.fit.fields[name]
            centres[name], model, noise = (
                self._shaped(name, torch.cat(x)) for x in zip(*(b[name] for b in batches))
            )
            spreads[name] = Spread(model.sqrt(), noise.sqrt(), self._shaped(name, own.bands.sum(0)), own.dof)
        return centres, spreads

    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        return self.predicted(u, fields)[1]

    @torch.no_grad()
    def error_draws(self, u: Tensor, fields: Sequence[str], count: int, seed: int) -> dict[str, Tensor]:
        batches = side_by_side(
            lambda part: self._draws(part, fields, count, seed), u.split(4 * BATCH), self.device
        )
        return {name: self._shaped(name, torch.cat([b[name] for b in batches], 1)) for name in fields}

    def _draws(self, u: Tensor, fields: Sequence[str], count: int, seed: int) -> dict[str, Tensor]:
        """Each draw follows one explanation, picked by its weight."""
        each, rng = self._evaluations(u, fields), np.random.default_rng(seed)
        counts, order = rng.multinomial(count, self.weights), torch.from_numpy(rng.permutation(count))
        parts = zip(self.explanations, each, counts.tolist(), rng.spawn(len(each)))
        drawn = [own.draws(at, number, child) for own, at, number, child in parts if number]
        return {k: torch.cat([own[k] for own in drawn])[order] - self._centre(each, k) for k in fields}

    def disagreement(self, u: Tensor, scalars: Sequence[str]) -> Tensor:
        return self.base.disagreement(self._hidden.pad(u, self.base.scaling), scalars)

    def coordinates(self, u: Tensor) -> Tensor:
        description = self._evaluations(u, [])[0].places.description
        return (description * self.fit.functions.accounts.frequencies.median(0).values).to(u.device)

    @torch.no_grad()
    def base_points(self, u: Tensor) -> Tensor:
        """Draws `(draws, N, columns)` of the scaled inputs at which the base stands for the designs `u`."""
        at, accounts = self._evaluations(u, [])[0], len(self.fit.functions.accounts)
        shifts = at.shifts + self.fit.functions.errors(at.places)[:, : at.shifts.shape[1]].permute(2, 0, 1)
        inputs = at.inputs[torch.arange(len(shifts)) % accounts % len(at.inputs)]
        return self.simulation.moved(inputs, shifts).to(u.device)

    @cached_property
    def posterior(self) -> Posterior:
        """Joint samples of the inputs that the shots lack, within their bounds."""
        labels = [self.shots.label(row) for row in range(len(self.shots))]
        return self.fit.parameters.posterior(self.base.scaling, labels, self.fit.samples)

    @cached_property
    @one_thread()
    def shifts(self) -> dict[str, dict[str, Any]]:
        """What the average shot's inputs seem really to have been, in physical units; a signal's are curves.

        For each input: `recorded` (the nominal value, if it was not measured), `inferred`, their difference
        `shift`, its `std`, and the `scatter` from shot to shot.
        """
        scaling, parameters, accounts = self.base.scaling, self.fit.parameters, self.fit.functions.accounts
        u = self.base.scaled_inputs(self.unmeasured.fill(self.shots)).cpu()
        plain = replace(self, takes_parameters=False)
        drawn = plain.base_points(plain.scaled_inputs(self.shots)).cpu().mean(1)
        jitter = torch.randn(
            len(drawn), self.simulation.directions, generator=torch.Generator().manual_seed(0)
        )
        jitter = jitter.double() * accounts.scatter[:, : jitter.shape[1]].mean(0).sqrt()
        points = u.mean(0), drawn, self.simulation.moved(drawn.mean(0).expand_as(drawn), jitter)
        recorded, draws, shaken = (scaling.physical_inputs(x) for x in points)
        found = {}
        for name in scaling.input_names:
            if name in parameters.names:
                index = parameters.names.index(name)
                each = scaling.inputs[name].unscale(self.fit.samples[..., index])
                draws[name], shaken[name] = each.mean(1), each.mean(0)
            elif scaling.columns(name).start not in self.simulation.movable.tolist():
                continue
            before, after = recorded[name], draws[name].mean(0)
            own = [before, after, after - before, draws[name].std(0), shaken[name].std(0, correction=0)]
            values = [
                x.numpy() if isinstance(scaling.encodings.get(name), SignalBasis) else float(x) for x in own
            ]
            found[name] = dict(zip(["recorded", "inferred", "shift", "std", "scatter"], values))
        return found

    def state(self) -> dict[str, Any]:
        first, *others = (own.state() for own in self.explanations)
        return {
            "base": self.base.nested_state(),
            **first,
            "others": others,
            "shots": self.shots.state(),
            "options": asdict(self.options),
            **{name: getattr(self, name) for name in REPORTED},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        base, options = restore(state["base"], device), rebuild(CalibrationOptions, state["options"])
        explanations = [Explanation.from_state(own, base) for own in (state, *state.get("others", ()))]
        return cls(explanations, Dataset(**state["shots"]), options, **{k: state[k] for k in REPORTED})

    @classmethod
    def _stored_name(cls) -> str:
        return "Calibration"
