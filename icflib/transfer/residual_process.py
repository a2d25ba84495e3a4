"""A plain Gaussian process on the residuals: the strongest of the controls, and the usual first choice.

For each field the kernel is constant + linear + squared-exponential + noise, on standardised inputs. Its four
sizes and its length are at their posterior mode, under wide log-normal priors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.model.base import Model
from icflib.model.prediction import Spread
from icflib.transfer.unmeasured import UNIFORM_STD

PRIOR_MEDIANS = np.log(
    [1, 0.5, 0.5, 0.2, 1]
)  # the sizes over the residuals' root mean square, and the length
PRIOR_WIDTHS = np.array([1.5, 1.5, 1.5, 1.5, 1])
MOST_FOR_SIZES = 200  # shots


def _terms(a: Tensor, b: Tensor, length: float) -> tuple[Tensor, Tensor]:
    """The three kernels `(3, A, B)`, and the squared distances in lengths."""
    linear = a @ b.T
    distances = (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * linear) / length**2
    return torch.stack([torch.ones_like(linear), linear, (-distances / 2).exp()]), distances


def _mode(x: Tensor, y: Tensor) -> np.ndarray:
    """The four sizes and the length, for values `(n, columns)` with a mean square of 1."""
    from scipy.optimize import minimize

    moment, eye, weight = (y @ y.T / y.shape[1]).numpy(), np.eye(len(y)), min(y.shape[1], 8)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        terms, distances = (t.numpy() for t in _terms(x, x, np.exp(logs[4])))
        parts = np.exp(2 * logs[:4])[:, None, None] * np.concatenate([terms, eye[None]])
        covariance = parts.sum(0) + 1e-9 * eye
        inverse, pull = np.linalg.inv(covariance), (logs - PRIOR_MEDIANS) / PRIOR_WIDTHS
        slope = inverse - inverse @ moment @ inverse
        gradient = [*(parts * slope).sum((1, 2)), (parts[2] * distances * slope).sum() / 2]
        misfit = (np.linalg.slogdet(covariance)[1] + (inverse * moment).sum()) / 2
        return weight * misfit + pull @ pull / 2, weight * np.array(gradient) + pull / PRIOR_WIDTHS

    return np.exp(minimize(loss, PRIOR_MEDIANS, jac=True, method="L-BFGS-B", bounds=[(-9, 5)] * 5).x)


@dataclass
class FieldProcess:
    x: Tensor
    sizes: Tensor  # of the three terms and the noise, as variances
    length: float
    inverse: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor) -> FieldProcess:
        seen = (~y.isnan()).any(1)
        x, y = x[seen], torch.where(y.isnan(), y.nanmean(0), y)[seen].nan_to_num()
        size, step = float(y.square().mean().nan_to_num()) ** 0.5 + 1e-12, 1 + len(y) // MOST_FOR_SIZES
        *sizes, length = _mode(x[::step], y[::step] / size)
        variances = (size * x.new_tensor(sizes)) ** 2
        covariance = torch.tensordot(variances[:3], _terms(x, x, length)[0], 1)
        inverse = torch.linalg.inv(covariance + (variances[3] + 1e-9 * size**2) * torch.eye(len(x)))
        return cls(x, variances, length, inverse, inverse @ y)

    def cross(self, x: Tensor) -> Tensor:
        return torch.tensordot(self.sizes[:3], _terms(x, self.x, self.length)[0], 1)

    def variance(self, x: Tensor) -> Tensor:
        prior, cross = self.sizes[0] + self.sizes[1] * x.square().sum(1) + self.sizes[2], self.cross(x)
        return (prior - (cross @ self.inverse * cross).sum(1)).clamp(min=0)


class ResidualProcess(Model):
    """The `base` plus a process for each field. With `alone`, the shots' mean takes the base's place."""

    def __init__(self, base: Model, shots: Dataset, alone: bool = False) -> None:
        self.base, self.scaling, self.device = base, base.scaling, base.device
        u, values = base.scaled_inputs(shots).cpu(), base.scaling.scale_outputs(shots)
        self.middle = u.mean(0)
        self.unit = float((u - self.middle).square().sum(1).mean().sqrt()) or UNIFORM_STD
        self.means = (
            {name: z.double().nanmean(0).nan_to_num(0.5) for name, z in values.items()} if alone else None
        )
        guesses = self.means or base.centre(u.to(self.device), list(values))
        residuals = {name: (z.double() - guesses[name]).reshape(len(u), -1) for name, z in values.items()}
        self.processes = {name: FieldProcess.fit(self._standard(u), y) for name, y in residuals.items()}

    def _standard(self, u: Tensor) -> Tensor:
        return (u.cpu() - self.middle) / self.unit

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        guesses, found = self.means or self.base.scaled(u, fields), {}
        for name in fields:
            own = self.processes[name]
            residual = (own.cross(self._standard(u)) @ own.weights).reshape(
                len(u), *self.scaling.fields[name].shape
            )
            found[name] = guesses[name].to(u.device) + residual.to(u.device)
        return found

    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        spread = {}
        for name in fields:
            own, ones = self.processes[name], torch.ones(self.scaling.fields[name].shape, dtype=torch.float64)
            model = torch.tensordot(own.variance(self._standard(u.detach())).sqrt(), ones, 0)
            spread[name] = Spread(model, own.sizes[3].sqrt() * ones[None], 0 * ones[None])
        return spread
