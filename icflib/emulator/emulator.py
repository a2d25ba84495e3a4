"""A fitted emulator: a linear trend, plus small networks, plus Gaussian processes. `fitting` makes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan
from typing import Any, Self

import torch
from torch import Tensor

from icflib.data.scaling import Scaling
from icflib.emulator.components import PrincipalComponents
from icflib.emulator.ensemble import NetworkEnsemble
from icflib.emulator.gaussian_process import GaussianProcess, Kernel
from icflib.emulator.targets import Targets
from icflib.emulator.uncertainty import ErrorModel
from icflib.emulator.version1 import Version1Errors, migrated
from icflib.model.base import Model, tensors
from icflib.model.prediction import Spread


@dataclass
class FieldGroup:
    """What belongs to the fields that share a kernel. The processes' means already hold their weights."""

    processes: list[GaussianProcess]
    errors: ErrorModel | Version1Errors

    def state(self) -> dict[str, Any]:
        processes = [{"kernel": vars(p.kernel), "u": p.u, "solved": p.solved} for p in self.processes]
        return {"processes": processes, "errors": self.errors.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> FieldGroup:
        parts = [tensors(part, device) for part in state["processes"]]
        kind = ErrorModel if "distance" in state["errors"] else Version1Errors
        return cls(
            [GaussianProcess(Kernel(**part["kernel"]), part["u"], part["solved"]) for part in parts],
            kind.from_state(state["errors"], device),
        )


@dataclass(eq=False, repr=False)
class Emulator(Model):
    """What `emulate` and `Campaign.fit` return.

    `mse` is each output's estimated mean squared error, in its own units after any (natural) logarithm: over
    a campaign's allowed inputs, or at points like a table's. `error` is its root, as a share of the output's
    standard deviation there, and NaN if every run gave the same value.

    `record` has a sentence on what was `chosen`, each output's held-out `r2`, and from `emulate` a hash of
    the `simulations`. Its `held_out` has each scalar's `mean` and scaled `error` at some `rows`.
    """

    scaling: Scaling
    targets: Targets
    linear: Tensor  # (inputs + 1, columns); the last row is the constant
    networks: NetworkEnsemble
    share: Tensor  # (columns,): the weight of the networks' mean
    groups: list[FieldGroup]
    lengths: Tensor  # (inputs,): over which errors are correlated
    runs: int
    device: torch.device
    mse: dict[str, float] = field(default_factory=dict)
    error: dict[str, float] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    batch_size = 1024

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        coefficients = torch.addmm(self.linear[-1], u, self.linear[:-1])
        if self.networks.layers:
            coefficients = coefficients + self.share * self.networks(u).mean(0)
        for (names, columns), group in zip(self.targets.groups, self.groups):
            for process in group.processes if self._with_processes.intersection(names, fields) else ():
                coefficients[:, columns] += process.mean(u)
        return {name: self._shaped(name, self.targets.decode(name, coefficients)) for name in fields}

    @cached_property
    def _with_processes(self) -> set[str]:
        """The fields to which a process adds anything."""
        used = torch.zeros_like(self.share, dtype=torch.bool)
        for (_, columns), group in zip(self.targets.groups, self.groups):
            for process in group.processes:
                used[columns] |= process.solved.any(0)
        return {name for name, columns in self.targets.columns.items() if used[columns].any()}

    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        flat: dict[str, Spread] = {}
        for group in self.groups:
            if names := [name for name in fields if name in group.errors.fields]:
                flat |= group.errors.spread(u, names)
        for name, own in flat.items():
            own.model, own.noise, own.residuals = (
                self._shaped(name, part) for part in (own.model, own.noise, own.residuals)
            )
        return {name: flat[name] for name in fields}

    def disagreement(self, u: Tensor, scalars: Sequence[str]) -> Tensor:
        if not self.networks.layers:
            return super().disagreement(u, scalars)
        apart = self.networks(u).var(0) * self.share
        each = [apart[:, self.targets.columns[k]] @ self.targets.codes[k].basis ** 2 for k in scalars]
        return torch.cat(each, 1).sqrt().cpu()

    def coordinates(self, u: Tensor) -> Tensor:
        return u / self.lengths.to(u.device)

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        return flat.reshape(len(flat), *self.scaling.fields[name].shape)

    def __repr__(self) -> str:
        errors = (f"{name} {'unknown' if isnan(e) else f'{e:.2%}'}" for name, e in self.error.items())
        return f"Emulator({self.runs} runs; estimated error: {', '.join(errors)})"

    def state(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling.state(),
            "codes": {name: vars(code) for name, code in self.targets.codes.items()},
            "record": self.record,
            "shared": self.targets.shared,
            "networks": self.networks.layers,
            "groups": [group.state() for group in self.groups],
            **{key: getattr(self, key) for key in ("linear", "share", "lengths", "runs", "mse", "error")},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        state = state if "groups" in state else migrated(state)
        codes = {name: PrincipalComponents(**code) for name, code in tensors(state["codes"], device).items()}
        return cls(
            scaling=Scaling.from_state(state["scaling"]),
            targets=Targets(codes, state["shared"]),
            networks=NetworkEnsemble([tensors(layer, device) for layer in state["networks"]]),
            groups=[FieldGroup.from_state(group, device) for group in state["groups"]],
            device=device,
            record=state["record"],
            **{
                key: tensors(state[key], device)
                for key in ("linear", "share", "lengths", "runs", "mse", "error")
            },
        )
