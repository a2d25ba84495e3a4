"""Calling a user's simulator so that whatever goes wrong becomes the reason for one failed run."""

import importlib
import math
import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from icflib.errors import InputError

Simulator = Callable[[dict[str, Any]], Any]
Result = tuple[dict[str, Any], str]  # outputs, and the reason for a failure or nothing
LONGEST_REASON = 2000  # characters
CRASHED = "the simulator's process ended"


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


def attempt(simulator: Simulator, point: dict[str, Any], time_limit: float | None = None) -> Result:
    """One run, in a process of its own if there is a `time_limit`, which may be infinite.

    A bare number or array is taken as one output named "output".
    """
    import numpy as np

    from icflib.data.dataset import numbers

    if time_limit is not None:
        return _in_own_process(simulator, point, time_limit)
    try:
        given = simulator(dict(point))
    except (Exception, SystemExit) as error:
        return {}, f"{type(error).__name__}: {error}"[:LONGEST_REASON]
    if given is None:
        return {}, "the simulator returned None"
    outputs, reason = {}, ""
    for name, values in (given if isinstance(given, Mapping) else {"output": given}).items():
        try:
            outputs[str(name)] = np.array(numbers(name, values), float)  # the simulator may reuse its buffer
        except Exception as error:
            reason = str(error)[:LONGEST_REASON]
    return outputs, reason


def why_unsendable(simulator: Simulator) -> str:
    """Empty if the simulator can run in a process of its own."""
    import cloudpickle

    try:
        cloudpickle.dumps(simulator)
    except Exception as error:
        return str(error)
    return "" if os.name == "posix" else "this needs Linux or macOS"


def _in_own_process(simulator: Simulator, point: dict[str, Any], time_limit: float) -> Result:
    """Run in a new process group, which is killed afterwards together with any programs that it started.

    The pickles pass only between this process and its child, through a private temporary folder.
    """
    import cloudpickle

    job = cloudpickle.dumps((simulator, point))
    with tempfile.TemporaryDirectory(prefix="icflib-run-", ignore_cleanup_errors=True) as folder:
        Path(folder, "job").write_bytes(job)
        command = [sys.executable, "-m", __name__, folder]
        settings = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=settings, start_new_session=True) as child:
            try:
                reason = f"{CRASHED} with status {child.wait(None if time_limit == math.inf else time_limit)}"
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


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
