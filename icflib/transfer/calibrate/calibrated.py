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
from icflib.model.random_functions import heavy_tails
from icflib.runtime import one_thread, side_by_side
from icflib.transfer.calibrate.fit import Evaluation, Fit
from icflib.transfer.calibrate.simulation import Simulation
from icflib.transfer.unmeasured import Unmeasured

BATCH = 512


@dataclass
class CalibrationOptions:
    """What the user chose; see `adapt`."""

    unmeasured: Unmeasured = field(default_factory=Unmeasured)
    discrepancy: bool = True
    trusted: list[str] = field(default_factory=list)
    seed: int = 0


@dataclass(eq=False, repr=False)
class CalibratedModel(Model):
    """The `base` at shifted inputs, plus a discrepancy.

    `outliers` lists the measurements that the other shots cannot explain, `notes` whatever else the user
    should know, and `validation[method][field]` the cross-validated errors of this method and the controls.
    """

    simulation: Simulation
    shots: Dataset
    options: CalibrationOptions
    fit: Fit
    takes_parameters: bool = False
    outliers: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    validation: dict[str, dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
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

    def evaluate(self, u: Tensor, fields: Sequence[str]) -> Evaluation:
        padded = self._hidden.pad(u.cpu(), self.base.scaling)
        return self.fit.evaluate(self.simulation, padded, fields, self.takes_parameters)

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        return flat.reshape(*flat.shape[:-1], *self.scaling.fields[name].shape)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        return {
            k: self._shaped(k, z.mean(0)).to(u.device) for k, z in self.evaluate(u, fields).fields.items()
        }

    def _base_errors(self, at: Evaluation) -> tuple[Tensor, dict[str, tuple[Tensor, Tensor]]]:
        """Where the base is evaluated; its error's variance there, and the excess over that at the shots."""
        u, found = self.simulation.moved(at.inputs[0], at.shifts).to(self.device), {}
        for name, spread in self.base.spread_at(u, list(at.fields)).items():
            variance = spread.model.double().nan_to_num().square().reshape(len(spread.model), -1)
            found[name] = variance, (variance - self.fit.fields[name].base_error).clamp(min=0)
        return u, found

    def _batch(self, u: Tensor, fields: Sequence[str]) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
        at, found, trust = self.evaluate(u, fields), {}, self.fit.functions.accounts.trust.mean()
        _, theirs = self._base_errors(at)
        for name, (model, scatter) in self.fit.variances(at).items():
            own, centre = self.fit.fields[name], at.fields[name].mean(0)
            model = own.factor**2 * model + theirs[name][1] + sum(d.at(at.places) ** 2 for d in own.doubts)
            noise = scatter + trust * own.bars.variance(self.scaling.fields[name], centre)
            found[name] = centre, model.sqrt(), own.factor * noise.sqrt()
        return found

    @torch.no_grad()
    def predicted(self, u: Tensor, fields: Sequence[str]) -> tuple[dict[str, Tensor], dict[str, Spread]]:
        batches = side_by_side(lambda part: self._batch(part, fields), u.split(BATCH), self.device)
        centres, spreads = {}, {}
        for name in fields:
            own = self.fit.fields[name]
            centres[name], model, noise = (
                self._shaped(name, torch.cat(x)) for x in zip(*(b[name] for b in batches))
            )
            spreads[name] = Spread(model, noise, self._shaped(name, own.bands.sum(0)), own.dof)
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
        at, rng = self.evaluate(u, fields), np.random.default_rng(seed)
        (where, theirs), tail = self._base_errors(at), rng.uniform(size=count)
        of_base = self.base.error_draws(where, fields, count, int(rng.integers(2**31)))
        sides = torch.from_numpy(rng.standard_normal((len(self.outliers), count, 1, 1)))
        draws = self.fit.draws(at, count, rng)
        for name in fields:
            own, (variance, excess) = self.fit.fields[name], theirs[name]
            drawn = own.factor * draws[name] + sum(
                side * d.at(at.places) for side, d in zip(sides, own.doubts)
            )
            draws[name] = drawn * heavy_tails(tail, own.dof)[:, None, None]
            draws[name] += (
                of_base[name].reshape(drawn.shape).nan_to_num() * (excess / (variance + 1e-300)).sqrt()
            )
        return draws

    def coordinates(self, u: Tensor) -> Tensor:
        description = self.evaluate(u, []).places.description
        return (description * self.fit.functions.accounts.frequencies.median(0).values).to(u.device)

    @torch.no_grad()
    def base_points(self, u: Tensor) -> Tensor:
        """Draws `(draws, N, columns)` of the scaled inputs at which the base stands for the designs `u`."""
        at, accounts = self.evaluate(u, []), len(self.fit.functions.accounts)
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
        simulation = {name: part for name, part in vars(self.simulation).items() if name != "base"}
        return {
            "base": self.base.nested_state(),
            "simulation": simulation,
            "shots": self.shots.state(),
            "options": asdict(self.options),
            "fit": asdict(self.fit),
            **{name: getattr(self, name) for name in ("takes_parameters", "outliers", "notes", "validation")},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        parts = dict(state)
        simulation = rebuild(
            Simulation, {**parts.pop("simulation"), "base": restore(parts.pop("base"), device)}
        )
        options, fit = rebuild(CalibrationOptions, parts.pop("options")), rebuild(Fit, parts.pop("fit"))
        return cls(simulation, Dataset(**parts.pop("shots")), options, fit, **parts)

    @classmethod
    def _stored_name(cls) -> str:
        return "Calibration"
