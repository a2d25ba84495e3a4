"""Faster float32 matrix products on AMD processors.

PyTorch sends them to MKL, which leaves half of a recent AMD core idle. oneDNN does not, but PyTorch uses it
only where rounding to bfloat16 is *allowed*. oneDNN takes up that leave only on Intel's AMX units, so
without them it costs no precision.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

_matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_lock, _undo, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def _through_onednn() -> Iterator[None]:
    before, _matmul.fp32_precision = _matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        _matmul.fp32_precision = before


@cache
def onednn_is_exact() -> bool:
    """Whether this processor has that route, and a product with the identity keeps every bit on it."""
    able = torch.cpu.get_capabilities()
    if not able.get("avx512_bf16") or able.get("amx_tile"):
        return False
    x = torch.linspace(1, 2, 2**16, dtype=torch.float32, device="cpu").view(256, 256)
    with _through_onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(x @ torch.eye(256).to(x), x)


@contextmanager
def fast_products() -> Iterator[None]:
    """Use oneDNN where it is exact, unless the user has chosen a precision.

    Torch has one such switch for the whole process, so the last thread out puts it back. Meanwhile other
    threads' products take the same route, and keep their precision.
    """
    global _users
    with _lock:
        if not _users and _matmul.fp32_precision == "none" and onednn_is_exact():
            _undo.enter_context(_through_onednn())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
