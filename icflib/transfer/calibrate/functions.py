"""The posterior of the shifts and discrepancies, as weighted sums that are quick to evaluate anywhere.

A draw is a function from the prior, plus the correction that makes it fit the shots (Matheron's rule).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from icflib.model.random_functions import waves
from icflib.transfer.calibrate.accounts import Accounts, Places
from icflib.transfer.calibrate.observations import Evidence, Linearisation

WAVES = 8  # in each account, for each of the two terms that have no features


@dataclass
class Functions:
    """For M accounts of K shifts, P patterns and B bands. Weights multiply the `basis`."""

    accounts: Accounts
    shots: Places
    means: Tensor  # (M, basis, K + P)
    smoothers: Tensor  # (M, basis, B, n): a band's mean is these sums times the shots' values in it
    draws: Tensor  # (M, basis and waves, K + P + B, draws); a band's are of its error
    frequencies: list[Tensor]  # of the waves: (M, D, WAVES) and (M, coordinates, WAVES)

    @classmethod
    def fit(
        cls, accounts: Accounts, shots: Linearisation, y: Tensor, draws: int, rng: torch.Generator
    ) -> Functions:
        """`y` `(M, P, n)` is what each account has to explain."""
        places, count = shots.places, len(accounts)

        def normal(*shape: int) -> Tensor:
            return torch.randn(count, *shape, generator=rng).double()

        frequencies = [normal(x.shape[1], WAVES) for x in (places.description, places.coordinates)]
        evidence, features, envelope = (
            Evidence(shots, accounts),
            accounts.features(places),
            accounts.envelope(places).mT,
        )
        directions, coupled = shots.jacobian.shape[2], evidence.weights.shape[1]
        variances = accounts.variances

        def weights(solved: Tensor, rows: slice) -> Tensor:
            """From Σ⁻¹ y (M, functions, n, any) to (M, basis, functions, any)."""
            solved, own = solved * envelope[:, rows, :, None], variances[:, rows, :, None]
            parts = [
                own[:, :, :-2] * (features.mT[:, None] @ solved),
                own[:, :, -2:-1] * solved,
                own[:, :, -1:] * solved,
            ]
            return torch.cat(parts, 2).transpose(1, 2)

        sizes = torch.cat(
            [variances[..., :-2], variances[..., -2:].repeat_interleave(2 * WAVES, -1)], -1
        ).sqrt()
        prior = sizes[..., None] * normal(
            *sizes.shape[1:], draws
        )  # (M, functions, features and waves, draws)
        at_shots = torch.cat([features, *_waves(accounts, frequencies, places)], -1)[:, None] @ prior
        noise = accounts.noise(envelope, shots.bars).sqrt()[..., None] * normal(*at_shots.shape[1:])
        shifts, errors, bands = (at_shots * envelope[..., None] + noise).tensor_split(
            [directions, coupled], 1
        )
        left = y[..., None] - errors - torch.einsum("pik,mkir->mpir", shots.jacobian, shifts)
        seen = shots.measured[..., None]
        solved = evidence.system.solve(torch.cat([y[..., None], left], -1) * seen[: y.shape[1]])
        inverses = evidence.band_inverses * seen[y.shape[1] :]
        drawn = weights(torch.cat([solved[..., 1:], -inverses @ bands], 1), slice(None))
        own, waved = prior.transpose(1, 2).tensor_split([features.shape[2]], 1)
        drawn[:, : features.shape[2]] += own
        means, smoothers = (
            weights(solved[..., :1], slice(coupled))[..., 0],
            weights(inverses, slice(coupled, None)),
        )
        means, smoothers = means.contiguous(), smoothers.contiguous()  # as after loading, so rounding agrees
        return cls(accounts, places, means, smoothers, torch.cat([drawn, waved], 1), frequencies)

    def basis(self, at: Places) -> list[Tensor]:
        return [self.accounts.features(at), *self.accounts.kernels(at, self.shots)]

    def mean(self, at: Places) -> tuple[Tensor, Tensor]:
        """The shifts and patterns `(N, K + P)`, and each shot's weight in each band `(N, B, n)`."""
        basis, envelope = torch.cat(self.basis(at), -1), self.accounts.envelope(at)
        coupled = self.means.shape[2]
        bands = (basis @ self.smoothers.flatten(2)).unflatten(2, self.smoothers.shape[2:])
        return (basis @ self.means * envelope[..., :coupled]).mean(0), (
            bands * envelope[..., coupled:, None]
        ).mean(0)

    def errors(self, at: Places) -> Tensor:
        """Every draw of every function, less the mean: `(N, functions, draws)`."""
        basis = torch.cat([*self.basis(at), *_waves(self.accounts, self.frequencies, at)], -1)
        envelope, coupled = self.accounts.envelope(at), self.means.shape[2]
        drawn = (basis @ self.draws.flatten(2)).unflatten(2, self.draws.shape[2:]) * envelope[..., None]
        mean = (basis[..., : self.means.shape[1]] @ self.means * envelope[..., :coupled]).mean(0)
        drawn[:, :, :coupled] -= mean[..., None]
        return drawn.permute(1, 2, 3, 0).flatten(2)


def _waves(accounts: Accounts, frequencies: list[Tensor], at: Places) -> list[Tensor]:
    return [
        waves(at.description * accounts.frequencies[:, None], frequencies[0]),
        waves(at.coordinates, frequencies[1]),
    ]
