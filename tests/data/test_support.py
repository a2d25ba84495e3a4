import numpy as np
import pytest
import torch

import icflib
from icflib.data.scaling import FAR, Scaling


def named(x):
    return {f"x{k}": column for k, column in enumerate(np.asarray(x, float).T)}


def fitted(x):
    return Scaling.fit(icflib.Dataset(named(x), {"y": np.arange(len(x))}))


def far(scaling, x):
    return scaling.outside(named(x)).get(FAR, np.zeros(len(x), bool))


@pytest.mark.parametrize("width", [1, 2, 8, 64])
@pytest.mark.parametrize("count", [40, 3000])
@pytest.mark.parametrize("law", ["uniform", "normal"])
def test_fresh_points_seldom_raise_an_alarm(width, count, law):
    x = getattr(np.random.default_rng(0), law)(size=(count + 1000, width))
    assert far(fitted(x[:count]), x[count:]).mean() < 0.02


@pytest.mark.parametrize("width", [2, 10, 30])
def test_a_point_off_a_band_is_far_though_within_every_range(width):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2000, width))
    x[:, 1] = x[:, 0] + rng.uniform(-0.1, 0.1, 2000)
    points = np.full((2, width), 0.5)
    points[1, :2] = 0.05, 0.95
    scaling = fitted(x)
    assert list(scaling.outside(named(points))) == [FAR] and far(scaling, points).tolist() == [False, True]


def test_the_middle_of_a_ring_is_far_but_the_spaces_in_a_grid_are_not():
    angle = np.linspace(0, 2 * np.pi, 100)
    assert far(fitted(np.c_[np.cos(angle), np.sin(angle)]), [[0, 0], [0.9, 0]]).tolist() == [True, False]
    grid = np.indices((30, 3)).reshape(2, -1).T.repeat(3, axis=0)
    assert not far(fitted(grid), np.random.default_rng(0).uniform(0, [29, 2], (500, 2))).any()


def test_few_of_many_simulations_are_kept_but_a_remote_one_is_among_them():
    x = np.random.default_rng(0).uniform(size=(100_000, 1)).repeat(2, axis=1)
    x[777] = 0.1, 0.9
    scaling = fitted(x)
    assert len(scaling.simulated["x0"]) <= 1024
    assert far(scaling, [[0.1, 0.9], [0.9, 0.1]]).tolist() == [False, True]


def test_the_distance_agrees_with_the_flag_and_points_back_to_the_simulations():
    support = fitted(np.linspace(0, 1, 300)[:, None].repeat(2, axis=1)).support
    u = torch.tensor(np.random.default_rng(0).uniform(size=(500, 2)), requires_grad=True)
    distance = support.distance(u)
    assert torch.equal(distance > 1, support.far(u.detach())) and 0.3 < (distance > 1).double().mean() < 0.95
    distance.sum().backward()
    assert (support.distance(u - 1e-4 * u.grad) < distance)[distance > 1].all()


def test_the_nuclear_chart(reference_data):
    table = np.load(reference_data / "tasks/nuclear-masses/sims.npz")
    shots = np.load(reference_data / "tasks/nuclear-masses/shots.npz")
    scaling = fitted(np.c_[table["in/N"], table["in/Z"]])
    assert far(scaling, [[20, 100]]).all() and not far(scaling, np.c_[shots["in/N"], shots["in/Z"]]).any()
