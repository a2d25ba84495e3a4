"""The device to compute on, its free memory, and progress reports."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from tqdm import auto, tqdm

from icflib.errors import InputError

LONG = 20  # seconds: shorter jobs report nothing to a batch log
MAX_WORKERS = 4  # threads that run Python; more would wait for the interpreter


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the first CUDA device if there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "meta"):
        raise InputError(f"Unknown device {name!r}; use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"Device {name!r} is not available: torch sees {count} CUDA devices. Use auto.")
    return device


def working_memory(device: torch.device) -> int:
    """Bytes that one chunk of work should occupy: half a GPU's free memory, or about a CPU's cache."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return (torch.cuda.mem_get_info(device)[0] + idle) // 2
    return 32 * 2**20


class _Lines(tqdm):
    """Whole lines on the process's own standard error, which a notebook's kernel would otherwise keep."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg != "":
            print(self, file=sys.__stderr__, flush=True)
        return False


def progress(total: int, what: str, done: int = 0) -> tqdm:
    """A progress meter with the time left: a bar for a person, and a line a minute in batch logs.

    Short jobs print nothing, and neither does any job if `TQDM_DISABLE` is set.
    """
    shared: dict[str, Any] = {"total": total, "initial": done, "desc": what, "leave": False}
    shared["disable"] = "TQDM_DISABLE" in os.environ
    if "ICFLIB_BATCH" not in os.environ and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return auto.tqdm(**shared, delay=2)
    line = "  {desc}: {percentage:.0f}% after {elapsed}, {remaining} left"
    return _Lines(**shared, bar_format=line, delay=LONG, mininterval=60, maxinterval=600, smoothing=0)


def seconds_for(step: Callable[[], object], device: torch.device, count: int = 3) -> float:
    """The time of one call, from the fastest of a few."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def announce(what: str, seconds: float, device: torch.device) -> None:
    """Before a long job, print its estimated time, and the peak memory of the trial steps that timed it."""
    if seconds < LONG or "TQDM_DISABLE" in os.environ:
        return
    line = f"  {what} should take about {timedelta(seconds=round(seconds))}"
    if device.type == "cuda":
        line += f" and {torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB of GPU memory"
    elif sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        line += f" and {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.1f} GB of memory"
    print(f"{line}.", file=sys.__stderr__ if "ICFLIB_BATCH" in os.environ else sys.stderr, flush=True)


@contextmanager
def cores(device: torch.device, pieces: int) -> Iterator[Executor | None]:
    """Share torch's CPU threads among pieces of work. Small products gain more so than by being split."""
    threads = torch.get_num_threads()
    workers = max(n for n in range(1, MAX_WORKERS + 1) if threads % n == 0)
    if device.type != "cpu" or workers == 1 or pieces < 2 * workers:
        yield None
        return

    def start() -> None:
        torch.get_num_threads()  # a thread's first use of torch would otherwise undo the next line
        torch.set_num_threads(threads // workers)

    try:
        with ThreadPoolExecutor(workers, initializer=start) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def in_order(
    work: Callable[[Any], Any], items: Iterable[Any], executor: Executor | None, ahead: int = 256
) -> Iterator[tuple[Any, Any]]:
    """Yield (item, work(item)) in order, with up to `ahead` items under way on the executor."""
    if executor is None:
        yield from ((item, work(item)) for item in items)
        return
    queue: deque[tuple[Any, Future]] = deque()
    try:
        for item in items:
            queue.append((item, executor.submit(work, item)))
            if len(queue) >= ahead:
                item, future = queue.popleft()
                yield item, future.result()
        while queue:
            item, future = queue.popleft()
            yield item, future.result()
    finally:
        for _, future in queue:
            future.cancel()
