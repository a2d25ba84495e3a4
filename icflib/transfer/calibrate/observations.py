"""The shots as calibration sees them: components of what the shifted simulation leaves unexplained."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.transfer.calibrate.accounts import Accounts, Places
from icflib.transfer.calibrate.components import Components
from icflib.transfer.calibrate.evidence import factorise, inverse, log_determinant, system
from icflib.transfer.calibrate.simulation import Simulation

PRECISION = 1e-9  # the least variance of any component
BAND_COUNT = 8  # the most independent values that a band of one shot counts as
SOME = 16  # shots whose derivatives are taken at once, and from which patterns are found


class Observations:
    """Scaled values and squared error bars by field, each `(n, values)`, and their components."""

    def __init__(self, simulation: Simulation, shots: Dataset, u: Tensor) -> None:
        scaling, self.simulation = simulation.base.scaling, simulation
        self.values, bars = (
            {name: z.double().reshape(len(u), -1) for name, z in part.items()}
            for part in (scaling.scale_outputs(shots), scaling.scale_errors(shots))
        )
        self.bars = {
            name: own.square().masked_fill(self.values[name].isnan(), torch.nan) for name, own in bars.items()
        }
        self.rows = torch.stack([z.isfinite().any(1) for z in self.values.values()]).any(
            0
        )  # that have values
        some = u[self.rows][:: 1 + (int(self.rows.sum()) - 1) // SOME]
        slopes = simulation.slopes(some, some.new_zeros(len(some), simulation.directions))
        weights = torch.where(torch.arange(simulation.directions) < len(simulation.movable), 0.3, 1.0)
        self.components = {
            name: Components.of(field.shape, field.variance, (slopes[name] * weights[:, None]).flatten(0, 1))
            for name, field in scaling.fields.items()
        }

    def by_function(self, patterns: Mapping[str, Tensor], bands: Mapping[str, Tensor]) -> Tensor:
        shifts = next(iter(patterns.values())).new_zeros(self.simulation.directions)
        return torch.cat([shifts, *patterns.values(), *bands.values()])

    @cached_property
    def own(self) -> Tensor:
        """`(scalars, functions)`: 1 where the function is that scalar's discrepancy."""
        names = [None] * self.simulation.directions + self.owners
        rows = [[name == scalar for name in names] for scalar in self.simulation.scalars]
        return torch.tensor(rows, dtype=torch.float64).reshape(-1, len(names))

    @cached_property
    def owners(self) -> list[str]:
        """The field of each pattern, and then of each band."""
        patterns = [name for name, own in self.components.items() for _ in own.patterns]
        return patterns + [name for name, own in self.components.items() for _ in own.masks]

    @property
    def has_bars(self) -> Tensor:
        return torch.tensor([bool((self.bars[name] > 0).any()) for name in self.owners])

    def base_error(self, u: Tensor) -> Tensor:
        """The base model's mean squared error at these inputs, in the unit of each function."""
        base, patterns, bands = self.simulation.base, {}, {}
        for name, spread in base.spread_at(u.to(base.device), list(self.values)).items():
            own, errors = self.components[name], spread.residuals.double().nan_to_num()[:32]
            errors = errors.reshape(len(errors), -1) + 1e-100
            errors *= (spread.model.double().nan_to_num().square().mean() / errors.square().mean()).sqrt()
            patterns[name] = own.coefficients(errors).square().mean(0)
            bands[name] = own.bands(errors).square().mean((1, 2)) / self.band_units[name] ** 2
        return self.by_function(patterns, bands)

    def coefficients(self, fields: Mapping[str, Tensor]) -> Tensor:
        """From every field's `(..., values)` to `(..., patterns)`."""
        return torch.cat([own.coefficients(fields[name]) for name, own in self.components.items()], -1)

    def residuals(self, u: Tensor, shifts: Tensor) -> dict[str, Tensor]:
        """What is left at inputs `(..., n, columns)` after shifts `(n, directions)`.

        A missing point of a signal or image takes the other shots' mean.
        """
        every = shifts.expand(*u.shape[:-1], -1).flatten(0, -2)
        found = {}
        for name, guess in self.simulation(u.flatten(0, -2), every, list(self.values)).items():
            left = self.values[name] - guess.unflatten(0, u.shape[:-1])
            found[name] = torch.where(left.isnan(), left.nanmean(-2, keepdim=True), left).nan_to_num()
        return found

    def linearise(self, u: Tensor, shifts: Tensor, places: Places) -> Linearisation:
        residuals = self.residuals(u, shifts)
        parts = zip(u.split(SOME), shifts.split(SOME))
        jacobian = torch.cat([self.coefficients(self.simulation.slopes(*part)) for part in parts]).permute(
            2, 0, 1
        )
        bands = {name: own.bands(residuals[name]) for name, own in self.components.items()}
        measured: tuple[list[Tensor], list[Tensor]] = [], []
        bars: tuple[list[Tensor], list[Tensor]] = [], []
        counts, units = [], {}
        for name, own in self.components.items():
            seen, squares = ~self.values[name].isnan(), self.bars[name]
            squares = torch.where(squares.isnan(), squares.nanmedian(0).values, squares).nan_to_num()
            sizes = torch.from_numpy(
                own.masks.reshape(len(own.masks), -1 if len(own.masks) else 0).sum(1)
            ).double()
            units[name] = (bands[name].square().mean((1, 2)) + PRECISION * own.unit**2).sqrt() * 3
            measured[0].append(seen.T if len(sizes) == 0 else seen.any(1).expand(len(own.patterns), -1))
            measured[1].append(seen.any(1).expand(len(sizes), -1))
            bars[0].append(own.patterns.square() @ squares.T / own.unit**2)
            bars[1].append((sizes / sizes.sum() / units[name] ** 2)[:, None] * squares.mean(1))
            counts.append(sizes.sqrt().clamp(max=BAND_COUNT))
        seen = torch.cat(measured[0])
        jacobian = jacobian * seen[..., None]
        y = self.coefficients(residuals).T * seen + (jacobian * shifts).sum(-1)
        grams = torch.cat([b @ b.mT / b.shape[2] / units[k][:, None, None] ** 2 for k, b in bands.items()])
        noise = torch.cat([0 * shifts.T, torch.cat(bars[0] + bars[1]) + PRECISION])
        self.bands, self.band_units = bands, units
        return Linearisation(
            places, y, jacobian, grams, torch.cat(counts), torch.cat(measured[0] + measured[1]), noise
        )


@dataclass
class Linearisation:
    """The shots, near some shifts: y and J of `evidence` for the P patterns, and the B bands' moments."""

    places: Places
    y: Tensor  # (P, n)
    jacobian: Tensor  # (P, n, K)
    grams: Tensor  # (B, n, n): the mean product of two shots' values in the band
    counts: Tensor  # (B,): how many independent values that counts as
    measured: Tensor  # (P + B, n)
    bars: Tensor  # (K + P + B, n)

    def __getitem__(self, rows: Any) -> Linearisation:
        """Some of the shots."""
        y, jacobian, measured, bars = (x[:, rows] for x in (self.y, self.jacobian, self.measured, self.bars))
        return Linearisation(
            self.places[rows], y, jacobian, self.grams[:, rows][..., rows], self.counts, measured, bars
        )


class Evidence:
    """The probability of the shots under each of M accounts."""

    def __init__(self, shots: Linearisation, accounts: Accounts) -> None:
        (patterns, count, directions), self.shots = shots.jacobian.shape, shots
        measured = torch.cat([shots.measured.new_ones(directions, count), shots.measured])
        self.pairs = measured[:, :, None] & measured[:, None]  # a missing value is cut off from the rest
        self.covariances = torch.where(
            self.pairs, accounts.covariances(shots.places, shots.bars), torch.eye(count)
        )
        shifts, errors, bands = self.covariances.detach().tensor_split([directions, directions + patterns], 1)
        self.system, factors = system(shots.jacobian, shifts, errors), factorise(bands)
        self.band_inverses, self.band_determinants = inverse(factors), log_determinant(factors)
        self.weights = self.system.solve(shots.y[None, ..., None].expand(len(accounts), -1, -1, -1))

    def of_patterns(self, y: Tensor | None = None) -> Tensor:
        """log p(y), but for a constant: `(M, any)` from y `(P, n, any)`, which by default is the shots'."""
        weights = self.weights if y is None else self.system.solve(y.expand(len(self.weights), -1, -1, -1))
        y = self.shots.y[..., None] if y is None else y
        return -((weights[:, -len(y) :] * y).sum((1, 2)) + self.system.log_determinant[:, None]) / 2

    def log_probability(self) -> Tensor:
        misfit = (self.band_inverses * self.shots.grams * self.pairs[self.weights.shape[1] :]).sum((2, 3))
        return self.of_patterns()[:, 0] - (misfit + self.band_determinants) @ self.shots.counts / 2

    def gradient(self) -> Tensor:
        """Of `log_probability`, by the covariances."""
        bands = self.band_inverses @ self.shots.grams @ self.band_inverses - self.band_inverses
        patterns = self.weights @ self.weights.mT - self.system.precisions()
        return torch.cat([patterns, bands * self.shots.counts[:, None, None]], 1) / 2

    def studentised(self) -> Tensor:
        """Each value's leave-one-out error, over the typical one of the other shots without it: `(M, P, n)`.

        The largest of the others is left out too, so that two wrong values do not hide each other.
        """
        patterns, measured = len(self.shots.y), self.shots.measured[: len(self.shots.y)]
        precision, weights = self.system.precisions()[:, -patterns:], self.weights[:, -patterns:, :, 0]
        own = precision.diagonal(dim1=2, dim2=3).clamp(min=1e-300)
        rest = weights[:, :, None] - precision * (weights / own)[..., None]  # [i, j]: of j, without i
        squares = rest**2 / (own[:, :, None] - precision**2 / own[..., None]).clamp(min=1e-300)
        squares = squares * (measured[:, None] & ~torch.eye(own.shape[2], dtype=torch.bool))
        others = measured.sum(1, keepdim=True) - 1
        typical = (squares.sum(3) - squares.amax(3) * (others > 4)) / (others - (others > 4).long()).clamp(
            min=1
        )
        return (weights**2 / own / (typical + 1e-4)).sqrt().nan_to_num() * (measured & (others > 1))
