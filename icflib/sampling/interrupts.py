"""Stopping a batch of runs on Ctrl-C or SIGTERM: no finished result is lost, and no program lives on."""

import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

POLL = 0.2  # seconds between a run's looks at the marker
GRACE = 2.0  # seconds between SIGTERM, on which mpirun ends its ranks, and SIGKILL
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _descendants() -> list[Any]:
    import psutil

    return psutil.Process().children(recursive=True)


def _stop_programs(spared: Collection[int]) -> bool:
    """End this process's descendants, but for the `spared` ids, and say whether there were any."""
    import psutil

    def signalled(program: Any, method: str) -> bool:
        with suppress(psutil.Error):
            return program.status() != psutil.STATUS_ZOMBIE and getattr(program, method)() is not False
        return False

    programs = [p for p in _descendants() if p.pid not in spared and signalled(p, "terminate")]
    deadline = time.monotonic() + GRACE
    while any(signalled(program, "is_running") for program in programs) and time.monotonic() < deadline:
        time.sleep(0.02)  # `wait` would take the exit status from the simulator
    for program in programs:
        signalled(program, "kill")
    return bool(programs)


def _usage_of_ended_programs() -> object:
    if sys.platform == "win32":
        return object()  # unknown, and so never the same
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN)


@dataclass(frozen=True)
class Watch:
    """Sent with each run to wherever it is made. The run is wanted for as long as `marker` exists."""

    marker: Path
    host: str
    spared: frozenset[int]  # processes that are older than the batch

    def run[T](self, work: Callable[[], T]) -> T | None:
        """The result of `work`, or None if it was stopped. A stopped program may have left half a result."""
        if not self.marker.exists():  # another machine may not share the folder
            return None if socket.gethostname() == self.host else work()
        ended, stopped, usage = threading.Event(), [], _usage_of_ended_programs()

        def follow() -> None:
            while not ended.wait(POLL):
                if not self.marker.exists():
                    stopped.append(_stop_programs(self.spared))

        (follower := threading.Thread(target=follow, daemon=True)).start()
        try:
            result = work()
        finally:
            ended.set()
            follower.join()
        if self.marker.exists():
            return result
        disturbed = _stop_programs(self.spared) or any(stopped) or usage != _usage_of_ended_programs()
        return None if disturbed else result


class _Interrupted(BaseException):
    """Unwinds a simulator, which may well catch KeyboardInterrupt or SystemExit."""


class Interrupts:
    """Within this context, a signal takes effect only inside `allowed`, so that a result is stored first.

    On leaving, Ctrl-C is raised as usual, and SIGTERM and SIGHUP as SystemExit.
    """

    def __init__(self, marker: Path) -> None:
        self.watch = Watch(marker, socket.gethostname(), frozenset(p.pid for p in _descendants()))
        self.error: BaseException | None = None
        self._previous: dict[int, Any] = {}
        self._allowed = self._simulating = False

    def __enter__(self) -> Interrupts:
        self.watch.marker.touch()
        for number in SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.error:
            raise self.error from None

    def stop(self) -> None:
        """Tell the runs under way to end."""
        self.watch.marker.unlink(missing_ok=True)
        if self._simulating:  # before unwinding kills a program and so hides those that it started
            _stop_programs(self.watch.spared)

    def _handle(self, number: int, frame: Any) -> None:
        try:
            if not callable(self._previous[number]):
                raise SystemExit(128 + number)
            self._previous[number](number, frame)
        except BaseException as error:
            self.error = self.error or error
            self.stop()
            if self._allowed:
                self._allowed = False
                raise _Interrupted from None

    @contextmanager
    def allowed(self, simulating: bool = False) -> Iterator[None]:
        """Let a signal end this block. `simulating` says that the simulator runs in it."""
        self._allowed, self._simulating = True, simulating
        try:
            if self.error:
                raise _Interrupted
            yield
        except BaseException:
            self._allowed = False
            self.stop()
            raise
        finally:
            self._allowed = self._simulating = False
