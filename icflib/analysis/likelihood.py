"""The probability of a measurement, with the model's own error counted beside the noise.

    measured = detector(model(inputs)) + model error + noise

The model's error is Student's t, correlated between values as the model's own draws are. Its covariance is
held as a few columns F and a diagonal, so that a likelihood costs time in proportion to the values.
"""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import gammaincinv, ndtr
from torch import Tensor

from icflib.analysis.measurement import Detector, Measured
from icflib.errors import InputError
from icflib.model.base import Model
from icflib.model.prediction import Prediction
from icflib.model.ranges import Range
from icflib.model.space import Space

RANK = 12  # columns of F
POINTS, DRAWS = 32, 32  # the covariance comes from this many draws of the error at each of this many walkers
MAX_VALUES = 20_000  # of all the measured outputs, on the model's grids or on their own
SOURCES, CUT = 4, 4.0  # walkers at which its correlations are drawn; the largest draw there, in median sizes
TAIL = "model error"  # the quantile of the factor that turns a normal error into Student's t
MAX_QUANTILE = 0.995  # beyond this quantile, the model's error could swell to stand in for missing physics

Points = Mapping[str, np.ndarray]


class Likelihood:
    """A function of z, whose normal CDF is a point of `space`: the inputs, then the nuisance parameters."""

    def __init__(
        self, model: Model, measured: Mapping[str, Measured], inputs: Space, rng: np.random.Generator
    ) -> None:
        self.model, self.rng, self.outputs = model, rng, list(measured)
        fields = model.scaling.fields_of(self.outputs)
        on_grid = sum(int(np.prod(model.scaling.fields[name].shape)) for name in fields)
        if (size := max(on_grid, sum(np.size(m.values) for m in measured.values()))) > MAX_VALUES:
            raise InputError(f"Inference takes at most {MAX_VALUES:,} values; these outputs have {size:,}.")
        prior = model.predict(inputs.at(inputs.draw(POINTS, rng)), self.outputs)
        sizes = {name: np.median(abs(y).reshape(POINTS, -1).max(1)) for name, y in prior.mean.items()}
        self.detectors = [Detector(n, m, model.scaling, sizes[n] or 1.0) for n, m in measured.items()]
        self.dof = min(spread.dof for spread in prior.spread.values())
        shots = getattr(model, "shots", None)  # of an adapted model
        bars = model.scaling.scale_errors(shots) if shots else {}
        self.usual_bars = {name: own.nanmedian(0).values.nan_to_num() for name, own in bars.items()}
        nuisance = {key: span for detector in self.detectors for key, span in detector.ranges.items()}
        nuisance |= {TAIL: Range(0.0, MAX_QUANTILE)} if self.dof < 100 else {}
        if both := nuisance.keys() & inputs.ranges.keys():
            raise InputError(f"The input {both.pop()!r} has the name of a nuisance parameter; rename it.")
        self.space = Space.from_ranges(inputs.ranges | nuisance, inputs.constraint)

    def update_errors(self, z: np.ndarray) -> None:
        """Hold the model's error at its average over these points, at unit amplitude, and the slopes too."""
        points = self.space.at(ndtr(self.rng.choice(z, POINTS)))
        prediction = self.model.predict(points, self.outputs)
        spread, draws = prediction.spread, self._draws(prediction)
        self.slopes = {d.name: d.rms_slope(prediction.mean[d.name], points) for d in self.detectors}
        errors = []
        for d in self.detectors:
            drawn, mean = draws[d.name].numpy(), prediction.mean[d.name]
            error = np.log(drawn / mean) if d.log else drawn - mean
            errors.append(
                np.concatenate([d.sampled(each, points) for each in error]) / (POINTS * DRAWS) ** 0.5
            )
            if not np.isfinite(errors[-1]).all():
                raise InputError(
                    f"The model's value or spread of {d.name!r} is not finite within the bounds."
                )
        balanced = np.hstack([e / (np.linalg.norm(e) or 1) for e in errors])
        error, residuals = np.hstack(errors), min(len(s.residuals) for s in spread.values())
        # Few residuals give correlations by chance, so part of the error is taken to be independent.
        columns = error.T @ _leading(balanced) * (residuals / (residuals + 4)) ** 0.5
        rest = np.maximum(np.sum(error**2, axis=0) - np.sum(columns**2, axis=1), 0)
        self.columns, self.rest = torch.from_numpy(columns.T.copy()), rest

    def _draws(self, prediction: Prediction) -> dict[str, Tensor]:
        """Outputs `(DRAWS, POINTS, ...)` with the model's errors, and with its noise where that counts."""
        fields, seed = list(prediction.centre), int(self.rng.integers(2**31))
        drawn = self.model.error_draws(prediction.u[:SOURCES], fields, DRAWS * POINTS // SOURCES, seed)
        errors = {n: _unit(z).reshape(DRAWS, POINTS, *z.shape[2:]) for n, z in drawn.items()}
        errors = {name: z * prediction.spread[name].model for name, z in errors.items()}
        for d in self.detectors:
            for name in self.model.scaling.fields_of([d.name]) if f"{d.name} noise" not in d.ranges else ():
                noise = prediction.spread[name].noise
                if not np.isnan(d.bars).any():  # only the scatter from shot to shot is beyond its own bars
                    noise = (noise**2 - self.usual_bars.get(name, noise) ** 2).clamp(min=0).sqrt()
                errors[name] += noise * torch.from_numpy(self.rng.standard_normal(errors[name].shape))
        return self.model.scaling.physical({n: prediction.centre[n] + error for n, error in errors.items()})

    def expected(self, points: Points, detectors: list[Detector] | None = None) -> list[np.ndarray]:
        """What each detector would record, without noise."""
        with torch.no_grad():
            outputs = self.model(self.model.scaling.encoded(points), self.outputs)
        asked = self.detectors if detectors is None else detectors
        return [d.expected(outputs[d.name].cpu().numpy(), points) for d in asked]

    def values(self, z: np.ndarray) -> np.ndarray:
        """All that the detectors would record, as they compare it: (N, measured)."""
        expected = self.expected(self.space.at(ndtr(z)))
        return np.hstack([np.log(y) if d.log else y for d, y in zip(self.detectors, expected)])

    def error_scale(self, points: Points) -> np.ndarray:
        """The factor on the model's error."""
        if TAIL not in points:
            return np.ones(1)
        return (gammaincinv(self.dof / 2, np.minimum(1 - points[TAIL], 1 - 1e-12)) * 2 / self.dof) ** -0.5

    def chi_squared(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """χ², and the logarithm of the covariance's determinant, at each point."""
        parts, error_scale = [], self.error_scale(points)[:, None]
        for d, y in zip(self.detectors, self.expected(points)):
            rho = d.value("correlation", points)
            fresh = d.value("noise", points) ** 2 + (d.value("jitter", points) * self.slopes[d.name]) ** 2
            noise = np.nan_to_num(d.bars) ** 2 + fresh / (1 - rho**2)
            factor = error_scale if d.log else error_scale * d.value("amplitude", points, 1)
            residual, noise = (np.log(d.y / y), noise / d.y**2) if d.log else (d.y - y, noise)
            parts.append(np.broadcast_arrays(residual, noise, factor, rho * (np.arange(len(d.y)) > 0)))
        residual, noise, gain, lag = (torch.from_numpy(np.hstack(each)) for each in zip(*parts))
        sigma = (noise + gain**2 * torch.from_numpy(self.rest)).sqrt()
        if not sigma.all():
            raise InputError("A measured value has no noise and no model error; give it `errors` or `noise`.")
        # Whiten F and the residual by the noise, a first-order autoregression; then use Woodbury's identity.
        rows = torch.cat([self.columns * (gain / sigma)[:, None], (residual / sigma)[:, None]], dim=1)
        if lag.any():
            own = (1 - lag**2).sqrt()
            rows, sigma = (
                rows.addcmul(lag[:, None], rows.roll(1, 2), value=-1) / own[:, None],
                sigma * own,
            )
        gram = rows @ rows.mT + torch.eye(rows.shape[1])
        root, failed = torch.linalg.cholesky_ex(gram)
        diagonal = root.diagonal(0, 1, 2).where(failed[:, None] == 0, torch.inf)
        return (diagonal[:, -1] ** 2 - 1).numpy(), 2 * (
            sigma.log().sum(1) + diagonal[:, :-1].log().sum(1)
        ).numpy()

    def __call__(self, z: np.ndarray) -> np.ndarray:
        unit, found = ndtr(z), np.full(len(z), -np.inf)
        allowed = np.flatnonzero(self.space.allows_unit(unit))
        for rows in (allowed[start : start + 128] for start in range(0, len(allowed), 128)):
            found[rows] = -0.5 * np.add(*self.chi_squared(self.space.at(unit[rows])))
        return np.where(np.isnan(found), -np.inf, found)


def _leading(draws: np.ndarray) -> np.ndarray:
    """The leading left singular vectors, from the smaller of the two Gram matrices."""
    tall = len(draws) > draws.shape[1]
    vectors = np.linalg.eigh(draws.T @ draws if tall else draws @ draws.T).eigenvectors[:, : -RANK - 1 : -1]
    return np.linalg.qr(draws @ vectors).Q if tall else vectors


def _unit(draws: Tensor) -> Tensor:
    """Draws `(count, N, ...)` that keep only their correlations: heavy tails cut, and a mean square of 1."""
    limit = CUT * draws.abs().median(0).values
    draws = draws.double().nan_to_num().clamp(-limit, limit)
    return (draws / draws.square().mean(0).sqrt()).nan_to_num()
