"""The four candidates' predictions at the scored runs, and the weights that blend them.

A candidate's "guesses" are `(3, runs, columns)`. Each run is predicted in three ways:

- UNSEEN, by the member that never saw it. These errors choose the weights.
- EXPECTED, as the whole ensemble would predict a new run. These errors give the error bars.
- FITTED, by the whole ensemble, which has seen it. With the last, these errors tell how much is noise.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from icflib.emulator.gaussian_process import GaussianProcess

LINEAR, NETWORKS, PROCESS, CORRECTED = range(4)  # the last is the networks, plus a process of their residuals
UNSEEN, EXPECTED, FITTED = range(3)
NAMES = ("a linear trend", "networks", "Gaussian processes", "networks corrected by Gaussian processes")
CHOICES = ([LINEAR], [LINEAR, NETWORKS], [LINEAR, PROCESS], [LINEAR, NETWORKS, PROCESS, CORRECTED])
# What networks, and each run in a process, must gain to be kept, in the log of the squared error. Processes
# of many runs are slow to evaluate, and the networks' mean does better than its members' errors suggest.
NETWORKS_COST, RUN_COST = 0.02, 1e-4
EXACT = 1e-14  # a share of the variance that counts as no error


def linear_trend(u: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Least-squares weights `(inputs + 1, columns)` from the rows of `y` that are not NaN, and guesses."""
    x, present = torch.cat([u, torch.ones_like(u[:, :1])], 1), y[:, 0].isfinite()
    centre = torch.cat([u[present].mean(0), u.new_zeros(1)])
    left, sizes, right = torch.linalg.svd((x - centre)[present], full_matrices=False)
    inverse = sizes / (sizes**2 + 1e-9)
    weights = right.T * inverse @ left.T @ y[present]
    weights[-1] -= centre @ weights
    fitted, leverage = x @ weights, left.square() @ (sizes * inverse)
    held_out = fitted.clone()
    held_out[present] = y[present] - (y - fitted)[present] / (1 - leverage[:, None]).clamp_min(1e-12)
    return weights, torch.stack([held_out, held_out, fitted])


def ensemble_guesses(members: Tensor, fold: Tensor) -> Tensor:
    """From the members' outputs `(members, runs, columns)`, where member `fold[i]` never saw run i."""
    unseen = members[fold, torch.arange(len(fold), device=fold.device)]
    return torch.stack([unseen, unseen, members.mean(0)])


def process_guesses(
    fits: Sequence[tuple[GaussianProcess, Tensor]], y: Tensor, networks: Tensor, fold: Tensor
) -> tuple[Tensor, Tensor]:
    """The guesses of PROCESS and CORRECTED, and their solutions `(processes, 2, runs, columns)`.

    Each process comes with its leave-one-out variances. Run i is left out of the residuals of the network
    that never saw it, so it is held out from both stages. The mean of the processes does better than the one
    whose kernel never saw the run, but worse than their left-out mean suggests, so we expect halfway.
    """
    solutions, left_out, fitted = [], [], []
    for process, variance in fits:
        by_network = process.solve(torch.cat([*(y - networks)], 1)).unflatten(1, (len(networks), -1))
        own = ensemble_guesses(by_network.transpose(0, 1), fold)
        solutions.append(torch.stack([process.solved, own[FITTED]]))
        left_out.append(y - torch.stack([process.solved, own[UNSEEN]]) * variance[:, None])
        fitted.append(y - solutions[-1] * process.kernel.noise(process.u)[:, None])
    unseen, _, mean = ensemble_guesses(torch.stack(left_out).transpose(1, 2), fold % len(fits)).transpose(
        1, 2
    )
    guesses = torch.stack([unseen, (unseen + mean) / 2, torch.stack(fitted).mean(0)], 1)
    return guesses, torch.stack(solutions)


def blend_weights(errors: Sequence[Tensor]) -> Tensor:
    """Weights `(fields, 4)` from the held-out `errors` `(4, runs, columns)` of fields that choose together.

    The fields all draw on the same one of `CHOICES`, since leaving a candidate out saves time only so.
    """
    roots, trials = [_gram_root(own[:, own[0, :, 0].isfinite()]) for own in errors], []
    runs = errors[0].shape[1] * len(errors) ** 0.5  # a process of many fields cannot be made as sparse
    for choice in CHOICES:
        weights = np.array([_on_simplex(root, choice) for root in roots])
        loss = np.mean([np.log(np.square(root @ own).sum() + EXACT) for root, own in zip(roots, weights)])
        cost = NETWORKS_COST * (NETWORKS in choice) + RUN_COST * runs * (PROCESS in choice)
        trials.append((loss + cost, weights))
    return errors[0].new_tensor(min(trials, key=lambda trial: trial[0])[1])


def _gram_root(errors: Tensor) -> np.ndarray:
    """R, such that |R w|^2 is the blend's mean squared error, with the few hardest runs scaled down."""
    size = errors.square().sum(2)
    typical = size[size.mean(1).argsort()[:2]].mean(0)
    scale = (len(typical) * (1 + typical / (4 * typical.mean() + 1e-300))) ** -0.5
    return torch.linalg.qr((errors * scale[:, None]).flatten(1).T, mode="r").R.cpu().numpy()


def _on_simplex(root: np.ndarray, choice: list[int]) -> np.ndarray:
    """The weights that minimise |R w|^2, if they are positive, sum to 1, and are zero outside `choice`.

    They have the direction of the positive w that minimises |R w|^2 + c^2 (sum(w) - 1)^2, for any c.
    """
    from scipy.optimize import nnls

    sizes, weights = np.linalg.norm(root[:, choice], axis=0) + 1e-150, np.zeros(root.shape[1])
    system = np.vstack([root[:, choice] / sizes, sizes.min() / sizes])
    weights[choice] = nnls(system, np.eye(len(system))[-1], maxiter=100)[0] / sizes
    return weights / weights.sum()
