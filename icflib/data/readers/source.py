"""What tables and array files share: labelled columns that are found by name."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from icflib.errors import InputError, some

UNDECODED = re.compile("[\ufffd\0]")
ENCODING_FIX = "Save the file as UTF-8, or set `encoding` (Windows writes cp1252 or utf-16)."
BAR_WORDS = ("std", "stdev", "std dev", "sd", "sigma", "σ", "err", "error", "unc", "uncertainty", "±", "+/-")
_UNIT = re.compile(r"(.+?)\s*[(\[](.*)[)\]]", re.DOTALL)


@lru_cache(maxsize=2**16)
def key(name: str) -> str:
    """A name without its case, spaces, underscores and inner hyphens."""
    return re.sub(r"[\s_\u200b\ufeff]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


def split_unit(label: str) -> tuple[str, str]:
    """Split `bang time (ns)` or `bang time [ns]` into name and unit."""
    match = _UNIT.fullmatch(label)
    return (match[1], match[2].strip()) if match and match[2].lower() not in BAR_WORDS else (label, "")


@dataclass
class Column:
    """One quantity as a file gives it. `percent` marks values that were written as percentages."""

    values: np.ndarray
    unit: str = ""
    bars: np.ndarray | None = None
    percent: np.ndarray | bool = False


class Source:
    """A file's labelled columns. `wanted` holds the names that will be asked for."""

    def __init__(self, path: Path, labels: Sequence[str], wanted: Collection[str]) -> None:
        self.path, self.labels, self.wanted = path, list(labels), set(wanted)
        self.used: set[str] = set()
        self.notes: list[str] = []

    def column(self, label: str, name: str) -> Column:
        """The numbers under `label`, which was found as `name`."""
        raise NotImplementedError

    def text(self, label: str) -> list[str]:
        """The text under `label`."""
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where a row is in the file."""
        return f"row {row + 1}"

    def spellings(self, label: str) -> list[str]:
        """The names that a label answers to, the fullest first."""
        return [label, split_unit(label)[0]]

    def matches(self, name: str) -> list[str]:
        """The labels spelt exactly so or, failing that, alike."""
        if exact := [label for label in self.labels if label == name]:
            return exact
        free = [label for label in self.labels if label not in self.wanted]
        alike = [label for label in free if key(label) == key(name)]
        return alike or [label for label in free if key(name) in map(key, self.spellings(label))]

    def among(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that some label answers to, other than a wanted one."""
        keys = {key(x) for label in self.labels if label not in self.wanted for x in self.spellings(label)}
        return [name for name in names if key(name) in keys and name not in self.wanted]

    def find(self, name: str) -> str | None:
        """The one label that `name` stands for, if any."""
        found = self.matches(name)
        if len(found) > 1:
            raise InputError(f"{self.path}: {name!r} could be any of {some(found)}. Give each its own name.")
        self.used.update(found)
        return found[0] if found else None

    def need(self, name: str) -> str:
        """As `find`, for a column that must be there."""
        if (label := self.find(name)) is None:
            raise self.absent(name)
        return label

    def unused(self) -> list[str]:
        """The labels that nothing has asked for."""
        return [label for label in self.labels if label and label not in self.used | self.wanted]

    def near(self, name: str) -> list[str]:
        """Unused labels that may be `name` misspelt, extended or undecoded."""
        ours = key(name)

        def close(spelling: str) -> bool:
            extends = len(ours) > 2 and ours in key(spelling)
            return extends or difflib.SequenceMatcher(None, ours, key(spelling)).ratio() >= 0.8

        return [
            label
            for label in self.unused()
            if any(map(close, self.spellings(label))) or (UNDECODED.search(label) and not name.isascii())
        ]

    def absent(self, name: str, otherwise: str = "") -> InputError:
        """The error for a name that the file lacks."""
        near = self.near(name)
        hint = f"Is it {near[0]!r}?" if near else f"It has: {some([x for x in self.labels if x])}."
        fix = f"Correct the name, or map it with `rename`{otherwise}."
        if near and UNDECODED.search(near[0]):
            fix = ENCODING_FIX
        return InputError(f"{self.path} has nothing named {name!r}. {hint} {fix}")

    def refuse_gaps(self, name: str, values: np.ndarray) -> None:
        """Stop at the first row in which a needed number is missing or infinite."""
        if len(bad := np.argwhere(~np.isfinite(values))):
            raise InputError(
                f"{self.path}, {self.place(bad[0, 0])}: {name!r} is missing or infinite. "
                "Fill it in, or remove the row."
            )
