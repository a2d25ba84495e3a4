import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import icflib
from icflib.data.scaling import Scaling
from icflib.evaluation import stock_transformer as reference
from icflib.physics import implosion
from icflib.surrogate import masks
from icflib.surrogate.folded import Folded
from icflib.surrogate.losses import Terms, mean_square, mixed_loss, prediction_loss
from icflib.surrogate.tokens import Patches, Tokens
from icflib.surrogate.transformer import Size, build, decode


def parts_of(surrogate, data):
    parts = surrogate.tokens.cut(surrogate.scaled_inputs(data), surrogate.scaling.scale_outputs(data))
    return [part.float() for part in parts]


@given(st.lists(st.integers(1, 37), min_size=1, max_size=3).map(tuple))
def test_patches_hold_every_value_once(shape):
    patches, values = Patches(shape, 0), torch.arange(2.0 * np.prod(shape)).reshape(2, *shape)
    cut = patches.cut(values)
    assert cut.shape[1] <= 16 and cut.isfinite().sum() == values.numel()
    assert torch.equal(patches.join(cut), values)
    assert len(patches.positions(16).unique(dim=0)) == cut.shape[1]


def test_the_implosion_has_the_papers_35_tokens_and_hides_26():
    tokens = Tokens(Scaling.fit(implosion.simulations(30)))
    assert (tokens.inputs, len(tokens.scalars), tokens.count, tokens.patches["image"].patch) == (
        9,
        10,
        35,
        (15, 15),
    )
    shown = masks.random(tokens, 50, torch.Generator().manual_seed(0))
    assert shown.sum(1).tolist() == [9] * 50 and shown.any(0).all()


def test_too_many_tokens_are_refused():
    data = icflib.Dataset({"x": range(30)}, {f"y{i}": range(30) for i in range(600)})
    with pytest.raises(icflib.InputError, match="601 tokens and the limit is 512"):
        icflib.pretrain(data)


@pytest.mark.parametrize("size", [Size(64, 2, 32, 2), Size(16, 1, 64, 1)])
def test_the_network_is_the_one_of_stock_layers_under_any_mask(surrogate, ragged_shots, size):
    ours, parts = build(surrogate.tokens, size, 0), parts_of(surrogate, ragged_shots)
    theirs, u = reference.stock(ours), parts[0][:, :3, 0]
    visible = masks.draw(masks.random, ours.tokens, masks.present(parts), torch.Generator().manual_seed(0))
    assert len(visible.sum(1).unique()) > 1
    torch.testing.assert_close(*(decode(n.layers, n.from_visible(parts, visible)) for n in (ours, theirs)))
    with torch.no_grad():
        torch.testing.assert_close(ours(u, slice(3, 5)), theirs.eval()(u, slice(3, 5)))


@pytest.mark.parametrize("size", [Size(64, 2, 32, 2), Size(16, 1, 64, 1)])
@pytest.mark.parametrize("span", [slice(None), slice(3, 4)])
@torch.no_grad()
def test_the_folded_network_is_the_plain_one(surrogate, size, span):
    network, rng = build(surrogate.tokens, size, 0).double(), torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight += 0.2 * torch.randn(weight.shape, generator=rng)
    u, folded = torch.rand(7, 3, generator=rng), Folded(network)
    for rows in (u, u[:1], u):
        torch.testing.assert_close(folded(rows, span), network(rows, span), rtol=1e-9, atol=1e-9)


def test_many_points_are_predicted_as_a_few_are_and_only_the_papers_network_is_folded(surrogate, toy):
    data, network = toy(600), build(surrogate.tokens, surrogate.size, 0)
    many, few = surrogate.predict(data).centre, surrogate.predict(data[-5:]).centre
    torch.testing.assert_close({name: z[-5:] for name, z in many.items()}, few)
    assert Folded.suits(network) and not Folded.suits(reference.stock(network))
    network.decoder[0].activation = torch.nn.GELU("tanh")
    assert not Folded.suits(network)


def test_the_forward_shortcut_is_the_forward_mask(surrogate, toy):
    network, data = surrogate.networks[0.02], toy(4)
    general = network.from_visible(parts_of(surrogate, data), masks.forward(surrogate.tokens, 4, None))
    torch.testing.assert_close(network.from_inputs(surrogate.scaled_inputs(data)), general)


def test_hidden_tokens_and_other_rows_never_reach_the_encoder(surrogate, toy):
    network, parts = surrogate.networks[0.02], parts_of(surrogate, toy(4))
    visible = torch.rand(4, surrogate.tokens.count, generator=torch.Generator().manual_seed(0)) < 0.4
    visible[3] = False
    shown = visible[..., None].split([p.shape[1] for p in parts], 1)
    scrambled = [torch.where(s, p, 99.0) for s, p in zip(shown, parts)]
    together = network.from_visible(parts, visible)
    torch.testing.assert_close(network.from_visible(scrambled, visible), together)
    torch.testing.assert_close(network.from_visible([p[:1] for p in parts], visible[:1]), together[:1])
    assert together.isfinite().all()


def test_the_mixed_loss_is_eq_2_on_its_first_rows_and_eq_3_on_the_others(surrogate, ragged_shots):
    network, parts = surrogate.networks[0.02], parts_of(surrogate, ragged_shots)
    visible = masks.draw(
        masks.random, surrogate.tokens, masks.present(parts), torch.Generator().manual_seed(0)
    )
    guesses = decode(network.layers, network.from_visible(parts, visible))
    shown = visible[..., None].split([p.shape[1] for p in parts], 1)
    numbers, *arrays = (
        (g - p).masked_fill(s, torch.nan)[2:].square().nanmean() for g, p, s in zip(guesses, parts, shown)
    )
    expected = 0.4 * prediction_loss(network, [p[:2] for p in parts], 5.0) + 0.6 * (numbers + sum(arrays))
    torch.testing.assert_close(
        mixed_loss(network, parts, Terms.of(network.tokens, visible, 0.4, 5.0)), expected
    )


def test_the_mean_square_and_its_gradient_skip_what_was_not_measured_but_show_a_nan_guess():
    guess, target = torch.randn(2, 3, 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    target[0, 1] = target[2, :, 3] = torch.nan
    torch.testing.assert_close(mean_square(guess, target), (guess - target).square().nanmean())
    assert torch.autograd.gradcheck(mean_square, (guess.clone().requires_grad_(), target))
    assert mean_square(guess * torch.nan, target).isnan()


def test_reconstruction_keeps_what_it_was_shown(surrogate, toy):
    data = toy(5)
    seen, filled = surrogate.reconstruct(data, "inverse")
    assert np.isnan(seen["a"]).all() and np.isfinite(filled["a"]).all()
    np.testing.assert_allclose(seen["picture"], data.outputs["picture"])
