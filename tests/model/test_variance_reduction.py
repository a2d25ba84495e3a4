import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from icflib.model.variance_reduction import Gains, greedy


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_each_pick_is_the_one_that_conditioning_finds_best(seed, size):
    generator, count, references = torch.Generator().manual_seed(seed), 6, 5
    factor = torch.randn(count * size + references, 8, generator=generator).double()
    noise = 0.1 + torch.rand(count, size, generator=generator).double()
    weight, whole = torch.rand(references, generator=generator).double(), factor @ factor.T

    def left(taken):
        rows = [size * index + k for index in taken for k in range(size)]
        across = whole[rows, -references:]
        explained = across * torch.linalg.solve(whole[rows][:, rows] + noise.ravel()[rows].diag(), across)
        return float((whole.diag()[-references:] - explained.sum(0)) @ weight)

    gains = Gains(whole[: count * size].clone(), noise.squeeze(1), weight)
    assert gains.gain().tolist() == pytest.approx([left([]) - left([index]) for index in range(count)])
    expected = []
    for _ in range(4):
        expected.append(min(set(range(count)) - set(expected), key=lambda index: left([*expected, index])))
    assert greedy([gains], 4) == expected


def test_no_candidate_is_taken_twice_when_nothing_is_left_to_learn():
    gains = Gains(torch.zeros(3, 5).double(), torch.zeros(3).double(), torch.ones(2).double())
    assert greedy([gains], 3, torch.tensor([0.1, 1.0, 0.5])) == [1, 2, 0]
