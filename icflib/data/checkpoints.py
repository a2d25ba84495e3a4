"""Saved progress, which is reused only for the same job on the same code."""

import time
from pathlib import Path
from typing import Any

from icflib.data import files, provenance
from icflib.errors import InputError

SECONDS_BETWEEN_SAVES = 20.0


class Checkpoint:
    """The file `name` in `folder`, tied to `job`: a tree of all that decides the result.

    With no folder, nothing is kept.
    """

    def __init__(self, folder: str | Path | None, name: str, job: Any) -> None:
        self.path = None if folder is None else Path(folder) / f"{name}.h5"
        self.job = None if folder is None else files.digest(job)
        self.saved_at = time.monotonic()

    def load(self) -> Any:
        """What was last saved for this job, or None. A damaged file only costs the work in it."""
        try:
            about = files.header(self.path) if self.path else {}
            if self.path and about.get("job") == self.job and not provenance.changed_code(about.get("code")):
                return files.load(self.path, "checkpoint")
        except InputError:
            pass
        return None

    @property
    def due(self) -> bool:
        return self.path is not None and time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, tree: Any) -> None:
        if self.path:
            files.write(self.path, "checkpoint", tree, {"job": self.job, "code": provenance.code_in_use()})
            self.saved_at = time.monotonic()
