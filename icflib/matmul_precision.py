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

_lock, _undo, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def _through_onednn() -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def onednn_is_exact() -> bool:
    """Whether this processor has that route, and a product with the identity keeps every bit on it."""
    able = torch.cpu.get_capabilities()
    if not able.get("avx512_bf16") or able.get("amx_tile"):
        return False
    x = torch.linspace(1, 2, 2**16, dtype=torch.float32, device="cpu").view(256, 256)
    with _through_onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(x @ torch.eye(256).to(x), x)


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again.

    It keeps blocks up to the size of the largest that it has freed, within 32 MiB (see mallopt(3)).
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8, device="cpu")


@contextmanager
def fast_products() -> Iterator[None]:
    """Use oneDNN where it is exact. The switch is the process's, so the last thread out puts it back."""
    global _users
    _keep_freed_memory()
    with _lock:
        if not _users and onednn_is_exact():
            _undo.enter_context(_through_onednn())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
