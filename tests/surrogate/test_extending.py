"""A researcher's own network, other kinds of input, and each network's own spread."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import icflib
from icflib.evaluation import plain_finetuning as plain
from icflib.parts import Size, Transformer
from icflib.surrogate import transformer
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.finetune.target import targets
from icflib.transfer.protocols import Split

TINY = {"size": Size(8, 1, 8, 2), "epochs": 3, "gammas": [1], "device": "cpu"}


class Pooling(nn.Module):
    """In place of attention, each token sees the mean of all of them."""

    def __init__(self, width):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh(), nn.Linear(width, width))

    def forward(self, x, span=slice(None), valid=None):
        return (x + self.net(torch.cat([x, x.mean(1, keepdim=True).expand_as(x)], -1)))[:, span]


class MyNetwork(Transformer):
    def __init__(self, tokens, size):
        super().__init__(tokens, size)
        self.decoder[0] = Pooling(size.decoder_width)
        self.decoder[-1].activation = nn.SiLU()


def test_an_own_network_is_pretrained_swept_and_reloaded(toy, tmp_path, monkeypatch):
    outputs = ["level", "trace"]
    surrogate = icflib.pretrain(toy(40, outputs=outputs), network=MyNetwork, **TINY)
    shots = toy(3, 1, 0.2, outputs)
    exact, axes = plain.in_float64(surrogate), {"alphas": 1, "rates": 1e-2, "losses": "L2", "epochs": 3}
    found = sweep(exact, shots, [Split((0, 1, 2), ())], {**axes, "bias": False, "spread": False})
    target = targets(exact, shots)["scalars"]
    expected = [plain.validation_error(exact, target, found.grid[i], (0, 1, 2)) for i in range(3)]
    np.testing.assert_allclose(found.validation["scalars"].ravel(), expected, rtol=1e-8)

    model = icflib.adapt(surrogate, shots, "graph", grid=axes)
    model.save(tmp_path / "m.h5")
    again = icflib.load(tmp_path / "m.h5", "cpu")
    np.testing.assert_array_equal(again.predict(shots).mean["trace"], model.predict(shots).mean["trace"])
    monkeypatch.delitem(transformer._SUBCLASSES, "MyNetwork")
    with pytest.raises(icflib.InputError, match="'MyNetwork'. Define or import"):
        icflib.load(tmp_path / "m.h5", "cpu")


def test_a_signal_and_a_category_are_one_token_each_and_are_learned():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 30)
    pulse = rng.random((300, 3)) @ np.stack([t, t**2, np.sin(9 * t)])
    wall = rng.choice(["Be", "CH", "C"], 300)
    data = icflib.Dataset({"pulse": pulse, "wall": wall}, {"y": 3 * pulse[:, 10] + (wall == "CH")})
    model = icflib.pretrain(data[:250], size=Size(16, 1, 8, 1), epochs=50, alphas=[1], device="cpu")
    assert model.tokens.slices == {"pulse": slice(0, 1), "wall": slice(1, 2), "y": slice(2, 3)}
    assert np.std(model.predict(data[250:]).mean["y"] - data.outputs["y"][250:]) < 0.15


@pytest.mark.parametrize("stored", [True, False], ids=["as pretrained", "as in a version 1 file"])
def test_each_network_has_intervals_of_its_own_width(toy, stored):
    sims, fresh = (toy(300, seed, outputs=["level"]) for seed in (0, 5))
    options = {**TINY, "epochs": 25, "held_out": 100, "alphas": [1e-6, 1], "optimiser": "adam", "rate": 0.02}
    model = icflib.pretrain(sims, **options, mask="inverse")
    model = model if stored else replace(model, other_spreads={})
    widths = []
    for alpha in model.networks:
        low, high = model.using(alpha).predict(fresh).interval("level", 0.9)
        assert 0.8 < np.mean((low < fresh.outputs["level"]) & (fresh.outputs["level"] < high)) < 0.99
        widths.append(np.mean(high - low))
    assert widths[0] > 2 * widths[1]
