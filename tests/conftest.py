import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import icflib
from icflib.surrogate.transformer import Size

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("ICFLIB_REFERENCE_DATA")
    if not folder:
        pytest.skip("set ICFLIB_REFERENCE_DATA to the folder of outside data sets (see docs/results.md)")
    return Path(folder)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def toy_runs(count, seed=0, gap=0.0, outputs=("power", "level", "trace", "picture")):
    """A small synthetic problem with a logged input, a constant one, and every kind of output."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, count), 10 ** rng.uniform(0, 2, count)
    shifted, t = a + gap * (1 + np.log10(b)), np.linspace(-1, 1, 21)
    blob = np.exp(-((t[::3, None] - shifted[:, None, None] / 2) ** 2) - t[::4] ** 2)
    every = {
        "power": 1e16 * b * np.exp(shifted),
        "level": shifted + np.log10(b) ** 2 / 4,
        "trace": np.sin(2 * t + shifted[:, None]),
        "picture": blob * (2 + np.log10(b))[:, None, None],
    }
    inputs = {"a": a, "b": b, "fixed": np.full(count, 7.0)}
    return icflib.Dataset(inputs, {name: every[name] for name in outputs}, synthetic=True)


@pytest.fixture(scope="session")
def toy():
    return toy_runs


@pytest.fixture(scope="session")
def surrogate():
    """Barely trained: enough for tests of exactness, which do not care how good it is."""
    return icflib.pretrain(toy_runs(200), size=Size(16, 1, 16, 2), epochs=20, gammas=[1], device="cpu")


@pytest.fixture(scope="session")
def trained():
    """Good enough that a gap, and not its own error, is what there is to correct."""
    options = {"epochs": 100, "rate": 1e-2, "alphas": [1], "gammas": [1], "device": "cpu"}
    return icflib.pretrain(toy_runs(400), size=Size(16, 1, 16, 1), **options)


@pytest.fixture(scope="session")
def ragged_shots():
    """Five shots with error bars, and with a scalar, a signal, some pixels and some bars missing."""
    shots = toy_runs(5, seed=1, gap=0.2)
    shots.outputs["level"][1] = shots.outputs["trace"][2] = shots.outputs["picture"][3, :2] = np.nan
    errors = {"level": [0.01, 0.02, 0.3, np.nan, 0.05], "picture": shots.outputs["picture"] ** 0.5 / 10}
    return icflib.Dataset(shots.inputs, shots.outputs, errors)
