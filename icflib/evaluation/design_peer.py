"""BoTorch's constrained log expected improvement on a design problem. BoTorch is an optional extra."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch

from icflib.evaluation.design_problems import DesignProblem


def botorch_search(problem: DesignProblem, budget: int) -> np.ndarray:
    """The points of the unit cube that it runs, from the problem's first runs on.

    Model, fit and acquisition are at their defaults, with the tutorials' 10 restarts from 512 samples.
    It learns the logarithm of an output that spans decades, as our emulator does.
    """
    from botorch.acquisition.analytic import LogConstrainedExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    def learned(name: str, values: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.log(values) if problem.log[name] else values)

    def limit(name: str, side: Mapping[str, float]) -> float | None:
        return float(learned(name, side[name])) if name in side else None

    limits = {
        index: (limit(name, problem.above), limit(name, problem.below))
        for index, name in enumerate(problem.outputs)
        if index
    }
    unit = problem.first()
    runs, cube = problem.runs(unit), torch.tensor([[0.0], [1.0]]).double().repeat(1, unit.shape[1])
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(problem.seed)
        while len(unit) < budget:
            y = np.column_stack([learned(name, runs.outputs[name]) for name in problem.outputs])
            process = SingleTaskGP(torch.from_numpy(unit), torch.from_numpy(y))
            fit_gpytorch_mll(ExactMarginalLogLikelihood(process.likelihood, process))
            best = y[np.isfinite(problem.feasible(runs.outputs)), 0].max(initial=y[:, 0].min())
            improvement = LogConstrainedExpectedImprovement(process, best, 0, limits)
            new = optimize_acqf(improvement, cube, q=1, num_restarts=10, raw_samples=512)[0].numpy()
            unit, runs = np.vstack([unit, new]), runs.joined(problem.runs(new))
    return unit
