"""Calling a user's simulator so that whatever goes wrong becomes the reason for one failed run."""

from __future__ import annotations

import importlib
import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from icflib.errors import InputError

Simulator = Callable[[dict[str, float]], Any]
Result = tuple[dict[str, Any], str]  # outputs, and the reason for a failure or nothing
LONGEST_REASON = 2000  # characters


def find_function(name: str, file: Path | None = None) -> Callable[..., Any]:
    """The function `package.module:function`, `file.py:function`, or `function` in `file`. Runs its file."""
    name = f"{file}:{name}" if file and ":" not in name else name
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"Name a function as module:function or file.py:function; got {name!r}.")
    try:
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve(strict=True)
            sys.path.append(str(path.parent))  # for the file's own imports
            found = runpy.run_path(str(path))
        else:
            sys.path.append(os.getcwd())
            found = vars(importlib.import_module(source))
    except (ImportError, OSError) as error:
        raise InputError(f"Cannot load {name!r}: {error}.") from None
    if not callable(found.get(attribute)):
        raise InputError(f"{source} has no function {attribute!r}.")
    return found[attribute]


def attempt(simulator: Simulator, point: dict[str, float], time_limit: float | None = None) -> Result:
    """One run. A bare number or array is taken as one output named "output"."""
    from icflib.sampling.store import arrays

    if time_limit is not None:
        return _in_own_process(simulator, point, time_limit)
    try:
        outputs = simulator(dict(point))
        if outputs is None:
            return {}, "the simulator returned None"
        return arrays(outputs if isinstance(outputs, Mapping) else {"output": outputs}), ""
    except (Exception, SystemExit) as error:
        return {}, f"{type(error).__name__}: {error}"[:LONGEST_REASON]


def _in_own_process(simulator: Simulator, point: dict[str, float], time_limit: float) -> Result:
    """Run in a new process group, which is killed afterwards together with any programs that it started.

    The pickles pass only between this process and its child, through a private temporary folder.
    """
    import cloudpickle

    try:
        job = cloudpickle.dumps((simulator, point))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"A time limit needs a simulator that can be sent to another process ({error}). "
            "Open its files and connections inside it."
        ) from None
    with tempfile.TemporaryDirectory(prefix="icflib-run-", ignore_cleanup_errors=True) as folder:
        Path(folder, "job").write_bytes(job)
        command = [sys.executable, "-m", __name__, folder]
        settings = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=settings, start_new_session=True) as child:
            try:
                reason = f"the simulator's process ended with status {child.wait(time_limit)}"
            except subprocess.TimeoutExpired:
                reason = f"passed the time limit of {time_limit:g} s"
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        result = Path(folder, "result")
        return pickle.loads(result.read_bytes()) if result.exists() else ({}, reason)


def _serve(folder: Path) -> None:
    """The child's side of `_in_own_process`. Its input closes if the parent dies, and then it ends too."""
    parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def follow_parent() -> None:
        os.read(parent, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()
    (folder / "part").write_bytes(pickle.dumps(attempt(*pickle.loads((folder / "job").read_bytes()))))
    (folder / "part").rename(folder / "result")


def as_finished(
    simulator: Simulator,
    points: Sequence[dict[str, float]],
    executor: Executor | None,
    time_limit: float | None,
) -> Iterator[list[tuple[int, Result]]]:
    """Results with their indices, as soon as they exist. Those that are ready together come together.

    If the executor itself fails, the results that it did give come first, and then its error is raised.
    """
    if executor is None:
        for index, point in enumerate(points):
            yield [(index, attempt(simulator, point, time_limit))]
        return
    waiting = {executor.submit(attempt, simulator, point, time_limit): i for i, point in enumerate(points)}
    errors = []
    try:
        while waiting:
            ready = []
            for future in wait(waiting, return_when="FIRST_COMPLETED").done:
                index = waiting.pop(future)
                try:
                    ready.append((index, future.result()))
                except Exception as error:
                    errors.append(error)
            yield ready
    finally:
        for future in waiting:
            future.cancel()
    if errors:
        raise InputError(
            f"The executor lost {len(errors)} runs, which stay pending ({errors[0]!r}). If the simulator can "
            "crash its process or cannot be pickled, use a thread pool and set `time_limit`."
        ) from errors[0]


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
