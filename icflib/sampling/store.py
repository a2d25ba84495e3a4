"""A campaign's runs, and the file that keeps them. docs/sampling.md describes the format."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.dataset import numbers
from icflib.errors import InputError

PENDING, DONE, FAILED = "pending", "done", "failed"


@dataclass
class Ledger:
    """The whole of a campaign. These fields are the stored format: add to them, but never change one."""

    bounds: dict[str, list[float]]
    log: list[str]
    log_outputs: list[str]
    seed: int
    constrained: bool
    inputs: np.ndarray  # (runs, inputs), in physical units
    status: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why a run failed
    outputs: dict[str, np.ndarray] = field(default_factory=dict)  # (runs, ...), NaN where there is none
    units: dict[str, str] = field(default_factory=dict)
    axes: dict[str, Any] = field(default_factory=dict)

    def rows(self, *statuses: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.status, statuses))

    def add(self, x: np.ndarray) -> None:
        """Append pending runs."""
        self.inputs = np.concatenate([self.inputs, x])
        self.status += [PENDING] * len(x)
        self.reasons += [""] * len(x)
        for name, values in self.outputs.items():
            self.outputs[name] = np.concatenate([values, np.full((len(x), *values.shape[1:]), np.nan)])

    def remove(self, rows: np.ndarray) -> None:
        kept = np.setdiff1d(np.arange(len(self.status)), rows)
        self.status, self.reasons = ([column[row] for row in kept] for column in (self.status, self.reasons))
        self.inputs, self.outputs = self.inputs[kept], {name: y[kept] for name, y in self.outputs.items()}

    def misfit(self, result: Mapping[str, np.ndarray]) -> str:
        """Why one run's outputs cannot join the others; empty if they can."""
        shapes = {name: values.shape for name, values in result.items()}
        expected = {name: values.shape[1:] for name, values in self.outputs.items()}
        if expected and shapes != expected:
            return f"the outputs have the shapes {shapes}, but those of earlier runs have {expected}"
        for name, shape in shapes.items():
            if name in self.bounds:
                return f"{name!r} is both an input and an output; rename one"
            if len(shape) > 3 or 0 in shape:
                return f"{name!r} has the shape {shape}; one run gives a number, a signal or an image"
        return "" if shapes else "there are no outputs"

    def holds(self, row: int, result: Mapping[str, np.ndarray]) -> bool:
        """Whether this result is already recorded, but for rounding."""
        return all(np.allclose(self.outputs[name][row], y, rtol=1e-5, atol=0) for name, y in result.items())

    def record(self, row: int, result: Mapping[str, np.ndarray], reason: str) -> None:
        """Finish a run. The first success sets the outputs' shapes; a failure keeps whatever fits them."""
        if not reason and not self.outputs:
            self.outputs = {name: np.full((len(self.status), *y.shape), np.nan) for name, y in result.items()}
        if self.outputs and not self.misfit(result):
            for name, values in result.items():
                self.outputs[name][row] = values
        self.status[row], self.reasons[row] = FAILED if reason else DONE, reason


def arrays(outputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Copies, since a simulator may reuse its buffers."""
    return {str(name): numbers(name, values).copy() for name, values in outputs.items()}


def flaw(result: Mapping[str, np.ndarray]) -> str:
    """Why one run's values are unusable; empty if they are all finite."""
    for name, values in result.items():
        if bad := int((~np.isfinite(values)).sum()):
            return f"{name!r} is NaN or infinite in {bad} of {values.size} values"
    return ""


class Store:
    """A ledger in a file that any number of processes share, or in memory if `path` is None.

    A change takes a lock, starts from the file's latest contents, and replaces the file in one step. So
    neither a kill nor another writer can cost a recorded result, and readers need no lock.
    """

    def __init__(self, path: str | Path | None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self._ledger: Ledger | None = None
        self._digest = ""
        self._threads = threading.RLock()

    @contextmanager
    def lock(self, purpose: str, refusal: str = "") -> Iterator[None]:
        """Wait for the lock of this purpose; or, given a `refusal`, raise that instead of waiting."""
        from filelock import FileLock, Timeout

        if self.path is None:
            yield
            return
        lock = FileLock(self.path.with_name(f".{self.path.name}.{purpose}.lock"))
        try:
            lock.acquire(blocking=not refusal)
        except Timeout:
            raise InputError(f"{self.path}: {refusal}") from None
        except OSError as error:
            raise InputError(f"Cannot write beside {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def read(self) -> Ledger:
        """The latest contents."""
        with self._threads:
            if self.path is not None and (digest := files.header(self.path)["digest"]) != self._digest:
                tree = files.load(self.path, "campaign")
                if unknown := tree.keys() - Ledger.__dataclass_fields__.keys():
                    raise InputError(f"{self.path} is from a later icflib: it has {unknown}. Upgrade.")
                self._ledger, self._digest = Ledger(**tree), digest
            assert self._ledger is not None
            return self._ledger

    def create(self, ledger: Ledger) -> None:
        """Start the file, unless another process just has."""
        with self.lock("write"):
            if self.path is None or not self.path.exists():
                self._write(ledger)

    @contextmanager
    def changing(self) -> Iterator[Ledger]:
        """A copy of the latest contents, which is stored if the block ends without an error."""
        with self._threads, self.lock("write"):
            ledger = copy.deepcopy(self.read())
            yield ledger
            self._write(ledger)

    def _write(self, ledger: Ledger) -> None:
        if self.path is not None:
            files.write(self.path, "campaign", vars(ledger))
            self._digest = files.header(self.path)["digest"]
        self._ledger = ledger
