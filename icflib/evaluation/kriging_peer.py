"""Calibration against the multi-fidelity kriging of SMT, which is an optional extra."""

from __future__ import annotations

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


def kriging(scaling: Scaling, trial: Trial) -> dict[str, Tensor]:
    """Each scalar's scaled guesses for the test shots.

    The low fidelity is the simulator itself, at every shot and every test point, so kriging's own emulator
    makes no error. It is told whether the shots are noisy.
    """
    from smt.applications import MFK

    inputs, count, guesses = trial.measured.inputs, trial.shots, {}
    u = scaling.scale_inputs(scaling.input_matrix(inputs)).numpy()
    u = u[:, np.ptp(u, axis=0) > 0]
    low, high = map(scaling.scale_outputs, (Dataset(inputs, implosion.simulate(inputs)), trial.train))
    for name in scaling.groups()["scalars"]:
        model = MFK(
            theta0=[0.1] * u.shape[1], eval_noise=bool(trial.train.errors), n_start=3, print_global=False
        )
        model.set_training_values(np.roll(u, -count, 0), np.roll(low[name].numpy(), -count), name=0)
        model.set_training_values(u[:count], high[name].numpy())
        with warnings.catch_warnings(action="ignore"):  # of its own choice of optimiser
            model.train()
        guesses[name] = torch.from_numpy(model.predict_values(u[count:])[:, 0])
    return guesses


def calibration_vs_kriging(surrogate: Surrogate, gap: str, seeds: Sequence[int]) -> dict[str, float]:
    """Mean scalar errors and seconds over campaigns of nine shots, and `ratio` of our error to kriging's."""
    scaling, rows = surrogate.scaling, []
    for seed in seeds:
        trial = Trial(gap, 9, seed, TESTS)
        truth, start = trial.truth[trial.shots :], time.perf_counter()
        theirs, middle = kriging(scaling, trial), time.perf_counter()
        ours = adapt(surrogate, trial.train, validate=False).predict(truth, list(theirs)).centre
        seconds, actual = [middle - start, time.perf_counter() - middle], scaling.scale_outputs(truth)
        rows.append(
            [*(np.mean([*squared_errors(scaling, g, actual).values()]) for g in (theirs, ours)), *seconds]
        )
    columns = dict(zip(["kriging MSE", "MSE", "kriging seconds", "seconds"], np.transpose(rows)))
    return {name: float(own.mean()) for name, own in columns.items()} | ratio(
        columns["MSE"], columns["kriging MSE"]
    )
