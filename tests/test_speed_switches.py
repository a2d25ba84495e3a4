"""What is done only for speed must change no result, and must leave torch as it was."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from icflib import matmul_precision as products
from icflib.runtime import cores


@given(st.tuples(*[st.integers(1, 300)] * 3))
def test_fast_products_keep_single_precision(shape):
    rng = torch.Generator().manual_seed(0)
    a, b = torch.randn(3, *shape[:2], generator=rng), torch.randn(3, *shape[1:], generator=rng)
    with products.fast_products():
        many, one = a @ b, a[0] @ b[0]
    exact = (a.double() @ b.double()).float()
    torch.testing.assert_close([many, one], [exact, exact[0]], atol=2e-4, rtol=0)  # bfloat16 gives 1e-2


def test_the_last_one_out_puts_the_switch_back(monkeypatch):
    monkeypatch.setattr(products, "onednn_is_exact", lambda: True)
    matmul, first, second = torch.backends.mkldnn.matmul, products.fast_products(), products.fast_products()
    before = matmul.fp32_precision
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    during = matmul.fp32_precision
    second.__exit__(None, None, None)
    assert (during, matmul.fp32_precision) == ("bf16", before)


@pytest.mark.parametrize(("chosen", "used"), [("ieee", "ieee"), ("none", "tf32")])
def test_a_users_own_precision_is_kept(chosen, used):
    matmul = torch.backends.cuda.matmul
    try:
        matmul.fp32_precision = chosen
        with products.tensor_cores(torch.device("cuda")):
            assert matmul.fp32_precision == used
        assert matmul.fp32_precision == chosen
    finally:
        matmul.fp32_precision = "none"


def test_a_processor_that_would_round_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True, "amx_tile": True})
    assert not products.onednn_is_exact.__wrapped__()


def test_workers_share_the_threads_and_hand_them_back(two_threads):
    with cores(torch.device("cpu"), 10) as pool:
        assert pool.submit(torch.get_num_threads).result() == 1
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_a_long_prediction_keeps_its_order(surrogate, two_threads):
    points = {"a": np.linspace(-1, 1, 5000), "b": 10, "fixed": 7}
    whole, some = surrogate.predict(points), surrogate.predict({**points, "a": points["a"][::99]})
    for name, values in some.mean.items():
        np.testing.assert_allclose(whole.mean[name][::99], values, rtol=1e-4, atol=1e-5)
