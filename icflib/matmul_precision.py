"""Faster float32 matrix products, for the length of a `with` block."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch


class _Switch:
    """One of torch's precision switches. It is the whole process's, so the last thread out puts it back."""

    def __init__(self, backend: Any, precision: str) -> None:
        self.backend, self.precision = backend, precision
        self.lock, self.users = threading.Lock(), 0

    @contextmanager
    def on(self, wanted: bool = True) -> Iterator[None]:
        """A precision that the user has chosen is left alone."""
        with self.lock:
            if ours := wanted and (self.users > 0 or self.backend.fp32_precision == "none"):
                self.backend.fp32_precision = self.precision
                self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= ours
                if ours and not self.users:
                    self.backend.fp32_precision = "none"


_onednn = _Switch(torch.backends.mkldnn.matmul, "bf16")  # type: ignore[attr-defined]
_tf32 = _Switch(torch.backends.cuda.matmul, "tf32")


@cache
def onednn_is_exact() -> bool:
    """Whether this processor has that route, and a product with the identity keeps every bit on it."""
    able = torch.cpu.get_capabilities()
    if not able.get("avx512_bf16") or able.get("amx_tile"):
        return False
    x = torch.linspace(1, 2, 2**16, dtype=torch.float32, device="cpu").view(256, 256)
    with _onednn.on(), torch.autocast("cpu", enabled=False):
        return torch.equal(x @ torch.eye(256).to(x), x)


@contextmanager
def fast_products() -> Iterator[None]:
    """Send a CPU's products to oneDNN, where that costs no precision.

    PyTorch sends them to MKL, which leaves half of a recent AMD core idle. It uses oneDNN only where
    rounding to bfloat16 is *allowed*, and oneDNN takes up that leave only on Intel's AMX units.
    """
    with _onednn.on(onednn_is_exact()):
        yield


def tensor_cores(device: torch.device) -> AbstractContextManager[None]:
    """Let a GPU round the factors of a product to three digits (TF32). For gradients, never predictions."""
    return _tf32.on(device.type == "cuda")
