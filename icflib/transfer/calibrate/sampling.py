"""Sample accounts of the gap from their posterior.

Many accounts are drawn from the prior and weighted by the probability of the shots (importance sampling).
Where the shots say so much that a few would take all the weight, Langevin dynamics moves them on.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from icflib.runtime import stop_if_cancelled
from icflib.transfer.calibrate.observations import Evidence, Linearisation
from icflib.transfer.calibrate.sizes import SizePrior

STEP, LONGEST_STEP = 0.5, 0.35  # of the Langevin chains, in standard deviations of the prior
KEPT_VELOCITY = 0.85


def effective_count(logs: Tensor) -> float:
    """How many equal weights the weights `exp(logs)` are worth."""
    return float(1 / logs.softmax(0).square().sum())


def temper(logs: Tensor, count: float, most: float = 1.0) -> float:
    """The largest power, up to `most`, of the weights `exp(logs)` at which they are worth `count`."""
    powers = most * torch.logspace(0, -9, 120)
    return next(
        (float(power) for power in powers if effective_count(power * logs) >= count), float(powers[-1])
    )


def resample(logs: Tensor, count: int, rng: torch.Generator) -> Tensor:
    """Systematic resampling: `count` rows, each as often as its weight deserves."""
    marks = (torch.arange(count) + torch.rand(1, generator=rng)) / count
    return torch.searchsorted(logs.softmax(0).cumsum(0), marks.double()).clamp(max=len(logs) - 1)


def weigh(prior: SizePrior, shots: Linearisation, normal: Tensor) -> Tensor:
    """The log probability of the shots under each account."""
    size = max(1, 2**18 // shots.bars.numel() // shots.bars.shape[1])
    return torch.cat([Evidence(shots, prior(part)).log_probability() for part in normal.split(size)])


@dataclass
class Langevin:
    """Chains with momentum. Each coordinate's mass is its stiffness, from how its force varies among them."""

    normal: Tensor  # (chains, numbers)
    rng: torch.Generator

    def __post_init__(self) -> None:
        self.velocity = torch.zeros_like(self.normal)
        self.stiffness: Tensor | None = None

    def advance(self, prior: SizePrior, shots: Linearisation, steps: int) -> Tensor:
        for _ in range(steps):
            stop_if_cancelled()
            normal = self.normal.requires_grad_()
            with torch.enable_grad():
                evidence = Evidence(shots, prior(normal))
            (force,) = torch.autograd.grad(evidence.covariances, normal, evidence.gradient())
            force, normal = force.nan_to_num() - normal.detach(), normal.detach()
            varied = force.var(0)
            self.stiffness = varied if self.stiffness is None else self.stiffness.lerp(varied, 0.3)
            root = (self.stiffness + 1).sqrt()
            kick = torch.randn(normal.shape, generator=self.rng) * (1 - KEPT_VELOCITY**2) ** 0.5
            self.velocity = self.velocity + STEP * (force / root).clamp(-10, 10)
            before, self.velocity = self.velocity, KEPT_VELOCITY * self.velocity + kick
            self.normal = normal + (STEP * (before + self.velocity) / 2 / root).clamp(
                -LONGEST_STEP, LONGEST_STEP
            )
        return self.normal
