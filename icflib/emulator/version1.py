"""Emulators in files of format version 1, which have other error bars and keep them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.emulator.gaussian_process import GaussianProcess, Kernel
from icflib.emulator.targets import MAX_KERNELS
from icflib.model.base import ERROR_LENGTH, tensors
from icflib.model.prediction import MAX_RESIDUALS, Spread

NEIGHBOURS, DOF = 16, 4.0


@dataclass
class Version1Errors:
    """A process's variance, times the mean of the squared `ratios` of held-out errors to it nearby."""

    process: GaussianProcess
    fields: dict[str, dict[str, Any]]  # each has `ratios` (runs, values), and a factor `widen`

    def spread(self, u: Tensor, names: Sequence[str]) -> dict[str, Spread]:
        variance, spread = self.process.variance(u)[:, None], {}
        for name in names:
            ratios = self.fields[name]["ratios"]
            local = torch.cat([self.process.nearness(part, NEIGHBOURS) @ ratios**2 for part in u.split(1024)])
            model = (self.fields[name]["widen"] * (local * variance).sqrt()).cpu()
            kept = ratios[:: 1 + len(ratios) // MAX_RESIDUALS].cpu()
            spread[name] = Spread(model, torch.zeros_like(model), kept, DOF)
        return spread

    def state(self) -> dict[str, Any]:
        return {"weights": self.process.kernel.weights, "u": self.process.u, "fields": self.fields}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Version1Errors:
        own = tensors(state, device)
        return cls(GaussianProcess(Kernel(own["weights"]), own["u"], own["u"][:, :0]), own["fields"])


def migrated(old: Mapping[str, Any]) -> dict[str, Any]:
    """The state of a version 1 emulator, in the present layout."""
    u, share, names = old["u"], old["share"], list(old["codes"])
    shared, groups, start = len(names) > MAX_KERNELS, [], 0
    for own, members in zip([names] if shared else [[name] for name in names], old["processes"]):
        weight = (1 - share[start : (start := start + members[0][1].shape[1])]) / len(members)
        processes = [{"kernel": {"weights": w}, "u": u, "solved": weight * solved} for w, solved in members]
        errors = {"weights": members[0][0], "u": u, "fields": {name: old["errors"][name] for name in own}}
        groups.append({"processes": processes, "errors": errors})
    return {
        **{key: old[key] for key in ("scaling", "codes", "share", "mse", "error")},
        "shared": shared,
        "groups": groups,
        "networks": old["committee"],
        "linear": np.zeros((u.shape[1] + 1, len(share))),
        "lengths": np.full(u.shape[1], ERROR_LENGTH * u.shape[1] ** 0.5),
        "record": {},
        "runs": len(u),
    }
