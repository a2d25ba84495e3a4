"""Open a file by its suffix, or a folder of files, as a `Source`."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from icflib.data.readers import arrays, hdf5, text
from icflib.data.readers.arrays import Arrays, Items
from icflib.data.readers.source import Column, Source, key, split_unit
from icflib.data.readers.table import WORKBOOKS, Table
from icflib.errors import InputError

READERS: dict[tuple[str, ...], Callable[[Path], Items]] = {
    (".npy",): arrays.read_npy,
    (".npz",): arrays.read_npz,
    (".tar", ".tar.gz", ".tgz"): arrays.read_tar,
    (".tif", ".tiff"): arrays.read_tiff,
    (".parquet", ".pq"): arrays.read_parquet,
    (".mat",): arrays.read_matlab,
    (".nc", ".nc4", ".cdf", ".netcdf"): hdf5.read_netcdf,
    (".json", ".yaml", ".yml"): arrays.read_settings,
}
HDF5 = (".h5", ".hdf5", ".hdf", ".he5")
TEXT = (".csv", ".tsv", ".txt", ".dat", ".out", ".in", ".ini", ".cfg", ".nml", ".toml", ".asc")  # in a folder
MAX_FILES = 200_000
_SETTING = re.compile(r"\s*([^\W\d][^=:]*?)\s*[=:]\s*(.*?)[,;]?\s*(?:[#!].*)?")


def is_hdf5(path: Path) -> bool:
    return path.name.lower().endswith(HDF5) or path.is_file() and h5py.is_hdf5(path)


def open_source(path: Path, wanted: Collection[str], **table_options: Any) -> Source:
    """Any file whose suffix is not known is a text table, unless it is HDF5."""
    name = path.name.lower()
    if path.is_dir() and not name.endswith(".parquet"):
        return Folder(path, wanted, table_options)
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    reader = next((reader for suffixes, reader in READERS.items() if name.endswith(suffixes)), None)
    if reader in (None, arrays.read_matlab) and is_hdf5(path):
        return Arrays(path, wanted, partial(hdf5.read_hdf5, wanted=wanted))
    return Arrays(path, wanted, reader) if reader else Table(path, wanted, **table_options)


def _assignments(path: Path) -> Items:
    """The values of a file most of whose lines are like `drive = 1.5`."""
    lines = [line for line in text.read_lines(path, None) if re.match(r"\s*[\w.+-]", line)]
    matches = [match for line in lines[:1000] if (match := _SETTING.fullmatch(line.rstrip()))]
    found: Items = {match[1]: Column(np.array(match[2].strip("'\""))) for match in matches}
    return found if len(found) == len(matches) > len(lines) / 2 else {}


class Folder(Source):
    """Every file under a folder. A label is a file's path without its suffix, then a label in it."""

    def __init__(self, path: Path, wanted: Collection[str], table_options: dict[str, Any]) -> None:
        super().__init__(path, [], wanted)
        self.members: dict[str, tuple[Source, str | None]] = {}  # None stands for the whole of a table
        self.faults: list[str] = []
        self.entries = [x.stem if x.is_file() else x.name for x in path.iterdir() if x.name[0] != "."]
        suffixes = (*HDF5, *TEXT, *WORKBOOKS[:2], *(suffix for own in READERS for suffix in own))
        for count, file in enumerate(path.rglob("*")):
            if count > MAX_FILES:
                raise InputError(f"{path} holds over {MAX_FILES:,} files. Gather the runs into one file.")
            parts = file.relative_to(path).with_suffix("").parts
            if (
                file.name.lower().endswith(suffixes)
                and not any(x[0] in ".~" for x in parts)
                and file.is_file()
            ):
                try:
                    self._add("/".join(parts), self._open(file, table_options))
                except InputError as error:
                    self.faults.append(str(error))
        self.labels = sorted(self.members)
        if self.faults:
            self.notes.append(f"Could not read {len(self.faults)} files. {' '.join(sorted(self.faults)[:3])}")

    def _open(self, file: Path, table_options: dict[str, Any]) -> Source:
        if file.suffix.lower() in TEXT and (settings := _assignments(file)):
            return Arrays(file, self.wanted, lambda _: settings)
        return open_source(file, self.wanted, **table_options)

    def _add(self, stem: str, source: Source) -> None:
        self.notes += [note for note in source.notes if note.startswith("Skipped")][: len(self.notes) < 5]
        for label in filter(None, source.labels):
            alone = len(source.labels) == 1 and key(label) == key(source.path.stem)
            self.members[stem if alone else f"{stem}/{label}"] = source, label
        if isinstance(source, Table) and (not source.has_header or self._is_curve(source)):
            self.members[stem] = source, None

    def _is_curve(self, table: Table) -> bool:
        """Whether a table's name stands for its second column: it has two, and nothing else is so named."""
        names = [key(split_unit(label)[0]) for label in table.labels]
        return len(names) == 2 and key(table.path.stem) not in names and self._axis(table) is not None

    def _axis(self, source: Source) -> Column | None:
        """The first column of a table, if that rises or falls all the way down."""
        if not isinstance(source, Table) or len(source.rows) < 3 or source.holds_words(source.labels[0]):
            return None
        with suppress(InputError):
            first = source.column(source.labels[0])
            return first if abs(np.sign(np.diff(first.values)).mean()) == 1 else None
        return None

    def parts(self, label: str) -> list[str]:
        return arrays.path_parts(label)

    def column(self, label: str) -> Column:
        source, inner = self.members[label]
        stem = label.removesuffix(f"/{inner}")
        if inner is None:
            self.used.update(f"{stem}/{own}" for own in source.labels)
        else:
            self.used.add(stem)
        is_curve = inner is None and isinstance(source, Table) and self._is_curve(source)
        if is_curve or inner is not None:
            column = replace(source.column(inner or source.labels[1]), is_curve=is_curve)
            first = source.labels[0]
            if (
                inner != first
                and not self._wanted_by_label.get(f"{stem}/{first}")
                and (axis := self._axis(source))
            ):
                self.used.add(f"{stem}/{first}")
                self.notes.append(f"Took {first!r}, the first column of its file, for an axis.")
                column.axes = [axis]
            return column
        whole = source.whole(False)
        assert whole is not None
        if 1 in whole.values.shape:  # one line, or one number a line
            return replace(whole, values=whole.values.ravel(), bars=None, tabular=False)
        return whole

    def text(self, label: str) -> list[str]:
        source, inner = self.members[label]
        return source.text(inner or source.labels[0])

    def size(self, label: str) -> int:
        source, inner = self.members[label]
        return source.size(inner) if inner else self.column(label).values.size

    def holds_words(self, label: str) -> bool:
        source, inner = self.members[label]
        return inner is not None and source.holds_words(inner)

    def absent(self, name: str, otherwise: str = "") -> InputError:
        return InputError(" ".join([str(super().absent(name, otherwise)), *self.faults[:1]]))
