"""Progress and time estimates, for a person or for a batch log."""

import os
import sys
import threading
from datetime import timedelta
from typing import Any

import torch
from tqdm import auto, tqdm

LONG = 20.0  # seconds: shorter jobs report nothing to a batch log
BETWEEN_LINES = 60.0


def report(line: str) -> None:
    """Write a line where the user is looking. In a batch run, a notebook's kernel would keep it."""
    print(line, file=sys.__stderr__ if "ICFLIB_BATCH" in os.environ else sys.stderr, flush=True)


# tqdm's own lock works across processes, and so starts one that tracks it. That process ignores SIGTERM,
# and a notebook's kernel then waits ten seconds for it before it ends.
_LOCK = threading.RLock()


class _Meter(auto.tqdm):
    _lock = _LOCK


class _Lines(tqdm):
    """Whole lines, by the clock: they keep coming however slow the job becomes."""

    _lock, monitor_interval = _LOCK, 0

    def __init__(self, **options: Any) -> None:
        self._closed = threading.Event()
        super().__init__(**options)
        if not self.disable:
            threading.Thread(target=self._tick, daemon=True).start()

    def _tick(self) -> None:
        wait = LONG
        while not self._closed.wait(wait):
            report(str(self))
            wait = BETWEEN_LINES

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        return False

    def close(self) -> None:
        self._closed.set()
        super().close()


def progress(total: int, what: str, done: int = 0) -> tqdm:
    """A progress meter with the time left: a bar for a person, and a line a minute in batch logs.

    Use it in a `with` block. Short jobs print nothing, and neither does any job if `TQDM_DISABLE` is set.
    """
    shared: dict[str, Any] = {"total": total, "initial": done, "desc": what, "leave": False}
    shared["disable"] = "TQDM_DISABLE" in os.environ
    watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    if watched and "ICFLIB_BATCH" not in os.environ:
        return _Meter(**shared, delay=2, miniters=1)
    line = "  {desc}: {percentage:.0f}% after {elapsed}, {remaining} left"
    return _Lines(**shared, bar_format=line, smoothing=0)


def announce(what: str, seconds: float, device: torch.device) -> None:
    """Before a long job, print its estimated time, and the peak memory of the trial steps that timed it."""
    if seconds < LONG or "TQDM_DISABLE" in os.environ:
        return
    line = f"  {what} should take about {timedelta(seconds=round(seconds))} on {device}"
    if device.type == "cuda":
        line += f" and {torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB of GPU memory"
    elif sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        line += f" and {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.1f} GB of memory"
    report(f"{line}.")
