"""The file that keeps a campaign."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from icflib.data import files
from icflib.data.locks import locked
from icflib.errors import InputError
from icflib.sampling.ledger import Ledger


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

    def __str__(self) -> str:
        return str(self.path or "The campaign")

    def lock(self, purpose: str, refusal: str = "") -> AbstractContextManager[Callable[[], None]]:
        """Wait for the lock of this purpose; or, given a `refusal`, raise that instead of waiting."""
        if self.path is None:
            return nullcontext(lambda: None)
        return locked(self.path.with_name(f".{self.path.name}.{purpose}"), refusal and f"{self}: {refusal}")

    def read(self) -> Ledger:
        """The latest contents."""
        with self._threads:
            if self.path is not None and (digest := files.header(self.path)["digest"]) != self._digest:
                tree = files.load(self.path, "campaign")
                if unknown := tree.keys() - Ledger.__dataclass_fields__.keys() - {"outputs", "other_outputs"}:
                    raise InputError(f"{self.path} is from a later icflib: it has {unknown}. Upgrade.")
                self._ledger, self._digest = Ledger.from_state(tree), digest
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
        with self._threads, self.lock("write") as confirm:
            ledger = self.read().copy()
            yield ledger
            confirm()
            self._write(ledger)

    def _write(self, ledger: Ledger) -> None:
        if self.path is not None:
            files.write(self.path, "campaign", ledger.state())
            self._digest = files.header(self.path)["digest"]
        self._ledger = ledger
