"""A model that has been told the results of a few more runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.model.base import Model, restore
from icflib.model.prediction import Spread

NUGGET = 1e-5
STRETCHES = (1.0, 3.0, 9.0)  # of the model's own lengths: its errors near an optimum are partly a broad bias


class CorrectedModel(Model):
    """`model`, plus a Gaussian process through its errors on the scalars of `runs`.

    Errors are correlated over the model's own `coordinates`, and the spread shrinks near the runs.
    """

    def __init__(self, model: Model, runs: Dataset) -> None:
        self.model, self.runs, self.scaling, self.device = model, runs, model.scaling, model.device
        self.batch_size = model.batch_size
        names = [name for name, y in runs.outputs.items() if y.ndim == 1 and np.isfinite(y).all()]
        u, truth = model.scaled_inputs(runs), self.scaling.scale_outputs(runs)
        with torch.no_grad():
            self.at, centre = model.coordinates(u), model.centre(u, names)
        self.factor = torch.linalg.cholesky(self._kernel(u) + NUGGET * torch.eye(len(u), device=self.device))
        self.solved = {
            name: torch.cholesky_solve((truth[name] - centre[name]).to(self.device)[:, None], self.factor)
            for name in names
        }

    def _kernel(self, u: Tensor) -> Tensor:
        """The mean of Matérn 5/2 kernels, `(N, runs)`."""
        r2 = 5 * (self.model.coordinates(u)[:, None] - self.at).square().sum(-1).double()
        r = (r2 + 1e-14).sqrt()[..., None] / r2.new_tensor(STRETCHES)
        return ((1 + r + r**2 / 3) * torch.exp(-r)).mean(-1)

    def coordinates(self, u: Tensor) -> Tensor:
        return self.model.coordinates(u)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        kernel, found = self._kernel(u), self.model.scaled(u, fields)
        return found | {n: found[n] + (kernel @ self.solved[n])[:, 0] for n in fields if n in self.solved}

    def _left(self, u: Tensor) -> Tensor:
        """The share of a standard deviation that the runs leave, `(N,)`."""
        explained = torch.linalg.solve_triangular(self.factor, self._kernel(u).T, upper=False)
        return (1 - explained.square().sum(0)).clamp_min(NUGGET).sqrt().detach().cpu()

    def disagreement(self, u: Tensor, scalars: Sequence[str]) -> Tensor:
        return self.model.disagreement(u, scalars) * self._left(u)[:, None]

    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        left = self._left(u)
        return {
            name: replace(own, model=own.model * left) if name in self.solved else own
            for name, own in self.model.spread_at(u, fields).items()
        }

    def state(self) -> dict[str, Any]:
        return {"model": self.model.nested_state(), "runs": self.runs.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        return cls(restore(state["model"], device), Dataset(**state["runs"]))
