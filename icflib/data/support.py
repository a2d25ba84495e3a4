"""Whether a point is near the simulations, which can fill a small part of their ranges.

Distance is measured in standard deviations along the principal axes of the scaled inputs. A point is far if
its nearest simulation is further away than nearly any simulation's own nearest neighbour is. In
many dimensions that says little, so a point is also far if it lies well beyond them along one of those axes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

AT_RANDOM, REMOTE = 768, 256  # simulations that stand for the rest
THINNEST = 0.05  # of the ranges: the least standard deviation that any direction is given
LEAST_RADIUS = 0.5  # in standard deviations a column, so that the spaces in a coarse grid are not far
LEAST_REACH = 4.0  # in standard deviations along one axis
QUANTILE, MARGIN = 0.98, 1.25
BLOCK = 4096


@dataclass
class Support:
    """Balls of radius 1 about `centres`, in the coordinates `u @ whitening`, within `reach` of their mean."""

    centres: Tensor
    whitening: Tensor
    reach: Tensor

    @classmethod
    def everywhere(cls) -> Support:
        return cls(torch.zeros(0, 0), torch.zeros(0, 0), torch.zeros(0))

    @classmethod
    def fit(cls, u: Tensor) -> Support:
        """From the scaled inputs of up to about a thousand simulations."""
        u = u[torch.from_numpy(np.sort(np.unique(u.numpy(), axis=0, return_index=True)[1]))]
        count, width = u.shape
        if count < 3:
            return cls.everywhere()
        covariance = torch.atleast_2d(u.T.cov())
        trust = count / (count + width**2 / 8)  # few runs in many dimensions show correlations by chance
        covariance = trust * covariance + torch.diag((1 - trust) * covariance.diag() + THINNEST**2)
        variances, directions = torch.linalg.eigh(covariance)
        z = u @ (whitening := directions / variances.sqrt())
        neighbours = torch.cdist(z, z).fill_diagonal_(torch.inf).amin(1)
        radius = max(MARGIN * neighbours.quantile(QUANTILE), LEAST_RADIUS * z.var(0).sum().sqrt())
        reach = (MARGIN * (z - z.mean(0)).abs().amax(0)).clamp(min=LEAST_REACH)
        return cls(z / radius, whitening / radius, reach / radius)

    def distance(self, u: Tensor) -> Tensor:
        """To the nearest simulation, `(N,)`, in a unit in which over 1 is far. It is differentiable."""
        if not len(self.centres):
            return 0 * u.sum(-1)
        z, centres = u @ self.whitening.to(u), self.centres.to(u)
        nearest = [torch.cdist(block, centres).argmin(1) for block in z.detach().split(BLOCK)]
        along = ((z - centres.mean(0)) / self.reach.to(u)).abs().amax(-1)
        return torch.maximum((z - centres[torch.cat(nearest)]).norm(dim=-1), along)

    def far(self, u: Tensor) -> Tensor:
        """`distance(u) > 1`, but quicker: most points are near one of the first few centres."""
        far = torch.zeros(len(u), dtype=torch.bool)
        if not len(self.centres):
            return far
        middle = self.centres.mean(0)
        z, centres = (u @ self.whitening - middle).float(), (self.centres - middle).float()
        stages = [
            (-2 * part.T, part.square().sum(1)) for part in centres.tensor_split([32, 192]) if len(part)
        ]
        for rows in torch.arange(len(u)).split(BLOCK):
            for doubled, squares in stages:
                own = z[rows]
                rows = rows[torch.addmm(squares, own, doubled).amin(1) + own.square().sum(1) > 1]
            far[rows] = True
        return far | (z.abs() > self.reach.float()).any(1)


def representatives(u: Tensor) -> np.ndarray:
    """Rows of `u` that stand for all: some at random, and then the most remote of those far from them."""
    order = np.random.default_rng(0).permutation(len(u))
    if len(u) <= AT_RANDOM + REMOTE:
        return order
    chosen = order[:AT_RANDOM].tolist()
    support = Support.fit(u[chosen])
    if not len(support.centres):  # nearly every run is at one point
        return np.union1d(chosen, np.unique(u.numpy(), axis=0, return_index=True)[1][:REMOTE])
    rest = order[support.far(u).numpy()[order]][: 4 * BLOCK]
    distance, z = support.distance(u[rest]), u[rest] @ support.whitening
    while len(chosen) < AT_RANDOM + REMOTE and len(rest) and distance.max() > 0.5:
        chosen.append(rest[pick := int(distance.argmax())])
        distance = torch.minimum(distance, (z - z[pick]).norm(dim=1))
    return np.array(chosen)
