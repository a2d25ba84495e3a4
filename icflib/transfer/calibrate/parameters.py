"""The posterior of the inputs that the shots lack, by sequential Monte Carlo.

Nothing is linearised in them: the simulation is evaluated at every proposal, and the shifts and the
discrepancy are integrated out. The sampler moves standard normal numbers, which the priors map into bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from icflib.data.scaling import Scaling
from icflib.model.posterior import Posterior
from icflib.model.ranges import Range
from icflib.runtime import stop_if_cancelled
from icflib.transfer.calibrate.sampling import resample, temper
from icflib.transfer.unmeasured import Unmeasured

KEPT_SWEEPS = 4
EVEN = 1e3  # a standard deviation that makes a bounded normal prior flat


@dataclass
class Parameters:
    """The free unmeasured inputs, in scaled units. Each has one value, or one for each shot."""

    names: list[str]
    columns: Tensor
    priors: Tensor  # (4, inputs): the low and high bounds, and the mean and standard deviation before them
    per_shot: Tensor
    shots: int

    @classmethod
    def of(cls, scaling: Scaling, unmeasured: Unmeasured, shots: int) -> Parameters:
        names, rows = [name for name, own in unmeasured.priors.items() if own["low"] < own["high"]], []
        for name in names:
            field, own, value = scaling.inputs[name], unmeasured.priors[name], unmeasured.nominal[name]
            scaled = field.scale(torch.tensor([own["low"], own["high"], value], dtype=torch.float64))
            rows.append([*scaled.tolist(), own.get("std", EVEN * field.slope(value)) / field.slope(value)])
        columns = torch.tensor([scaling.columns(name).start for name in names], dtype=torch.long)
        per_shot = torch.tensor([unmeasured.priors[name]["per_shot"] for name in names], dtype=torch.bool)
        return cls(names, columns, torch.tensor(rows, dtype=torch.float64).reshape(-1, 4).T, per_shot, shots)

    @property
    def size(self) -> int:
        return len(self.names) + int(self.per_shot.sum()) * (self.shots - 1)

    def bounded(self, normal: Tensor) -> Tensor:
        """`(..., inputs)` from standard normal numbers to the priors."""
        low, high, mean, std = self.priors
        first, last = ndtr((low - mean) / std), ndtr((high - mean) / std)
        return (mean + std * ndtri(first.lerp(last, ndtr(normal)))).clamp(low, high)

    def values(self, normal: Tensor) -> Tensor:
        """From `(draws, size)` to each shot's values, `(draws, shots, inputs)`."""
        parts = normal.split([self.shots if each else 1 for each in self.per_shot], 1)
        return self.bounded(torch.stack([part.expand(-1, self.shots) for part in parts], -1))

    def prior(self, count: int, rng: torch.Generator) -> Tensor:
        """`(count, inputs)`, spread evenly over each prior."""
        order = torch.rand(count, len(self.names), generator=rng).argsort(0)
        return self.bounded(ndtri((order.double() + 0.5) / count))

    def placed(self, u: Tensor, values: Tensor) -> Tensor:
        """The inputs `(N, columns)` with each draw of values `(draws, N or 1, inputs)`."""
        values = values.expand(-1, len(u), -1)
        return u.expand(len(values), -1, -1).index_copy(2, self.columns.to(u.device), values.to(u))

    def posterior(self, scaling: Scaling, labels: list[str], values: Tensor) -> Posterior:
        """In physical units. For an input that differs by shot, the bare name is a new shot's value."""
        samples, priors, ranges, prior = {}, {}, {}, self.prior(len(values), torch.Generator().manual_seed(0))
        for index, name in enumerate(self.names):
            field = scaling.inputs[name]
            columns = {name: values[:, 0, index]}
            if self.per_shot[index]:
                own = {f"{name} [{label}]": column for label, column in zip(labels, values[..., index].T)}
                columns = {name: prior[:, index], **own}
            low, high = field.unscale(self.priors[:2, index]).tolist()
            for key, column in columns.items():
                samples[key], priors[key] = (field.unscale(x).numpy() for x in (column, prior[:, index]))
                ranges[key] = Range(low, high, field.log)
        cautions = [
            f"{key} is pressed against its {side} bound."
            for key, own in ranges.items()
            for side, edge in (("lower", 0), ("upper", 1))
            if (abs(own.share(samples[key]) - edge) < 0.02).mean() > 0.3
        ]
        return Posterior(samples=samples, prior=priors, ranges=ranges, cautions=cautions)


def sequential_monte_carlo(
    log_likelihood: Callable[[Tensor], Tensor], size: int, count: int, rng: torch.Generator
) -> Tensor:
    """Draws `(KEPT_SWEEPS × count, size)` of a posterior whose prior is standard normal.

    The likelihood is brought in by steps. After each, particles are resampled and then moved by Metropolis
    proposals: in turn about the population's own Gaussian, and along the difference of two other particles.
    """

    def normal() -> Tensor:
        return torch.randn(count, size, generator=rng).double()

    z, power, kept = normal(), 0.0, list[Tensor]()
    logs = log_likelihood(z)
    while len(kept) < KEPT_SWEEPS:
        if power < 1:
            step = temper(logs, 0.4 * count, 1 - power)
            rows, power = resample(step * logs, count, rng), 1.0 if power + step > 1 - 1e-6 else power + step
            z, logs = z[rows], logs[rows]
        mean = z.mean(0)
        root = torch.linalg.cholesky(torch.atleast_2d(z.T.cov()) + torch.diag(0.01 * z.var(0) + 1e-20))
        for move in range(min(3 + size, 12)):
            stop_if_cancelled()
            reach = 10 ** -torch.rand(count, 1, generator=rng).double()
            if move % 3 == 2:
                first, second = (z[torch.randperm(count, generator=rng)] for _ in range(2))
                proposal, correction = z + reach * (first - second), 0 * logs
            else:
                old = torch.linalg.solve_triangular(root, (z - mean).T, upper=False).T
                new = (1 - reach).sqrt() * old + reach.sqrt() * normal()
                proposal, correction = mean + new @ root.T, (new**2 - old**2).sum(1) / 2
            proposed = log_likelihood(proposal)
            gain = power * (proposed - logs) + (z**2 - proposal**2).sum(1) / 2 + correction
            taken = torch.rand(count, generator=rng).log() < gain
            z, logs = torch.where(taken[:, None], proposal, z), torch.where(taken, proposed, logs)
        kept += [z] * (power == 1)
    return torch.cat(kept)
