"""`infer`: the posterior of a model's inputs, given what one shot measured."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from icflib.analysis.likelihood import TAIL, Likelihood
from icflib.analysis.measurement import Detector, Measured
from icflib.analysis.prior import InputPrior
from icflib.analysis.ridge import Ridge
from icflib.analysis.sampler import WALKERS, Chain, sample
from icflib.data.dataset import Dataset
from icflib.errors import InputError, check_whole
from icflib.model.base import Model
from icflib.model.posterior import Posterior
from icflib.model.ranges import Categories, Domain, Signals
from icflib.model.space import Constraint, Space
from icflib.runtime import one_thread

MAX_STEPS = 30_000
MAX_FREE = WALKERS // 2  # parameters
KEPT = 4000  # samples
CURVE = 150  # points of a fitted curve


@dataclass(repr=False, kw_only=True)
class ShotPosterior(Posterior):
    """Samples of one shot's free inputs and nuisance parameters, and the fit that they give."""

    inputs: list[str]  # the free ones
    chain: Chain
    detectors: dict[str, Detector]  # each holds its measured values, `y`, and their coordinates, `at`
    fits: dict[str, np.ndarray]  # (draws, measured values): what each detector would record, without noise
    curves: dict[str, np.ndarray]  # (4, CURVE) for each signal: even coordinates, the mean fit, its 90% band
    chi_squared: float  # the median, per measured value

    def __repr__(self) -> str:
        return f"{super().__repr__()} {self.chain}"

    def misses(self, output: str) -> dict[str, float]:
        """Sizes of the measured values less the mean fit, and of the fit's peak to compare them with."""
        fit = self.fits[output].mean(0)
        sizes = abs(self.detectors[output].y - fit)
        found = np.sqrt(np.mean(sizes**2)), np.median(sizes), sizes.max(), abs(fit).max()
        return dict(zip(["RMS", "median", "largest", "peak of the fit"], map(float, found)))


@one_thread()
def infer(
    model: Model,
    measured: Mapping[str, Any] | Dataset,
    bounds: Mapping[str, Any] | None = None,
    *,
    constraint: Constraint | None = None,
    seed: int = 0,
    max_steps: int = 10_000,
    strict: bool = True,
) -> ShotPosterior:
    """`measured` is a Dataset of one shot, or maps outputs to their values or to a `Measured`.

    The prior is even over `bounds` (in the logarithm, for a logged input), where `constraint` allows. For the
    inputs that an adapted model's shots lacked, it is `model.posterior`.
    Chains that have not converged in `max_steps` are an error or, if not `strict`, a caution.
    """
    check_whole("`max_steps`", max_steps, 10, MAX_STEPS)
    rng = np.random.default_rng(seed)
    prior = InputPrior(model, bounds, constraint, rng)
    likelihood = Likelihood(prior.model, _by_output(prior.model, measured), prior.space, rng)
    space = likelihood.space
    if space.need_freedom() > MAX_FREE:
        raise InputError(f"{len(space)} parameters are free, and the limit is {MAX_FREE}; fix some.")
    before, count = prior.draw(KEPT, space), sum(len(d.y) for d in likelihood.detectors)
    ridge = partial(Ridge, likelihood.values, _cells(space)) if count < len(prior.space) else None
    chain = sample(
        likelihood, likelihood.update_errors, prior.log_density, ndtri(before[:1024]), rng, max_steps, ridge
    )
    cautions = [] if chain.converged else ["The chains have not converged, so this is no posterior."]
    if cautions and strict:
        raise InputError(
            f"{cautions[0]} {chain} Raise `max_steps`, or narrow or fix some inputs in `bounds`."
        )

    def named(unit: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: values for name, values in space.at(unit).items() if name in space.free and name != TAIL
        }

    unit = ndtr(rng.choice(np.concatenate(chain.z), KEPT))
    few = space.at(unit[:200])
    chi_squared = float(np.median(likelihood.chi_squared(few)[0]))
    if chdtrc(count, chi_squared) < 1e-3 or np.median(few.get(TAIL, 0)) > 0.99:
        cautions.append("The best fit misses by more than the errors allow: distrust the intervals.")
    for d in likelihood.detectors:
        if np.quantile(d.value("correlation", few), 0.05) > 0.3:
            cautions.append(f"The residuals of {d.name} are correlated: the model may lack something.")
    for name in space.free:
        if name in prior.space.free or name.endswith(("amplitude", "shift")):
            cautions += _at_the_edge(name, space.ranges[name], unit[:, space.coordinates[name]])
    return ShotPosterior(
        samples=named(unit),
        prior=named(before),
        ranges={name: own._replace(quantiles=()) for name, own in space.numbers.items()},
        cautions=cautions,
        inputs=prior.space.free,
        chain=chain,
        detectors=dict(zip(likelihood.outputs, likelihood.detectors)),
        fits=dict(zip(likelihood.outputs, likelihood.expected(few))),
        curves=_curves(likelihood, few),
        chi_squared=chi_squared / count,
    )


def _cells(space: Space) -> np.ndarray:
    """For each coordinate, its category's number of labels, or 0."""
    cells = np.zeros(len(space))
    for name in space.free:
        if isinstance(domain := space.ranges[name], Categories):
            cells[space.coordinates[name]] = len(domain.allowed)
    return cells


def _curves(likelihood: Likelihood, points: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    even = [copy(d) for d in likelihood.detectors if d.signal]
    for d in even:
        d.at = np.linspace(d.at[0], d.at[-1], CURVE)
    return {
        d.name: np.vstack([d.at, y.mean(0), np.quantile(y, [0.05, 0.95], axis=0)])
        for d, y in zip(even, likelihood.expected(points, even))
    }


def _at_the_edge(name: str, domain: Domain, unit: np.ndarray) -> list[str]:
    """A caution, if much of the posterior lies in the outer 2% of the prior."""
    low, high = np.mean(unit < 0.02, axis=0).max(), np.mean(unit > 0.98, axis=0).max()
    if max(low, high) <= 0.3 or isinstance(domain, Categories):
        return []
    if isinstance(domain, Signals):
        return [f"{name} is pressed against the edge of the simulated signals."]
    limit = "limit in the model's posterior" if domain.quantiles else "bound"
    return [f"{name} is pressed against its {'lower' if low > high else 'upper'} {limit}."]


def _by_output(model: Model, measured: Mapping[str, Any] | Dataset) -> dict[str, Measured]:
    if isinstance(measured, Dataset):
        if len(measured) != 1:
            raise InputError(f"Infer from one shot at a time, such as shots[0]; these are {len(measured)}.")
        measured = model.scaling.conformed(measured)
        measured = {
            name: Measured(values[0], measured.errors.get(name, [None])[0])
            for name, values in measured.outputs.items()
            if name in model.outputs and not np.isnan(values).all()
        }
    if not isinstance(measured, Mapping) or not measured:
        raise InputError(f"Give the measured value of at least one of {model.outputs}, by name.")
    return {name: m if isinstance(m, Measured) else Measured(m) for name, m in measured.items()}
