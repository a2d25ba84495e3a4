"""Placement is checked on the meta device, where a stray CPU tensor or a read of a value raises."""

import numpy as np
import pytest
import torch

import icflib
from icflib.evaluation.plain_finetuning import in_float64
from icflib.model.metrics import r_squared
from icflib.surrogate import masks, training
from icflib.surrogate.examples import Examples
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer import protocols
from icflib.transfer.calibrate.calibrated import CalibratedModel
from icflib.transfer.finetune.engine import FineTuningRun, Stack, Tail
from icflib.transfer.finetune.finetuning import refit
from icflib.transfer.finetune.grid import Setting
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.finetune.target import targets

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
GRID = {"epochs": [2, 5], "rates": 1e-3}


@pytest.fixture
def meta(surrogate):
    return Surrogate.from_state(surrogate.state(), torch.device("meta"))


def test_a_pretraining_step_stays_on_the_device(meta, ragged_shots):
    examples = Examples(
        ragged_shots, meta.scaling, torch.arange(5), torch.arange(5), masks.random, meta.device
    )
    network, run = meta.networks[0.02].requires_grad_(), training.Run(0.02, 1, 1, 5, 1e-3, 0, "muon")
    (loss,) = training.Trainer(network, examples, run).steps(0, 1)
    assert loss.is_meta
    assert all(weight.grad.is_meta for weight in network.parameters())
    assert training.unexplained(network, examples).is_meta


@pytest.mark.parametrize("layer", [1, 3])
def test_fine_tuning_and_prediction_stay_on_the_device(meta, ragged_shots, layer):
    for target in targets(meta, ragged_shots).values():
        stack = Stack(
            Tail.of(meta.networks[1.0], layer, target),
            [FineTuningRun(1e-3, "L2", (0, 1)), FineTuningRun(1e-4, "L1", (1, 2))],
        )
        stack.advance_to(1)
        assert target.errors(stack.predict(stack.train), stack.train, stack.weights).is_meta
    settings = dict.fromkeys(meta.scaling.groups(), Setting(1.0, layer, "L2", 1e-3, 1, True, True))
    (model,) = refit(meta, ragged_shots, [(0, 1)], [settings])
    assert all(values.is_meta for values in model(torch.ones(2, 3)).values())


def test_a_calibrated_model_predicts_on_the_device(surrogate, ragged_shots):
    state = icflib.adapt(surrogate, ragged_shots[:2], validate=False).state()
    model = CalibratedModel.from_state(state, torch.device("meta"))
    assert all(values.is_meta for values in model(torch.ones(2, 3)).values())


@needs_cuda
def test_cuda_gives_the_cpus_sweep(surrogate, ragged_shots):
    on_gpu = Surrogate.from_state(surrogate.state(), torch.device("cuda"))
    cpu, gpu = (sweep(in_float64(s), ragged_shots, protocols.leave_out(5), GRID) for s in (surrogate, on_gpu))
    for kind, errors in cpu.validation.items():
        np.testing.assert_allclose(gpu.validation[kind], errors, rtol=1e-6)


@needs_cuda
@pytest.mark.parametrize("method", ["graph", "auto"])
def test_a_model_made_on_cuda_predicts_the_same_on_the_cpu(toy, ragged_shots, tmp_path, method):
    surrogate = icflib.pretrain(toy(1000), epochs=60, device="cuda")
    assert min(r_squared(surrogate.predict(toy(99, 3)), toy(99, 3)).values()) > 0.95
    model = icflib.adapt(surrogate, ragged_shots, method, grid=GRID)
    model.save(tmp_path / "m.h5")
    expected, found = (m.predict(ragged_shots).mean for m in (model, icflib.load(tmp_path / "m.h5", "cpu")))
    np.testing.assert_allclose(found["picture"], expected["picture"], atol=1e-2)
