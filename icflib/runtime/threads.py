"""CPU threads: give each core a piece of work, and do not split each operation among the cores.

Torch splits an operation with OpenMP, whose threads spin while they wait for one another. Our operations
take microseconds, so splitting them gains little. And if another process takes one core, every operation
waits for the thread that lost it. Whole pieces of work on one thread each never wait.
"""

import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch

from icflib.runtime.devices import CPU

MAX_WORKERS = 4  # threads that run Python; more would wait for the interpreter

_own = threading.local()  # `allowed`: the threads that this one may share out; `cancelled`: its pool's flag


@cache
def _setter(name: str) -> Callable[[int], int] | None:
    """A function of the OpenMP or MKL that torch has loaded.

    These act on the calling thread alone, where `torch.set_num_threads` acts on the whole process.
    """
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def _set_threads(openmp: int, mkl: int) -> tuple[int, int]:
    """Set the calling thread's two counts, and return what they were."""
    before = torch.get_num_threads()  # a thread's first use of torch, which would undo what follows
    if set_openmp := _setter("omp_set_num_threads"):
        set_openmp(openmp)
    set_mkl = _setter("MKL_Set_Num_Threads_Local")
    return before, set_mkl(mkl) if set_mkl else 0


@contextmanager
def limited(count: int) -> Iterator[None]:
    """Split the calling thread's operations among `count` threads."""
    outer, before = getattr(_own, "allowed", None), _set_threads(count, count)
    try:
        _own.allowed = outer or before[0]
        yield
    finally:
        _own.allowed = outer
        _set_threads(*before)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep the calling thread's operations on one core: for any loop over small tensors. Also a decorator.

    `cores` and `side_by_side` still use every core inside it. No other thread is affected.
    """
    with limited(1):
        yield


def workers_for(device: torch.device, pieces: int, large: bool) -> tuple[int, int]:
    """How many pieces run at once, and on how many threads each."""
    threads = getattr(_own, "allowed", None) or torch.get_num_threads()
    apart = device.type == "cpu" and _setter("omp_set_num_threads") is not None
    workers = max(1, min(threads, pieces, MAX_WORKERS)) if apart else 1
    return workers, threads // workers if large else 1


@contextmanager
def cores(device: torch.device, pieces: int, large: bool = False) -> Iterator[Executor | None]:
    """An executor for `pieces` of work on one thread each, or None if they should run here in turn.

    Pieces with `large` operations, of milliseconds each, also share out the remaining cores.
    """
    workers, each = workers_for(device, pieces, large)
    if workers == 1:
        with limited(each):
            yield None
        return
    cancelled, grad = threading.Event(), torch.is_grad_enabled()

    def start() -> None:
        _own.allowed, _own.cancelled = each, cancelled
        _set_threads(each, each)
        torch.set_grad_enabled(grad)

    pool = ThreadPoolExecutor(workers, "icflib", start)
    try:
        with one_thread():
            yield pool
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], device: torch.device = CPU, large: bool = False
) -> list[Result]:
    """`[work(item) for item in items]`, on as many cores as torch may use. Put the longest item first.

    The pieces must share no state that changes, such as a random generator. After Ctrl-C or a failure,
    those under way end at their next `stop_if_cancelled`.
    """
    items = list(items)
    with cores(device, len(items), large) as pool:
        if pool is None:
            return [work(item) for item in items]
        futures = [pool.submit(work, item) for item in items]
        done, _ = wait(futures, return_when=FIRST_EXCEPTION)
        return [future.result() for future in futures if future in done]


def stop_if_cancelled() -> None:
    """Call this at each step of a long piece of work: Ctrl-C reaches only the main thread."""
    if (cancelled := getattr(_own, "cancelled", None)) and cancelled.is_set():
        raise CancelledError
