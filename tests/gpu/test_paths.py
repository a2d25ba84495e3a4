"""Each path that a user takes, on a real GPU if there is one and otherwise on the pretend one."""

import pickle
from concurrent.futures import Executor, Future
from unittest import mock

import numpy as np
import pytest
import torch

import icflib
from icflib.analysis.design import best_shot, informative_shots
from icflib.analysis.inference import infer
from icflib.analysis.sensitivity import sobol
from icflib.evaluation.plain_finetuning import in_float64
from icflib.runtime import devices, graphs
from icflib.study.cli import main
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.transformer import Size
from icflib.transfer import protocols
from icflib.transfer.finetune.sweep import sweep

GRID = {"epochs": [2, 6], "rates": 1e-3, "losses": "L2", "alphas": 1}
TINY = {"size": Size(64, 1, 8, 1), "gammas": [1], "batch_size": 12}
BOUNDS = {"a": (-1, 1), "b": (1, 100)}


def moved(surrogate, device):
    return Surrogate.from_state(surrogate.state(), torch.device(device))


def assert_same_on_the_cpu(model, points, path):
    """The model is on a GPU, and its file gives the same means and intervals on the CPU and back there."""
    assert model.device.type == "cuda"
    model.save(path)
    expected = model.predict(points)
    for device in ("cpu", str(model.device)):
        found = icflib.load(path, device).predict(points)
        for name, mean in expected.mean.items():
            close = {"rtol": 0, "atol": 5e-3 * abs(mean).max()}
            np.testing.assert_allclose(found.mean[name], mean, **close)
            np.testing.assert_allclose(found.interval(name, 0.5), expected.interval(name, 0.5), **close)
    assert all(np.isfinite(draws).all() for draws in expected.sample(3, seed=0).values())


def simulator(inputs):
    return {"level": np.sin(3 * inputs["a"]) + np.log10(inputs["b"])}


@pytest.fixture
def everything_on_the_gpu(monkeypatch):
    """As if the problem were too large for the CPU."""
    monkeypatch.setattr(devices, "SMALL_STEP", 0)


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_pretraining_with_graphs_is_pretraining_without(cuda, toy, tmp_path, monkeypatch, optimiser):
    runs = toy(40, outputs=["level", "trace"])
    sims = icflib.Dataset({**runs.inputs, "wall": np.resize(["Be", "CH", "C"], 40)}, runs.outputs)
    sims.outputs["trace"][::7] = np.nan
    options = {**TINY, "epochs": 3, "optimiser": optimiser, "device": cuda, "alphas": [0.02]}
    with mock.patch.object(
        graphs.Replay, "_record", autospec=True, side_effect=graphs.Replay._record
    ) as seen:
        replayed = icflib.pretrain(sims, **options)
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 0)
    plain = icflib.pretrain(sims, **options)
    assert seen.called
    np.testing.assert_allclose(*(m.record["curves"]["0.02"]["loss"] for m in (replayed, plain)), rtol=0.01)
    assert np.isfinite(replayed.reconstruct(sims[:2])[1]["level"]).all()
    assert_same_on_the_cpu(replayed, sims[:3], tmp_path / "m.h5")


class Elsewhere(Executor):
    """Passes each task and result through a scheduler that has no GPU."""

    def submit(self, *task):
        def relayed(message):
            packed = pickle.dumps(message)
            with mock.patch.object(torch.cuda, "device_count", lambda: 0):
                return pickle.loads(packed)

        (work, *arguments), future = relayed(task), Future()
        future.set_result(relayed(work(*arguments)))
        return future


@pytest.mark.parametrize("executor", [None, Elsewhere()], ids=["here", "elsewhere"])
def test_the_sweep_is_the_cpus(surrogate, ragged_shots, cuda, executor):
    splits, kinds = protocols.leave_out(5)[:1], ["images" if executor else "scalars"]
    cpu, gpu = (
        sweep(in_float64(own), ragged_shots, splits, GRID, kinds=kinds, executor=where).validation[kinds[0]]
        for own, where in ((surrogate, None), (moved(surrogate, cuda), executor))
    )
    np.testing.assert_allclose(gpu, cpu, rtol=1e-6)


@pytest.mark.parametrize("method", ["graph", pytest.param("auto", marks=pytest.mark.slow)])
def test_adapting_a_transformer(surrogate, ragged_shots, cuda, tmp_path, method):
    model = icflib.adapt(moved(surrogate, cuda), ragged_shots[:2], method, grid={**GRID, "layers": 2})
    assert_same_on_the_cpu(model, ragged_shots, tmp_path / "m.h5")


@pytest.mark.slow
def test_emulating_adapting_and_analysing(toy, cuda, everything_on_the_gpu, tmp_path):
    outputs = ["level", "trace"]
    sims, shots = toy(30, outputs=outputs), toy(3, 1, 0.1, outputs)
    emulator = icflib.emulate(sims, device=cuda, effort=0.05)
    assert_same_on_the_cpu(emulator, shots, tmp_path / "e.h5")
    model = icflib.adapt(emulator, shots, validate=False)
    assert_same_on_the_cpu(model, shots, tmp_path / "m.h5")
    odds = model.predict(shots).probability("level", above=0.5)
    assert ((odds > 0.5) == (shots.outputs["level"] > 0.5)).all()
    assert best_shot(emulator, "level")["a"] > 0.5
    assert len(informative_shots(model, 1)["a"]) == 1


@pytest.mark.slow
def test_sensitivity_and_inference(trained, toy, cuda):
    model, shot = moved(trained, cuda), toy(1, 4)
    found, expected = (sobol(own, outputs=["level"], points=64) for own in (model, trained))
    assert found.total["level"] == pytest.approx(expected.total["level"], abs=1e-3)
    measured = icflib.Dataset(shot.inputs, {"level": shot.outputs["level"]}, {"level": [0.05]})
    posterior = infer(model, measured, {"b": shot.inputs["b"][0]}, max_steps=20, strict=False)
    low, high = posterior.interval("a", 0.99)
    assert low < shot.inputs["a"][0] < high < low + 1


@pytest.mark.slow
def test_a_campaign(cuda, everything_on_the_gpu, tmp_path):
    campaign = icflib.Campaign(tmp_path / "c.h5", BOUNDS, log=["b"], device=cuda)
    points = campaign.ask(25)
    campaign.tell(points, simulator(points))
    assert len(np.unique(campaign.ask(3)["a"])) == 3
    assert_same_on_the_cpu(campaign.fit(0.05), points, tmp_path / "e.h5")


@pytest.mark.parametrize("name", ["surrogate", "graph", "auto", "emulator", "network"])
def test_version_1_files(cuda, name, request):
    path = request.config.rootpath / "tests" / "formats" / "1" / f"{name}.h5"
    cpu, gpu = (icflib.load(path, device) for device in ("cpu", cuda))
    middle = cpu.scaling.physical_inputs(torch.full((1, len(cpu.scaling.inputs)), 0.5, dtype=torch.float64))
    assert gpu.device == torch.device(cuda)
    for output, mean in cpu.predict(middle).mean.items():
        np.testing.assert_allclose(gpu.predict(middle).mean[output], mean, atol=5e-3 * abs(mean).max())


def test_a_small_fit_stays_on_the_cpu(pretend, toy):
    model = icflib.emulate(toy(40, outputs=["level"]), device="cuda", effort=0.05)
    assert model.device.type == "cuda" and pretend.launches < 300 and pretend.syncs.total() < 200


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_the_command_line_obeys_and_prints_the_device(pretend, surrogate, tmp_path, capsys, device):
    surrogate.save(tmp_path / "m.h5")
    (tmp_path / "designs.csv").write_text("a,b,fixed\n0.5,10,7\n")
    icflib.Campaign(tmp_path / "c.h5", BOUNDS)
    for command in (f"predict {tmp_path}/m.h5 {tmp_path}/designs.csv", f"ask {tmp_path}/c.h5 -n 2"):
        assert not main([*command.split(), "-o", f"{tmp_path}/{command[:3]}.csv", "--device", device])
        assert device in "".join(capsys.readouterr())
    assert (pretend.launches == 0) == (device == "cpu")


def test_training_reads_nothing_back_between_evaluations(pretend, toy):
    def syncs(epochs):
        pretend.reset()
        icflib.pretrain(toy(40, outputs=["level"]), epochs=epochs, device="cuda", optimiser="adam", **TINY)
        return pretend.syncs.total()

    assert syncs(14) == syncs(7)
