"""emcee, started by annealing from the prior and run until its chains agree.

Half of the steps are differential evolution. The others draw from a mixture fitted to earlier steps, which
crosses between modes and follows curved ridges. Where a ridge is too thin for that, `Ridge` takes a share.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from icflib.analysis.mixture import Mixture
from icflib.analysis.ridge import Ridge
from icflib.runtime import progress

ANNEALED, WALKERS = 256, 64  # walkers while annealing, and after
LENGTH = 30  # autocorrelation times in a converged chain
R_HAT = 1.05
STUCK = 0.2  # walkers that move on a smaller share of their steps may be on a thin ridge


@dataclass
class Chain:
    """The steps that are kept, after warm-up."""

    z: np.ndarray  # (steps, walkers, coordinates)
    tau: float  # the longest autocorrelation time, in steps
    r_hat: float  # the largest ratio of the whole spread to that within half of one walker's steps

    @classmethod
    def of(cls, z: np.ndarray) -> Chain:
        from emcee.autocorr import integrated_time

        halves = np.concatenate(np.split(z[len(z) % 2 :], 2), axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):  # a walker that never moved
            tau = np.nan_to_num(integrated_time(z, tol=0), nan=len(z))
            r_hat = np.sqrt(halves.var(axis=(0, 1)) / halves.var(axis=0).mean(axis=0))
        return cls(z, max(float(tau.max()), 1.0), float(r_hat.max()))

    @property
    def converged(self) -> bool:
        return len(self.z) >= LENGTH * self.tau and self.r_hat <= R_HAT

    def __str__(self) -> str:
        steps, walkers, _ = self.z.shape
        return (
            f"{walkers} walkers took {steps:,} steps after warm-up, or {steps / self.tau:.0f} autocorrelation"
            f" times ({LENGTH} are needed), with R-hat {self.r_hat:.3f} (at most {R_HAT} is allowed)."
        )


def sample(
    log_likelihood: Callable[[np.ndarray], np.ndarray],
    update: Callable[[np.ndarray], None],
    log_prior: Callable[[np.ndarray], np.ndarray],
    prior: np.ndarray,
    rng: np.random.Generator,
    max_steps: int,
    ridge: Callable[[np.ndarray, np.random.Generator], Ridge] | None = None,
) -> Chain:
    """Sample the posterior, from draws of the `prior`. The chain may be unconverged after `max_steps`.

    `update` is told where the walkers are during warm-up, and may then change the likelihood.
    `ridge` fits that proposal to earlier points, if too little was measured to determine them.
    """
    import emcee

    stuck = False

    def walk(z: np.ndarray, past: np.ndarray, power: float, steps: int) -> np.ndarray:
        def log_posterior(z: np.ndarray) -> np.ndarray:
            return power * log_likelihood(z) + log_prior(z)

        nonlocal stuck
        moves = [
            (emcee.moves.DEMove(0.5, (2 * z.shape[1]) ** -0.5 * 1.7), 1),
            (emcee.moves.MHMove(Mixture(past, rng).broadened().propose), 1),
        ]
        if stuck and ridge and (fitted := ridge(past, rng)).useful:
            moves.append((emcee.moves.MHMove(fitted.propose), 4))
        sampler = emcee.EnsembleSampler(*z.shape, log_posterior, moves=moves, vectorize=True)
        sampler.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
        sampler.run_mcmc(z, steps, skip_initial_state_check=True)
        stuck |= sampler.acceptance_fraction.mean() < STUCK
        return sampler.get_chain()

    # A fitted noise can explain a poor fit, so walkers lag behind the rising power of the likelihood.
    # Selection therefore goes on at full power for as long as the fit improves.
    past, z, power = prior, prior, 0.0
    update(z)
    likelihood = log_likelihood(z)
    for stage in range(1, 200):
        if stage % 4 == 0:
            update(z)
            likelihood = log_likelihood(z)
        step, before = _power_step(likelihood), np.median(likelihood)
        z, power = z[_resample(softmax(step * likelihood), ANNEALED, rng)], min(power + step, 1.0)
        steps = walk(z, past if stage > 1 else z, power, 5)
        past, z = np.concatenate(steps), steps[-1]
        likelihood = log_likelihood(z)
        if power == 1 and np.median(likelihood) < before + 1:
            break
    for _ in range(2):
        update(z)
        steps = walk(z, past, 1.0, 8)
        past, z = np.concatenate(steps), steps[-1]
    z, steps = rng.permutation(z)[:WALKERS], steps[:0, :WALKERS]
    with progress(max_steps, "Sampling, at most") as meter:
        while True:  # the mixture is refitted ever more rarely, and the first third is always dropped
            more = min(max(45, len(steps) // 4), max_steps - len(steps))
            steps = np.concatenate([steps, walk(z, past, 1.0, more)])
            chain = Chain.of(steps[len(steps) // 3 :])
            if chain.converged or len(steps) == max_steps:
                return chain
            past, z = np.concatenate(chain.z), steps[-1]
            meter.update(more)


def _power_step(likelihood: np.ndarray) -> float:
    """The largest step in the likelihood's power, up to 1, that leaves 40% of the walkers effective."""
    most = 1.0
    while np.sum(softmax(most * likelihood) ** 2) > 2.5 / np.isfinite(likelihood).sum():
        most *= 0.8
    return most


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling, which loses fewer walkers than independent draws do."""
    total = np.cumsum(weights)
    return np.searchsorted(total, (rng.random() + np.arange(count)) / count * total[-1], side="right")
