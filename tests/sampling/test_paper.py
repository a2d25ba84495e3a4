from types import SimpleNamespace

import numpy as np
import pytest
import torch

import icflib
from icflib import Dataset, InputError
from icflib.evaluation.sampling_comparison import signal_mse
from icflib.model.space import Space
from icflib.sampling.blocks import Blocks
from icflib.sampling.network import Attention, SpectrumNetwork
from icflib.sampling.paper import BlockSampler, Schedule, algorithm_1

SPACE = Space({"a": (0, 1), "b": (0, 1)})


def simulate(points):
    return {"spectrum": np.outer(points["a"], np.linspace(1, 2, 20)) + points["b"][:, None]}


def validation():
    points = SPACE.named(SPACE.random(30, 0))
    return Dataset(points, simulate(points))


def test_signal_grows_from_4_to_250_points():
    x, lengths = torch.zeros(1, 32, 1, 4), []
    for module in SpectrumNetwork(3, 250).resconvs:
        lengths.append((x := module(x)).shape[-1])
    assert lengths == [8, 16, 32, 64, 126, 250] and x.shape[1] == 15


def test_attention_follows_its_formula():
    layer, x = Attention(), torch.randn(2, 15, 1, 9, generator=torch.Generator().manual_seed(0))
    layer.alpha.data.fill_(0.7), layer.beta.data.fill_(0.2)
    h, f, g = x[:, 0, 0], x[:, 1:8, 0], x[:, 8:, 0]
    expected = 0.2 * h + 0.7 * torch.einsum("nij,nj->ni", (f.mT @ g).softmax(-1), h)
    assert torch.allclose(layer(x), expected, atol=1e-5)


def test_old_uncertainty_decays_and_empty_blocks_are_found():
    blocks = Blocks(2, 0.5, np.random.default_rng(0))
    blocks.store(np.array([[0.1, 0.1], [0.1, 0.9]]), np.array([6, np.nan]), 0)
    blocks.store(np.array([[0.9, 0.1]]), np.array([1.0]), 3)
    assert blocks.uncertainty((0, 0), 3) == 0.75
    assert blocks.most_uncertain(2, 3) == [(1, 0), (0, 0)] and blocks.emptiest(1) == [(1, 1)]


def test_thirty_inputs_store_only_visited_blocks():
    blocks = Blocks(30, 0.9, np.random.default_rng(0))
    chosen = blocks.emptiest(2)
    blocks.store(blocks.points_in(chosen, 5), np.ones(10), 1)
    assert list(blocks.stored) == chosen


@pytest.mark.parametrize("epsilon, greedy", [(1e-9, True), (1, False)])
def test_selection_goes_where_the_networks_disagree(epsilon, greedy):
    trainers = [SimpleNamespace(device="cpu", predict=lambda u, k=k: k * u[:, :1]) for k in range(3)]
    schedule = Schedule(epochs=20, epsilon=(epsilon, epsilon))
    selection = BlockSampler(SPACE, np.zeros((0, 2)), schedule, np.random.default_rng(0))
    chosen = np.concatenate([selection.choose(trainers, epoch) for epoch in range(1, 21)])
    assert (np.median(chosen[:, 0]) > 0.9) == greedy


def test_algorithm_1_spends_its_budget_and_returns_its_best_network(tmp_path):
    schedule = Schedule(epochs=8, per_epoch=2, final_epochs=4, explore="emptiest", steps=100, batch=8)
    outcome = algorithm_1(SPACE, simulate, 24, validation(), schedule)
    epochs, networks, _, losses = outcome.losses.T
    assert len(outcome.data) == 24 and len(set(networks[epochs > 8])) == 1
    outcome.model.save(tmp_path / "m.h5")
    error = signal_mse(icflib.load(tmp_path / "m.h5"), validation())
    assert error == pytest.approx(np.nanmin(losses), rel=1e-3)
    assert error < 0.2 * validation().outputs["spectrum"].var(0).mean()


def test_a_budget_below_the_schedule_is_refused():
    with pytest.raises(InputError, match="budget"):
        algorithm_1(SPACE, simulate, 100, validation(), Schedule())
