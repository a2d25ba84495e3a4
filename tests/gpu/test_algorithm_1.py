"""The paper's sampling method, whose training steps are replayed as CUDA graphs."""

import numpy as np
import pytest
import torch

from icflib import Dataset
from icflib.model.space import Space
from icflib.sampling.paper import Schedule, algorithm_1

SPACE = Space({"a": (0.1, 0.9)})


def simulate(points):
    spectra = 0.1 + np.exp(-((np.linspace(0, 1, 12) - points["a"][:, None]) ** 2) / 0.05)
    return {"spectrum": spectra / spectra.max(1, keepdims=True)}


@pytest.mark.slow
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def test_the_losses_are_the_cpus(cuda):
    points = SPACE.named(SPACE.random(8, 0))
    validation, schedule = Dataset(points, simulate(points)), Schedule(1, 1, 1, steps=15, batch=2)
    cpu, gpu = (algorithm_1(SPACE, simulate, 8, validation, schedule, device=own) for own in ("cpu", cuda))
    assert gpu.model.peak is not None and gpu.model.device == torch.device(cuda)
    np.testing.assert_allclose(gpu.losses, cpu.losses, rtol=0.05)
