import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import icflib
from icflib.transfer import protocols
from icflib.transfer.finetune.corrections import corrections
from icflib.transfer.finetune.selection import best_index, smooth


@given(
    arrays.arrays(
        float, arrays.array_shapes(max_dims=4, max_side=3), elements=st.floats(0, 9) | st.just(np.inf)
    )
)
def test_smoothing_is_equation_9_on_an_explicit_graph(errors):
    nodes, smoothed = list(np.ndindex(errors.shape)), smooth(errors)
    for node in nodes:
        near = [errors[n] for n in nodes if np.abs(np.subtract(n, node)).sum() == 1 and errors[n] < np.inf]
        assert smoothed[node] == pytest.approx((errors[node] + np.mean(near or errors[node])) / 2)


def test_the_graph_prefers_a_valley_to_a_lucky_point():
    errors = np.array([9, 1, 9, 3, 2, 3, np.inf])
    assert (best_index(errors, "minimum"), best_index(errors, "graph")) == (1, 4)
    with pytest.raises(icflib.InputError, match="diverged"):
        best_index(np.full(3, np.inf), "graph")


def test_corrections_match_the_mean_and_spread_of_what_was_measured():
    guess = torch.tensor([[1.0, 4.0], [3.0, 4.0], [50.0, 4.0]])
    values = torch.tensor([[10.0, 1.0], [16.0, 2.0], [torch.nan, 3.0]])
    line = corrections(guess, values, (~values.isnan()).float())
    expected = {
        (False, False): [1, 3, 4],
        (True, False): [12, 14, 2],
        (False, True): [-1, 5, 4],
        (True, True): [10, 16, 2],
    }
    for switches, numbers in expected.items():
        gain, offset = line(*switches)
        assert (gain * guess + offset)[[0, 1, 0], [0, 0, 1]].tolist() == pytest.approx(numbers)


@given(st.integers(2, 60))
def test_folds_hold_each_row_out_once(count):
    rows = tuple(range(5, 5 + count))
    folds = protocols.folds(rows)
    assert len(folds) == (count if count <= 12 else 5)
    assert sorted(row for fold in folds for row in fold.test) == list(rows)
    assert all(sorted(fold.train + fold.test) == list(rows) for fold in folds)


def test_random_splits_follow_the_published_rule_and_too_many_are_refused():
    assert protocols.random_splits(30, 9, 2, 4)[1].train == tuple(
        sorted(np.random.default_rng(5).permutation(30)[:9])
    )
    with pytest.raises(icflib.InputError, match="splits; use between"):
        protocols.leave_out(200, 50)
