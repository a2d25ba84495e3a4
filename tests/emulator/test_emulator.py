import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icflib
from icflib import Campaign, Dataset, InputError
from icflib.data.scaling import Field
from icflib.emulator import ensemble
from icflib.emulator.components import PrincipalComponents
from icflib.emulator.ensemble import EnsemblePlan, NetworkEnsemble
from icflib.emulator.gaussian_process import GaussianProcess, Kernel
from icflib.evaluation import sampling_problems as problems
from icflib.evaluation.sampling_comparison import signal_mse
from icflib.model.metrics import coverage
from icflib.physics import implosion
from icflib.runtime import device_for
from icflib.sampling.training import floored

BOUNDS = {"a": (0, 1), "b": (1, 100)}
GRID = np.linspace(0, 1, 30)


def runs(count, seed):
    a, b = np.random.default_rng(seed).random((2, count))
    line = np.exp(-(((GRID - 0.3 - 0.3 * a[:, None]) / 0.2) ** 2))
    return Dataset({"a": a, "b": 100**b}, {"spectrum": (1 + b[:, None]) * line + 0.1})


def fitted(data, effort=0.4, **settings):
    campaign = Campaign(None, BOUNDS, ["b"], **settings)
    campaign.tell(data)
    return campaign.fit(effort)


@pytest.fixture(scope="module")
def emulator():
    return fitted(runs(50, 0))


def test_accurate_and_knows_it(emulator):
    error = signal_mse(emulator, runs(500, 1))
    by_hand = emulator.predict(runs(500, 1)).mean["spectrum"] - runs(500, 1).outputs["spectrum"]
    assert error == pytest.approx(np.mean(by_hand**2)) and error < 1e-5
    assert error / 10 < emulator.mse["spectrum"] < error * 10


def test_saved_emulator_predicts_the_same(emulator, tmp_path):
    emulator.save(tmp_path / "e.h5")
    again, test = icflib.load(tmp_path / "e.h5"), runs(5, 2)
    assert np.allclose(again.predict(test).interval("spectrum"), emulator.predict(test).interval("spectrum"))
    assert again.error == emulator.error
    assert again.predict(test).sample(3, seed=0)["spectrum"].shape == (3, 5, 30)


def test_forward_is_differentiable(emulator):
    x = torch.tensor([[0.4, 20.0]], dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(emulator(x)["spectrum"][0, 8], x)
    offset = (GRID[8] - 0.42) / 0.2
    line = np.exp(-(offset**2))
    assert gradient[0].tolist() == pytest.approx(
        [(1 + np.log(20) / np.log(100)) * line * 3 * offset, line / 20 / np.log(100)], rel=0.02
    )


def test_leave_one_out_formula_matches_leaving_one_out():
    rng = np.random.default_rng(0)
    u = torch.from_numpy(rng.random((15, 2)))
    y = torch.sin(5 * u)
    process, left_out, variance = GaussianProcess.fit(u, y, rng, 5)
    rest = GaussianProcess(process.kernel, u[1:], torch.linalg.solve(process.kernel.among(u[1:]), y[1:]))
    assert torch.allclose(rest.mean(u[:1]), left_out[:1], atol=1e-6)
    assert torch.allclose(rest.variance(u[:1]), variance[:1], rtol=1e-4)


def test_kernel_learns_which_input_matters():
    rng = np.random.default_rng(0)
    u = torch.from_numpy(rng.random((40, 3)))
    kernel = Kernel.start(u, rng).learned(u[None], torch.sin(6 * u[None, :, 1:2]), 40, ["stretch", "noise"])
    centre = torch.full((1, 3), 0.5).double()
    moved = (kernel.features(centre + 0.3 * torch.eye(3))[0] - kernel.features(centre)[0]).norm(dim=1)
    assert moved[1] > 10 * max(moved[0], moved[2])


@pytest.mark.parametrize("order", [1, 2, 4])
def test_the_slope_of_a_kernels_loss_matches_finite_differences(order):
    rng = np.random.default_rng(0)
    u = torch.from_numpy(np.column_stack([rng.random((12, 2)), np.arange(12) % 2]))
    start = Kernel.start(u, rng).weights
    assert start["offsets"].tolist() == [0, 0, 1]
    direction = {name: torch.from_numpy(np.asarray(rng.normal(size=w.shape))) for name, w in start.items()}

    def loss(step):
        kernel = Kernel({name: w + step * direction[name] for name, w in start.items()}, order)
        return kernel.loss(u[None], torch.sin(5 * u[None]))

    assert torch.autograd.gradcheck(loss, torch.tensor(0.1, dtype=torch.float64, requires_grad=True))


def test_networks_learn_more_columns_than_have_an_eigenbasis(monkeypatch):
    monkeypatch.setattr(ensemble, "LONGEST_SIDE", 20)
    rng, plan = np.random.default_rng(0), EnsemblePlan(members=2, width=16, batch=100, steps=200)
    u = torch.from_numpy(rng.random((100, 2)))
    y = torch.sin(u @ torch.from_numpy(rng.random((2, 24))))
    y = (y - y.mean(0)) / y.var(0).sum().sqrt()
    networks = NetworkEnsemble.start(2, 24, plan, rng).trained(
        u, y, [slice(0, 24)], torch.arange(100) % 2, plan, rng
    )
    assert (networks(u) - y).square().mean() < 0.01 * y.var(0).mean()


def test_a_network_learns_nothing_from_its_own_fold_but_the_size_of_its_errors(monkeypatch):
    monkeypatch.setattr(ensemble, "PRIOR", 0)
    monkeypatch.setattr(ensemble, "OUTLYING", np.inf)
    u, folds = torch.rand(12, 2, generator=torch.Generator().manual_seed(0)), np.arange(12) % 2
    flipped = torch.where(torch.from_numpy(folds == 0)[:, None], -u, u)
    plan = EnsemblePlan(members=2, width=8, batch=12, steps=10)
    start = NetworkEnsemble.start(2, 2, plan, np.random.default_rng(0))
    first, second = (
        start.trained(u, y, [slice(0, 2)], torch.from_numpy(folds), plan, np.random.default_rng(0))(u)
        for y in (u, flipped)
    )
    assert torch.equal(first[0], second[0]) and not torch.allclose(first[1], second[1], atol=1e-3)


@given(st.integers(0, 1000), st.integers(1, 12), st.booleans())
def test_code_returns_the_runs_that_it_was_made_from(seed, length, peaked):
    y = np.random.default_rng(seed).random((8, length))
    y = problems.over_peak(y) if peaked else y
    field = Field.fit("y", y, log=False)
    scaled = field.scale(torch.from_numpy(y))
    code, sizes = PrincipalComponents.fit(field, scaled, True)
    assert (code.peak is not None) == (peaked and length >= 3)
    assert torch.allclose(code.decode(code.encode(scaled, sizes)), scaled, atol=1e-5)


def test_only_a_long_table_is_fitted_on_a_gpu():
    plans = (EnsemblePlan.for_table(runs, 1) for runs in (40, 8000, 8001))
    assert [device_for(plan.operations, torch.device("cuda")).type for plan in plans] == [
        "cpu",
        "cpu",
        "cuda",
    ]


def test_log_scale_keeps_weak_features():
    def steep(data):
        return Dataset(data.inputs, {"spectrum": data.outputs["spectrum"] ** 8})

    test, emulator = steep(runs(100, 1)), fitted(steep(runs(50, 0)), log_outputs=["spectrum"])
    assert np.median(abs(emulator.predict(test).mean["spectrum"] / test.outputs["spectrum"] - 1)) < 0.02


def test_logged_zeros_are_floored_and_negatives_refused():
    def floor(values, name="y"):
        return floored(Dataset({"a": [1, 2, 3]}, {"y": values}), [name]).outputs["y"].tolist()

    assert floor([0, 0.5, 1]) == [0.5, 0.5, 1]
    assert floor([0, 1e-300, 1]) == [1e-12, 1e-12, 1]
    with pytest.raises(InputError, match="reaches -1"):
        floor([-1, 1, 2])
    with pytest.raises(InputError, match="'z'"):
        floor([1, 1, 2], "z")


@pytest.mark.parametrize("scalars", [1, 20])
def test_constant_and_many_outputs(scalars):
    data = runs(16, 0)
    outputs = {f"y{k}": k + data.inputs["a"] for k in range(scalars)}
    campaign = Campaign(None, BOUNDS, ["b"])
    campaign.tell(data.inputs, {**outputs, "fixed": np.full(16, 7.0), "dark": np.zeros((16, 3, 2))})
    assert len(campaign.ask(2)["a"]) == 2
    prediction = campaign.fit(0.2).predict({"a": 0.5, "b": 10})
    assert prediction.mean[f"y{scalars - 1}"] == pytest.approx(scalars - 0.5, abs=0.02)
    assert np.allclose(prediction.interval("fixed"), 7) and not prediction.mean["dark"].any()


@pytest.mark.slow
def test_scatter_of_a_noisy_simulator_is_in_the_interval():
    def noisy(count, seed):
        data = runs(count, seed)
        noise = np.random.default_rng(seed + 9).normal(0, 0.05, (count, 30))
        return Dataset(data.inputs, {"spectrum": data.outputs["spectrum"] + noise})

    emulator, test = fitted(noisy(100, 0)), noisy(300, 1)
    assert 0.85 < coverage(emulator.predict(test), test)["spectrum"] < 0.95
    assert emulator.mse["spectrum"] == pytest.approx(0.05**2, rel=0.5)


@pytest.mark.slow
def test_implosion_scalars_and_image():
    campaign = Campaign(None, implosion.BOUNDS, log_outputs=["neutron_yield"])
    emulator, test = campaign.run(implosion.simulate, 52).fit(0.3), implosion.simulations(100, seed=1)
    mean = emulator.predict(test).mean
    for name, actual in test.outputs.items():
        assert np.mean((mean[name] - actual) ** 2) < 0.3 * actual.var(0).mean(), name
