import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icflib
from icflib.data import checkpoints, files
from icflib.model.metrics import r_squared
from icflib.surrogate import masks, training
from icflib.surrogate.optimiser import orthogonalise
from icflib.surrogate.recipe import Recipe
from icflib.surrogate.surrogate import reuse
from icflib.surrogate.transformer import Size

TINY = {"size": Size(8, 1, 8, 1), "epochs": 4, "device": "cpu"}


@pytest.mark.slow
def test_it_learns_every_kind_of_output_despite_gaps(toy):
    sims, fresh = toy(1000), toy(200, seed=9)
    sims.outputs["level"][::3] = sims.outputs["picture"][::5] = np.nan
    model = icflib.pretrain(sims, size=Size(32, 1, 32, 1), epochs=60, alphas=[1], device="cpu")
    assert min(r_squared(model.predict(fresh), fresh).values()) > 0.97
    assert model.record["gamma"] == min(model.record["gamma_trials"], key=lambda trial: trial[1])[0]


@pytest.mark.parametrize("outputs", [["level"], ["trace"], ["picture"], ["trace", "picture"]])
def test_any_mix_of_outputs_pretrains_adapts_and_reloads(toy, outputs, tmp_path):
    shots = toy(3, seed=1, gap=0.1, outputs=outputs)
    surrogate = icflib.pretrain(toy(40, outputs=outputs), **TINY)
    for model in (
        surrogate,
        icflib.adapt(surrogate, shots, "graph", grid={"epochs": 2, "rates": 1e-3}),
        icflib.adapt(surrogate, shots, validate=False),
    ):
        model.save(tmp_path / "m.h5")
        before, after = model.predict(shots), icflib.load(tmp_path / "m.h5", "cpu").predict(shots)
        for name in outputs:
            assert before.mean[name].shape == shots.outputs[name].shape
            assert np.isfinite(before.interval(name)).all()
            np.testing.assert_array_equal(after.interval(name), before.interval(name))


def test_constant_columns_and_channels_are_harmless():
    x = np.linspace(0, 1, 40)
    outputs = {
        "zero": 0 * x,
        "big": 0 * x + 1e19,
        "stack": np.ones((40, 3, 5, 6)) * (1 + x)[:, None, None, None],
    }
    mean = icflib.pretrain(icflib.Dataset({"x": x}, outputs), **TINY).predict({"x": 0.5}).mean
    assert mean["zero"] == 0 and mean["big"] == 1e19
    np.testing.assert_allclose(mean["stack"], np.full((1, 3, 5, 6), 1.5), rtol=0.2)


def test_the_seed_alone_decides_and_the_callers_generator_is_untouched(toy):
    before = torch.get_rng_state()
    first, again, other = (files.digest(icflib.pretrain(toy(40), seed=s, **TINY).state()) for s in (1, 1, 2))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_a_users_mask_is_used_and_checked(toy):
    def hide_level(tokens, rows, generator):
        visible = torch.ones(rows, tokens.count, dtype=torch.bool)
        visible[:, tokens.slices["level"]] = False
        return visible

    own, usual = (
        icflib.pretrain(toy(40), mask=mask, **TINY).record["curves"] for mask in (hide_level, masks.random)
    )
    assert own["1"] == usual["1"] and own["0.02"] != usual["0.02"]
    with pytest.raises(icflib.InputError, match="must return booleans"):
        icflib.pretrain(toy(40), mask=lambda *_: torch.ones(3), **TINY)


@pytest.mark.parametrize("optimiser", ["adam", "soap", "muon"])
def test_an_interrupted_run_resumes_to_the_same_weights_and_new_data_starts_afresh(
    toy, tmp_path, monkeypatch, optimiser
):
    options = {**TINY, "optimiser": optimiser, "epochs": 10, "gammas": [1], "alphas": [0.02]}
    whole, steps, loss = icflib.pretrain(toy(40), **options), [], training.loss

    def counted(*arguments):
        steps.append(1)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(training, "loss", counted)
    with pytest.raises(KeyboardInterrupt):
        icflib.pretrain(toy(40), checkpoints=tmp_path, **options)
    resumed = icflib.pretrain(toy(40), checkpoints=tmp_path, **options)
    assert files.digest(resumed.state()) == files.digest(whole.state()) and len(steps) == 11
    icflib.pretrain(toy(40, seed=1), checkpoints=tmp_path, **options)
    assert len(steps) == 21


@pytest.mark.parametrize(
    ("count", "size", "expected"),
    [
        (400, "auto", ("soap", 8e-3, 800)),
        (20_000, "auto", ("soap", 8e-3, 2400)),
        (90_000, "paper", ("adam", 1e-3, 34_300)),
    ],
)
def test_the_recipe_follows_the_data_and_the_size(count, size, expected):
    recipe = Recipe.choose(count, torch.device("cpu"), size)
    assert (recipe.optimiser, recipe.rate, recipe.steps) == expected


@given(st.integers(1, 8), st.integers(0, 99), st.floats(-6, 6))
def test_muon_steps_along_the_gradients_own_axes_and_about_equally_far(rows, seed, size):
    x = torch.randn(2, rows, 24, generator=torch.Generator().manual_seed(seed)) * 10**size
    left, _, right = torch.linalg.svd(x, full_matrices=False)
    inner = left.mT @ orthogonalise(x) @ right.mT
    torch.testing.assert_close(inner, inner.diagonal(0, 1, 2).diag_embed(), atol=1e-3, rtol=0)
    assert (abs(inner.diagonal(0, 1, 2) - 1) < 0.35).all()


def test_a_surrogate_is_reused_only_with_its_own_simulations(surrogate, toy):
    assert reuse(surrogate, toy(200), "s.h5") is surrogate
    with pytest.raises(icflib.InputError, match="s.h5 was trained on other simulations"):
        reuse(surrogate, toy(200, seed=1), "s.h5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "huge"}, "Unknown size"),
        ({"epochs": 0}, "positive"),
        ({"optimiser": "sgd"}, "Unknown optimiser"),
        ({"device": "gpu"}, "Unknown device"),
    ],
)
def test_bad_options_are_named(toy, options, message):
    with pytest.raises(icflib.InputError, match=message):
        icflib.pretrain(toy(40), **options)
