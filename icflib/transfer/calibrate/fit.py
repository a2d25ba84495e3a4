"""What calibration found, and the predictions that follow from it. All of it stays on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from icflib.transfer.calibrate.accounts import Places
from icflib.transfer.calibrate.components import Components
from icflib.transfer.calibrate.description import Description, Scalars
from icflib.transfer.calibrate.error_bars import ErrorBars
from icflib.transfer.calibrate.functions import Functions
from icflib.transfer.calibrate.parameters import Parameters
from icflib.transfer.calibrate.simulation import Simulation


@dataclass
class Doubt:
    """A measurement that was set aside. Near its shot, the truth may be as far off as it was."""

    description: Tensor  # (D,): of that shot
    reach: float
    residual: Tensor  # (values,)

    def at(self, places: Places) -> Tensor:
        """A standard deviation `(N, values)`, with the residual's signs."""
        distances = (places.description - self.description).square().sum(1, keepdim=True)
        return (-distances / (2 * self.reach**2)).exp() * self.residual * 0.65


@dataclass
class FieldFit:
    """What one field needs, beside the functions."""

    components: Components
    bands: Tensor  # (bands, n, values): what the shifts and patterns leave of each shot
    profiles: Tensor  # (bands, values): the variance of each value, for each unit of a band's
    bars: ErrorBars
    base_error: Tensor  # (values,): the base's mean squared error at the shots, which the functions hold
    dof: float  # of Student's t
    factor: float = 1.0  # from the draws' root mean square to the scale of that t
    doubts: list[Doubt] = field(default_factory=list)

    @property
    def vectors(self) -> Tensor:
        """The change of the field for one unit of each pattern."""
        return self.components.patterns * self.components.unit


class Evaluation(NamedTuple):
    """The mean prediction at N points."""

    places: Places
    inputs: Tensor  # (versions, N, columns): of the base, before any shift
    shifts: Tensor  # (N, K)
    fields: dict[str, Tensor]  # (versions, N, values)


@dataclass
class Fit:
    description: Description
    functions: Functions
    slopes: Tensor  # (1 + D, P, K): the patterns' response to shifts, as a linear function of the description
    fields: dict[str, FieldFit]
    parameters: Parameters
    samples: Tensor  # (draws, shots, parameters): the posterior of θ
    central: Tensor  # (parameters,): the θ at which points are described
    versions: Tensor  # (versions, parameters): the draws of θ over which predictions are averaged

    @cached_property
    def rows(self) -> dict[str, tuple[slice, slice]]:
        """Each field's patterns and bands, among all the patterns and then all the bands."""
        sizes = [len(own.vectors) for own in self.fields.values()] + [
            len(own.bands) for own in self.fields.values()
        ]
        ends = list(accumulate(sizes, initial=0))
        parts = list(map(slice, ends, ends[1:]))
        return dict(zip(self.fields, zip(parts, parts[len(self.fields) :])))

    def described(self, u: Tensor) -> Tensor:
        return self.parameters.placed(u, self.central[None, None])[0]

    def evaluate(
        self,
        simulation: Simulation,
        u: Tensor,
        fields: Sequence[str],
        given: bool = False,
        scalars: Scalars | None = None,
    ) -> Evaluation:
        """At the base's inputs `u`. Unless θ is `given` there, each version of it takes its place in turn.

        `scalars` are as for the description of `described(u)`.
        """
        places = self.description(simulation, self.described(u), scalars)
        inputs = u[None] if given else self.parameters.placed(u, self.versions[:, None])
        means, smoothers = self.functions.mean(places)
        shifts, patterns = means.tensor_split([simulation.directions], 1)
        shifts, first = shifts.clamp(-1, 1), patterns.shape[1]
        known = scalars if scalars and not len(simulation.movable) else {}
        rest = [name for name in fields if name not in known]
        found = known | simulation(inputs.flatten(0, 1), shifts.repeat(len(inputs), 1), rest)
        for name in fields:
            own, (of_patterns, of_bands) = self.fields[name], self.rows[name]
            weights = smoothers[:, of_bands.start - first : of_bands.stop - first].flatten(1)
            discrepancy = patterns[:, of_patterns] @ own.vectors + weights @ own.bands.flatten(0, 1)
            found[name] = found[name].unflatten(0, inputs.shape[:2]) + discrepancy
        return Evaluation(places, inputs, shifts, {name: found[name] for name in fields})

    def errors(self, at: Evaluation) -> tuple[Tensor, Tensor]:
        """Of the patterns and bands: draws of the error `(N, P + B, draws)`, and each account's variance from
        shot to shot `(M, N, P + B)`. Shifts act through the patterns' slopes.
        """
        accounts, (_, patterns, directions) = self.functions.accounts, self.slopes.shape
        jacobian = self.slopes[0] + torch.tensordot(at.places.description, self.slopes[1:], 1)
        shifts, errors = self.functions.errors(at.places).tensor_split([directions], 1)
        errors[:, :patterns] += jacobian @ shifts
        for name, z in at.fields.items() if len(at.inputs) > 1 else ():
            version = torch.arange(errors.shape[2]) % len(accounts) % len(z)
            errors[:, self.rows[name][0]] += (
                self.fields[name].components.coefficients(z - z.mean(0))[version].permute(1, 2, 0)
            )
        scatter = (accounts.scatter * accounts.unrest.mean(1, keepdim=True))[:, None] * accounts.envelope(
            at.places
        ) ** 2
        jitter, scatter = scatter.tensor_split([directions], 2)
        scatter[..., :patterns] += torch.einsum("npk,mnk->mnp", jacobian**2, jitter)
        return errors, scatter

    def variances(self, at: Evaluation) -> dict[str, tuple[Tensor, Tensor]]:
        """Each field's variance `(N, values)`: of the functions, and the scatter beyond the error bars."""
        (errors, scatter), found = self.errors(at), {}
        scatter = scatter.mean(0)
        for name in at.fields:
            own, (patterns, bands) = self.fields[name], self.rows[name]
            covariance = (errors[:, patterns] @ errors[:, patterns].mT).flatten(1) / errors.shape[2]
            model = covariance @ (own.vectors[:, None] * own.vectors).flatten(0, 1)
            model += errors[:, bands].square().mean(2) @ own.profiles
            found[name] = (
                model.clamp(min=0),
                scatter[:, patterns] @ own.vectors**2 + scatter[:, bands] @ own.profiles,
            )
        return found

    def draws(self, at: Evaluation, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Normal draws `(count, N, values)` with the covariance of the functions' own draws.

        A band's error takes its signs from a random mixture of the shots' values in that band.
        """
        errors, _ = self.errors(at)
        mix = torch.from_numpy(rng.standard_normal((errors.shape[2], count))) / errors.shape[2] ** 0.5
        found = {}
        for (name, own), child in zip(self.fields.items(), rng.spawn(len(self.fields))):
            if name in at.fields:
                patterns, bands = ((errors[:, rows] @ mix).permute(2, 0, 1) for rows in self.rows[name])
                blend = torch.from_numpy(child.standard_normal((count, own.bands.shape[1])))
                signs = torch.where(blend @ own.bands < 0, -1, 1).transpose(0, 1)
                found[name] = patterns @ own.vectors + bands @ (signs * own.profiles.sqrt())
        return found

    def match_tails(self, at: Evaluation, bars: Tensor, rng: torch.Generator) -> None:
        """Scale each field's t so that its 90% interval holds 90% of the accounts' own draws."""
        from scipy.special import stdtrit

        errors, scatter = self.errors(at)
        noise = scatter + self.functions.accounts.trust[:, None, None] * bars
        noise = noise.repeat(errors.shape[2] // len(noise), 1, 1).permute(1, 2, 0)
        drawn = errors + noise.sqrt() * torch.randn(errors.shape, generator=rng)
        ratios = (drawn.abs() / (errors**2 + noise).mean(2, keepdim=True).sqrt()).numpy()
        for name, own in self.fields.items():
            own.factor = float(np.quantile(ratios[:, self.rows[name][0]], 0.9) / stdtrit(own.dof, 0.95))
