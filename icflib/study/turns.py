"""When each of a study's notebooks may go on, so that they fill the cores that one alone would leave idle.

A notebook starts early and does its imports. Its first other cell waits for all the notebooks before it.
A cell tagged `after-02` waits instead for those before it up to notebook 02. That tag on the `parameters`
cell therefore lets a notebook work beside 03 and 04, until it comes to a cell whose tag asks for them too.
"""

import ast
import asyncio
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

AT_ONCE = 3  # notebooks that have a kernel
POLL = 0.05  # seconds
EVERY = 99  # the highest number of a notebook


class Turns:
    """Runs notebooks on threads. Without `overlap`, only their imports run beside another notebook."""

    def __init__(self, notebooks: Sequence[Path], overlap: bool) -> None:
        self.notebooks, self.overlap = list(notebooks), overlap
        self.started: dict[Path, float] = {}  # when each went beyond its imports
        self.done: set[Path] = set()
        self.stopped = threading.Event()

    def run(self, execute: Callable[[Path], Path]) -> list[Path]:
        """A failure is raised once the notebooks before it have ended. It stops the rest, as Ctrl-C does."""
        pool = ThreadPoolExecutor(AT_ONCE, "notebook")
        try:
            self._start(*self.notebooks[:1])
            futures = [pool.submit(self._finish, execute, notebook) for notebook in self.notebooks]
            return [future.result() for future in futures]
        finally:
            self.stopped.set()
            pool.shutdown(cancel_futures=True)

    def _finish(self, execute: Callable[[Path], Path], notebook: Path) -> Path:
        try:
            target = execute(notebook)
        except Exception:
            if notebook in self.started:
                raise
            while not self._ready(notebook, EVERY):  # it may import what an earlier notebook writes
                time.sleep(POLL)
            self._start(notebook)
            target = execute(notebook)
        name = "" if notebook == list(self.started)[-1] else f"{notebook.stem} "
        _say(f"  {name}done in {time.monotonic() - self.started[notebook]:.0f} s")
        self.done.add(notebook)
        return target

    async def wait(self, notebook: Path, cell: Mapping[str, Any]) -> None:
        """Await this before each cell, in the task that runs it, which a stop then cancels."""
        self._cancel_on_stop(asyncio.current_task())
        await asyncio.sleep(0)
        tags = [int(tag[-2:]) for tag in cell["metadata"].get("tags", ()) if re.fullmatch(r"after-\d\d", tag)]
        if tags or not (notebook in self.started or _only_imports(cell)):
            while not self._ready(notebook, max(tags) if tags and self.overlap else EVERY):
                await asyncio.sleep(POLL)
            self._start(notebook)

    def _cancel_on_stop(self, task: asyncio.Task | None) -> None:
        if task and not task.done():
            if self.stopped.is_set():
                for each in asyncio.all_tasks():  # with those that poll the kernel
                    each.cancel()
            else:
                task.get_loop().call_later(POLL, self._cancel_on_stop, task)

    def _ready(self, notebook: Path, last: int) -> bool:
        if self.stopped.is_set():
            raise CancelledError
        before = self.notebooks[: self.notebooks.index(notebook)]
        return self.done.issuperset(path for path in before if int(path.name[:2]) <= last)

    def _start(self, *notebooks: Path) -> None:
        for notebook in set(notebooks) - self.started.keys():
            self.started[notebook] = time.monotonic()
            _say(f"Running {notebook.stem}")


def _only_imports(cell: Mapping[str, Any]) -> bool:
    if cell["cell_type"] != "code":
        return True
    try:
        return all(isinstance(line, ast.Import | ast.ImportFrom) for line in ast.parse(cell["source"]).body)
    except SyntaxError:  # such as IPython's own commands
        return False


def _say(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one piece, since threads share the stream
