"""Calibration against the multi-fidelity kriging of SMT, which is an optional extra."""

import time
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.evaluation.trials import Trial, ratio
from icflib.model.metrics import squared_errors
from icflib.physics import implosion
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.adaptation import adapt

TESTS = 50


def kriging(scaling: Scaling, train: Dataset, simulated: Dataset) -> dict[str, Tensor]:
    """Each scalar's scaled guesses for the rows of `simulated` that follow those of the shots `train`.

    The low fidelity is given at every shot and every test point, so kriging's own emulator makes no error
    there. It is told whether the shots have error bars; all else is at SMT's defaults.
    """
    from smt.applications import MFK

    count, guesses = len(train), {}
    u = scaling.scale_inputs(scaling.input_matrix(simulated)).numpy()
    u = u[:, np.ptp(u, axis=0) > 0]
    low, high = map(scaling.scale_outputs, (simulated, train))
    # SMT wants no point twice, so repeated shots are averaged, and it wants the shots' points last.
    points, first, inverse = np.unique(u, axis=0, return_index=True, return_inverse=True)
    fired = np.unique(inverse[:count])
    order = first[np.concatenate([np.setdiff1d(np.arange(len(points)), fired), fired])]
    for name in scaling.groups()["scalars"]:
        model = MFK(eval_noise=name in train.errors, print_global=False)
        model.set_training_values(u[order], low[name].numpy()[order], name=0)
        means = [high[name].numpy()[inverse[:count] == point].mean() for point in fired]
        model.set_training_values(points[fired], np.array(means))
        with warnings.catch_warnings(action="ignore"):  # of its own choice of optimiser
            model.train()
        guesses[name] = torch.from_numpy(model.predict_values(u[count:])[:, 0])
    return guesses


def calibration_vs_kriging(surrogate: Surrogate, gap: str, seeds: Sequence[int]) -> dict[str, float]:
    """Mean scalar errors and seconds over series of nine shots, and `ratio` of our error to kriging's."""
    scaling, rows = surrogate.scaling, []
    for seed in seeds:
        trial = Trial(gap, 9, seed, TESTS)
        simulated = Dataset(trial.measured.inputs, implosion.simulate(trial.measured.inputs))
        truth, start = trial.truth[trial.shots :], time.perf_counter()
        theirs, middle = kriging(scaling, trial.train, simulated), time.perf_counter()
        ours = adapt(surrogate, trial.train, validate=False).predict(truth, list(theirs)).centre
        seconds, actual = [middle - start, time.perf_counter() - middle], scaling.scale_outputs(truth)
        rows.append(
            [*(np.mean([*squared_errors(scaling, g, actual).values()]) for g in (theirs, ours)), *seconds]
        )
    columns = dict(zip(["kriging MSE", "MSE", "kriging seconds", "seconds"], np.transpose(rows)))
    return {name: float(own.mean()) for name, own in columns.items()} | ratio(
        columns["MSE"], columns["kriging MSE"]
    )
