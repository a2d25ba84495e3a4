"""An executor on Dask, which is an optional extra."""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from icflib.errors import InputError
from icflib.runtime import report
from icflib.runtime.devices import SHARERS

LOOK_EVERY, LOOKS_BETWEEN_LINES = 5.0, 12  # seconds, and so a line a minute while no worker is there
# Dask sets these in our own process, for its workers to inherit, and would leave them set.
INHERITED = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"], "1"
)


@contextmanager
def executor(workers: int | str | None, device: str = "auto") -> Iterator[Executor | None]:
    """None for this process alone; a number of local workers; or a scheduler's address.

    Local workers take the GPUs in turn, unless `device` names one, as in `cuda:1`.
    """
    if workers in (None, 0, "0"):
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('`workers` needs Dask: pip install "dask[distributed]".') from None
    with ExitStack() as stack:
        local = str(workers).lstrip("-").isdigit()
        address = stack.enter_context(_local(int(workers or 0), device)) if local else workers
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {workers!r}: {error}") from None
        closed = threading.Event()
        stack.callback(closed.set)
        threading.Thread(target=_watch, args=(client, closed), daemon=True).start()
        yield client.get_executor(pure=False)


def _watch(client: Any, closed: threading.Event) -> None:
    """Say so while tasks wait and there is no worker. An adaptive cluster starts one only then."""
    looks = 0
    with suppress(OSError, RuntimeError):  # the client has closed, which whoever waits on it will hear
        while not closed.wait(LOOK_EVERY):
            looks = looks + 1 if client.futures and not client.nthreads() else 0
            if looks % LOOKS_BETWEEN_LINES == 1:
                report(f"  Waiting for a worker: the Dask scheduler at {client.scheduler.address} has none.")


@contextmanager
def _local(count: int, device: str) -> Iterator[Any]:
    """A cluster on this machine's loopback address."""
    import dask
    from distributed import Nanny, Scheduler, SpecCluster

    local = {"host": "127.0.0.1", "dashboard_address": None}
    options = {**local, "nthreads": 1, "memory_limit": 0}
    nannies = {
        index: {"cls": Nanny, "options": {**options, "env": env}}
        for index, env in enumerate(_environments(count, device))
    }
    scheduler = {
        "cls": Scheduler,
        "options": {**local, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    before = {name: os.environ.get(name) for name in INHERITED}
    try:
        with dask.config.set({"distributed.nanny.pre-spawn-environ": INHERITED}):
            cluster = SpecCluster(nannies, scheduler, silence_logs=logging.ERROR)
        with cluster:
            yield cluster
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _environments(count: int, device: str) -> list[dict[str, str]]:
    """Give each local worker a GPU, and tell it how many workers share that one."""
    if not 1 <= count <= (most := 2 * (os.cpu_count() or 1)):
        raise InputError(f"`workers` is {count}; this machine can run from 1 to {most}.")
    if not (found := torch.cuda.device_count()):
        return [{}] * count
    gpus = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(found)))).split(",")[:found]
    if device.startswith("cuda:"):
        gpus = [gpus[torch.device(device).index]]
    own = [gpus[index % len(gpus)] for index in range(count)]
    return [{"CUDA_VISIBLE_DEVICES": gpu, SHARERS: str(own.count(gpu))} for gpu in own]
