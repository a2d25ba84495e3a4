"""A proposal for a shot with fewer measured values than unknowns, whose posterior is a thin, curved ridge.

A straight step leaves such a ridge at once. So a new point is drawn near a random *anchor*, an earlier point
of the chain. Newton's method then moves it across the ridge, until its values equal a fresh draw of those
that the walkers have had. That runs on a cheap interpolant of the model, whose errors cost rejections but
do not bias the chain.

The Hastings correction needs the way back, from an anchor near the old point. A move whose way back ends
elsewhere is refused (Zappa, Holmes-Cerfon and Goodman, arXiv:1702.08446).

Shapes: N points, d coordinates, m measured values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtr

from icflib.analysis.mixture import Mixture

ANCHORS, NODES = 512, 384
JITTERS = (0.2, 0.02, 0.02)  # move the nodes off the ridge, in standard deviations of the walkers
REACH = (0.3, 1.5)  # of a draw about an anchor, in the same unit; without wide ones, the tails are missed
NEWTON_STEPS, TOLERANCE = 5, 1e-5
WIDTHS = (0.2, 1.0, 4.0)  # that the interpolant chooses from, over the radius of its nodes
MAX_WEIGHT = 3e7  # beyond this norm of its weights, rounding keeps Newton's method from the tolerance


class Interpolant:
    """Multiquadrics through the `values` at the nodes `z`. They lie in the cube, where a model is smooth.

    A category's coordinate is cut into its number of `cells`, and counts only by its cell. Others have 0.
    """

    def __init__(self, z: np.ndarray, values: np.ndarray, cells: np.ndarray) -> None:
        self.cells = cells
        self.middle, size = ndtr(z).mean(0), ndtr(z).std(0)
        scale = 1 / size
        for _ in range(2):  # the second time, each coordinate counts as much as the values depend on it
            self.scale = scale / np.linalg.norm(scale * size)
            self.nodes = self._placed(ndtr(z))
            fits: list[tuple[float, float, np.ndarray]] = []
            for self.width in WIDTHS:
                inverse = np.linalg.inv(self._kernel(self.nodes) - 1e-12 * np.eye(len(z)))
                weights = inverse @ values
                left_out = weights / inverse.diagonal()[:, None]  # Rippa's formula
                if not fits or np.linalg.norm(weights) < MAX_WEIGHT:
                    fits.append((np.median(abs(left_out)), self.width, weights))
            self.error, self.width, self.weights = min(fits, key=lambda fit: fit[0])
            self.moments = (self.weights[..., None] * self.nodes[:, None]).reshape(len(z), -1)
            scale = np.linalg.norm(self._in_cube(ndtr(z))[1], axis=(0, 1)) + 1e-100

    def _placed(self, unit: np.ndarray) -> np.ndarray:
        stepped = np.floor(unit * self.cells) / np.maximum(self.cells, 1)
        return (np.where(self.cells, stepped, unit) - self.middle) * self.scale

    def _kernel(self, x: np.ndarray) -> np.ndarray:
        squares = -2 * x @ self.nodes.T
        squares += np.vecdot(x, x)[:, None]
        squares += np.vecdot(self.nodes, self.nodes) + self.width**2
        return np.sqrt(squares, out=squares)

    def _in_cube(self, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self._placed(unit)
        inverse = 1 / (kernel := self._kernel(x))
        slopes = (inverse @ self.weights)[..., None] * x[:, None]
        slopes -= (inverse @ self.moments).reshape(slopes.shape)
        return kernel @ self.weights, slopes * self.scale

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values (N, m), and their slopes (N, m, d)."""
        values, slopes = self._in_cube(ndtr(z))
        return values, slopes * (self.cells == 0) * np.exp(-(z[:, None] ** 2) / 2) / (2 * np.pi) ** 0.5


def _independent(values: np.ndarray) -> np.ndarray:
    """Principal components of equal size. A value that is constant, or that repeats others, adds none."""
    values = np.nan_to_num(values - values[0], posinf=0, neginf=0)
    components, sizes, _ = np.linalg.svd((values - values.mean(0)) / (values.std(0) + 1e-300), False)
    return components[:, sizes >= 1e-5 * sizes[0]]


class Ridge:
    """Follows the level sets of `values`, a function from (N, d) to (N, m), near the points `z`."""

    def __init__(
        self,
        values: Callable[[np.ndarray], np.ndarray],
        cells: np.ndarray,
        z: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.rng, self.middle, self.size = rng, z.mean(0), z.std(0)
        nodes = np.resize(rng.permutation(np.unique(z, axis=0)), (NODES, z.shape[1]))
        nodes += self.size * np.resize(JITTERS, (NODES, 1)) * rng.normal(size=nodes.shape)
        self.interpolant = Interpolant(nodes, _independent(values(nodes)), cells)
        self.anchors = (rng.permutation(z)[:ANCHORS] - self.middle) / self.size
        levels, slopes = self._at(self.anchors)
        self.levels = Mixture(levels, rng).broadened()
        self.useful = self.interpolant.error < 2 * levels.std(0).min()  # else proposals would miss the ridge
        self.across = np.linalg.qr(slopes.mT).Q  # (anchors, d, m): the normals to the ridge

    def _at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self.interpolant(self.middle + self.size * x)
        return values, slopes * self.size

    def _nearness(self, x: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """The log density of a draw about each anchor, up to a constant: (N, anchors)."""
        squares = np.vecdot(x, x)[:, None] + np.vecdot(self.anchors, self.anchors)
        return (x @ self.anchors.T - squares / 2) / reach**2

    def _onto(self, x: np.ndarray, picks: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move points along their anchors' normals until they have these values. Also returns the log of
        the determinant of the slopes that way, which is NaN where Newton's method has not converged.
        """
        across = self.across[picks]
        x = x - np.matvec(across, np.vecmat(x - self.anchors[picks], across))
        for _ in range(NEWTON_STEPS):
            values, slopes = self._at(x)
            volume = np.linalg.slogdet(slopes := slopes @ across).logabsdet
            slopes[singular := np.isinf(volume)] = np.eye(levels.shape[1])
            step = np.linalg.solve(slopes, (levels - values)[..., None])[..., 0]
            length = np.linalg.norm(step, axis=1)
            x += np.matvec(across, step / np.maximum(1, length)[:, None])
        return x, np.where((length < TOLERANCE) & ~singular, volume, np.nan)

    def propose(self, z: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        """New points, and the Hastings correction, as `emcee.moves.MHMove` wants them."""
        rng, old = self.rng, (z - self.middle) / self.size
        reach = REACH[0] * (REACH[1] / REACH[0]) ** rng.random((len(z), 1))
        near, level = self._nearness(old, reach), self._at(old)[0]
        back = np.argmax(near + rng.gumbel(size=near.shape), axis=1)
        there = rng.integers(len(self.anchors), size=len(z))
        centres = self.anchors[[back, there]]
        new_level, correction = self.levels.propose(level, None)
        drawn = centres[1] + reach * rng.normal(size=z.shape)
        ends, volumes = self._onto(np.vstack([old, drawn]), np.r_[back, there], np.vstack([level, new_level]))
        again, new = ends = ends.reshape(centres.shape)
        # The log density of each point, as the end of a move. The part of a draw across the ridge is lost.
        lost = np.sum((np.vecmat(ends - centres, self.across[[back, there]]) / reach) ** 2, axis=2) / 2
        densities = logsumexp([near, self._nearness(new, reach)], axis=2) + lost + volumes.reshape(2, -1)
        correction += densities[0] - densities[1]
        valid = np.isfinite(correction) & (abs(again - old).max(1) < TOLERANCE)
        correction[~valid] = -np.inf
        return np.where(valid[:, None], self.middle + self.size * new, z), correction
