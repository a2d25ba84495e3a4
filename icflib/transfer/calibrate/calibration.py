"""Kennedy-O'Hagan calibration through the surrogate: the default way to adapt it.

A shot at recorded inputs x measures  f(x + s(x) + jitter) + δ(x) + scatter + noise,  where f is the
surrogate, and the shift s and the discrepancy δ are Gaussian processes (`priors`). With f linearised, the
probability of the shots is exact (`evidence`). Ten shots cannot fix the sizes of all those terms, so several
members each maximise it from their own draw of the prior, to which they stay tied, and are averaged.
"""

from __future__ import annotations

import numpy as np
import torch

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.calibrate.calibrated import CalibratedModel
from icflib.transfer.calibrate.observations import Observations
from icflib.transfer.calibrate.priors import Prior
from icflib.transfer.calibrate.problem import Problem
from icflib.transfer.unmeasured import Unmeasured

RATES = np.linspace(0.15, 0.0225, 6)  # Adam's, in each round; f is linearised again between rounds
STEPS = 18  # in a round
MEMBERS = {120: 32, 240: 16, 2500: 8, 8200: 4}  # by the most unknowns: shots × directions of shift
MAX_SHOTS, MAX_UNKNOWNS = 500, max(MEMBERS)
SAMPLE = 240  # a member learns its sizes from a random sample of shots with about this many unknowns


@torch.no_grad()
def calibrate(surrogate: Surrogate, shots: Dataset, unmeasured: Unmeasured, seed: int = 0) -> CalibratedModel:
    """Fit to `shots`, whose `unmeasured` inputs are filled in."""
    count, inputs, gains = len(shots), surrogate.scaling.inputs, len(surrogate.tokens.patches)
    directions, rng = len(inputs) + gains, torch.Generator().manual_seed(seed)
    if count > MAX_SHOTS or count * directions > MAX_UNKNOWNS:
        raise InputError(
            f"{count:,} shots and {directions} inputs, signals and images are too many to calibrate: the "
            f'limits are {MAX_SHOTS} shots, and {MAX_UNKNOWNS:,} for the product. Use method="graph".'
        )
    seen = Observations(surrogate, shots, rng)
    known = [
        unmeasured.std.get(k, np.nan) / f.slope(unmeasured.nominal.get(k, 1.0)) for k, f in inputs.items()
    ]
    prior = Prior(seen.u.new_tensor(known), gains, len(surrogate.tokens.scalars), seen.feature_floor)
    members = next(number for most, number in MEMBERS.items() if count * directions <= most)
    anchors = prior.draw(members, rng)
    z = {name: (a * (1 if name == "onsets" else 0.3)).requires_grad_() for name, a in anchors.items()}
    optimiser = torch.optim.Adam(z.values(), betas=(0.8, 0.95), fused=True)
    sample = torch.rand(members, count, generator=rng).argsort(1)[:, : max(12, SAMPLE // directions)]

    shifts, constant = seen.u.new_zeros(count, directions), seen.u.new_zeros(len(inputs))
    for rate in [*RATES, None]:  # the last round only updates the shifts
        problem = Problem(seen, shifts, constant)
        for _ in range(STEPS if rate else 0):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            with torch.enable_grad():
                covariances = problem.covariances(prior(z), sample)
                tether = (
                    torch.cat([(z[name] - a).flatten() for name, a in anchors.items()]).square().sum() / 2
                )
            gradients = problem.posterior(covariances, sample).gradients()
            torch.autograd.backward([*covariances, tether], [*gradients, None])
            optimiser.step()
        hypothesis = prior(z)
        each, variances = problem.shifts(hypothesis)
        moves = problem.moves(hypothesis, each)
        shifts = each.mean(0).T.clamp(-1, 1)
        constant = torch.cat([move.constant() for move in moves[: len(inputs)]]).clamp(-1, 1)

    discrepancies = problem.discrepancies(hypothesis, seen.residuals(shifts))
    parts = {
        "unmeasured": vars(unmeasured),
        "averages": seen.shifted.averages,
        "trends": seen.shifted.trends,
        "constant": problem.constant,
        "middle": problem.middle,
        "described": problem.described,
        "kernels": vars(hypothesis.kernels),
        "moves": {str(index): vars(process) for index, process in enumerate(moves)},
        "discrepancies": {name: vars(process) for name, process in discrepancies.items()},
        "response": seen.response(shifts),
        "floor": seen.floor,
        "noise": {name: bars.median(0).values * hypothesis.trust.mean() for name, bars in seen.bars.items()},
        "errors": {
            k: (r - r.nanmean(0)).float() for k, r in seen.residuals(shifts.mean(0).expand_as(shifts)).items()
        },
        "average_shot": seen.u.mean(0),
        "average_shift": each.mean((0, 2)),
        "average_shift_std": (variances.mean(0) + each.mean(2).var(0)).sqrt(),
    }
    return CalibratedModel(surrogate, parts)
