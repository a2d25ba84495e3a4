"""CUDA graphs: record the kernels of a training step once, and launch them all in one call.

Python needs about 10 microseconds to launch a kernel, and most of ours run in less.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

PLAIN_CALLS = 3  # with arguments of the same shapes, before they are worth a graph
MOST_GRAPHS = 8


class Replay:
    """Calls one function again and again, with its arguments moved to `device`.

    The function must change no tensor that outlives it, read no value back, and do the same whenever its
    arguments have the same shapes. The next call may overwrite its results.
    """

    def __init__(self, device: torch.device, wanted: bool = True) -> None:
        self.device, self.records = device, wanted and device.type == "cuda"
        self.calls_to_time = PLAIN_CALLS + 3 * self.records  # the last are as fast as later ones will be
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Any], Any]] = {}

    def __call__(self, work: Callable[..., Any], *given: Tensor | None) -> Any:
        shapes = tuple(None if x is None else x.shape for x in given)
        self.calls[shapes] += 1
        if shapes not in self.graphs:
            if not self.records or self.calls[shapes] <= PLAIN_CALLS or len(self.graphs) >= MOST_GRAPHS:
                return work(*(x if x is None else x.to(self.device, non_blocking=True) for x in given))
            self.graphs[shapes] = self._record(work, given)
        graph, arguments, results = self.graphs[shapes]
        for own, x in zip(arguments, given):
            if x is not None:
                own.copy_(x, non_blocking=True)
        graph.replay()
        return results

    def _record(self, work: Callable[..., Any], given: Sequence[Tensor | None]) -> Any:
        arguments = [x if x is None else x.to(self.device, copy=True) for x in given]
        graph, stream = torch.cuda.CUDAGraph(), _stream(self.device, threading.get_ident())
        pool = next((other.pool() for other, _, _ in self.graphs.values()), None)  # one runs at a time
        torch.cuda.synchronize(self.device)
        with torch.cuda.stream(stream):
            work(*arguments)  # libraries set a stream up at its first use, which cannot be recorded
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                results = work(*arguments)
        return graph, arguments, results


@cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """The default stream cannot be recorded, and cuBLAS keeps a workspace for every other that it meets."""
    return torch.cuda.Stream(device)
