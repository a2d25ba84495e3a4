"""A mixture of normal or Student's t densities, fitted to points by expectation-maximisation."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax

MAX_POINTS, MAX_COMPONENTS = 4096, 12
TAILS = 8  # degrees of freedom of a broadened mixture's components


class Mixture:
    """Component k has the `weights[k]`, `means[k]` and the covariance `roots[k] @ roots[k].T`."""

    def __init__(self, z: np.ndarray, rng: np.random.Generator, steps: int = 10, dof: float = TAILS) -> None:
        z = rng.choice(z, min(len(z), MAX_POINTS), replace=False)
        self.rng, self.dof, d = rng, dof, z.shape[1]
        self.middle, self.whole = z.mean(0), np.atleast_2d(np.cov(z.T)) + 1e-18 * np.eye(d)
        count = int(np.clip(len(np.unique(z[:, 0])) // (2 * d * d + 20), 1, MAX_COMPONENTS))
        self.weights, self.means = np.full(count, 1 / count), z[:count]
        self.roots = np.linalg.cholesky(np.tile(self.whole / 4, (count, 1, 1)))
        for _ in range(steps):
            share = softmax(self._parts(z), axis=0)
            mass = share.sum(1) + 1e-9
            self.weights, self.means = mass / mass.sum(), share @ z / mass[:, None]
            offsets = z - self.means[:, None]
            own = (offsets * share[..., None]).mT @ offsets
            pooled = own.sum(0) / len(z) + 1e-6 * self.whole  # steadies a component of few points
            self.roots = np.linalg.cholesky((own + 2 * d * pooled) / (mass + 2 * d)[:, None, None])

    def broadened(self) -> Self:
        """Lift the least weights and add one broad component, to reach what the points missed."""
        weights = softmax(np.log(self.weights + 0.01))
        self.weights, self.means = np.append(weights, 0.25) / 1.25, np.vstack([self.means, self.middle])
        self.roots = np.concatenate([self.roots, [np.linalg.cholesky(1.2 * self.whole)]])
        return self

    def _parts(self, z: np.ndarray) -> np.ndarray:
        """Each weighted component's log density, up to a shared constant: (components, N)."""
        squares = np.sum(((z - self.means[:, None]) @ np.linalg.inv(self.roots).mT) ** 2, axis=2)
        if np.isfinite(self.dof):
            squares = (self.dof + z.shape[-1]) * np.log1p(squares / self.dof)
        return (np.log(self.weights) - np.log(np.diagonal(self.roots, 0, 1, 2)).sum(1))[:, None] - squares / 2

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        return np.logaddexp.reduce(self._parts(z))

    def draw(self, count: int) -> np.ndarray:
        picks = self.rng.choice(len(self.weights), count, p=self.weights)
        steps = self.rng.normal(size=(count, len(self.middle)))
        if np.isfinite(self.dof):
            steps /= np.sqrt(self.rng.chisquare(self.dof, (count, 1)) / self.dof)
        return self.means[picks] + np.einsum("nij,nj->ni", self.roots[picks], steps)

    def propose(self, z: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        """New points, and the Hastings correction, as `emcee.moves.MHMove` wants them."""
        new = self.draw(len(z))
        before, after = np.split(self.log_density(np.concatenate([z, new])), 2)
        return new, before - after

    def redrawn(self, z: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The points with their `free` coordinates drawn afresh, given the others. For normal components."""
        precision = np.linalg.inv(self.roots @ self.roots.mT)[:, free]
        roots = np.linalg.cholesky(covariance := np.linalg.inv(precision[..., free]))
        modes = np.tile(z, (len(self.weights), 1, 1))  # each component's most likely completion
        modes[..., free] -= (z - self.means[:, None]) @ precision.mT @ covariance
        odds = self._parts(modes) + np.log(np.diagonal(roots, 0, 1, 2)).sum(1, keepdims=True)
        picks = np.argmax(odds + self.rng.gumbel(size=odds.shape), axis=0)
        new = modes[picks, np.arange(len(z))]
        new[:, free] += np.einsum("nij,nj->ni", roots[picks], self.rng.normal(size=new[:, free].shape))
        return new
