"""Arrays in HDF5, npy, npz and tar files, and moving signals and images to another grid."""

from __future__ import annotations

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import h5py
import numpy as np

from icflib.data import files
from icflib.data.dataset import Dataset, numbers
from icflib.data.readers.source import Column, Source
from icflib.data.stored import Stored, lazily
from icflib.errors import InputError

_HDF5 = (".h5", ".hdf5", ".hdf", ".he5")
_TAR = (".tar", ".tar.gz", ".tgz")
_DAMAGE = (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def holds_arrays(path: Path) -> bool:
    """Whether `Arrays`, not `Table`, reads this path."""
    named = path.name.lower().endswith((*_HDF5, *_TAR, ".npy", ".npz"))
    return named or path.is_dir() or (path.is_file() and h5py.is_hdf5(path))


def _npy(opener: Callable[..., Any], *member: Any) -> np.ndarray:
    with opener(*member) as stream:  # NumPy would ask an archive's member for a file descriptor
        return np.lib.format.read_array(SimpleNamespace(read=stream.read), allow_pickle=False)


class Arrays(Source):
    """Arrays by path, loaded when first asked for. The file stays open as long as `stack`."""

    def __init__(self, path: Path, wanted: Collection[str], stack: ExitStack) -> None:
        super().__init__(path, [], wanted)
        if not path.exists():
            raise InputError(f"{path}: no such file.")
        self.items: dict[str, Any] = {}  # an array, or a function that loads it
        self.units: dict[str, str] = {}
        self.saved: Dataset | None = None
        try:
            self._list(stack)
        except _DAMAGE as error:
            raise self._unreadable(error) from None
        self.labels = list(self.items)

    def _unreadable(self, error: Exception) -> InputError:
        if isinstance(error, InputError):
            return error
        return InputError(
            f"Cannot read {self.path} ({error}). It must be whole, and hold no pickled objects."
        )

    def _list(self, stack: ExitStack) -> None:
        path, name = self.path, self.path.name.lower()
        members: dict[str, Any] = {}
        if path.is_dir() or name.endswith(".npy"):
            found = sorted(path.glob("*.npy")) if path.is_dir() else [path]
            members = {f"{file.stem}.npy": partial(_npy, open, file, "rb") for file in found}
        elif name.endswith(".npz"):
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {x: partial(_npy, archive.open, x) for x in archive.namelist()}
        elif name.endswith(_TAR):
            tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
            members = {x.name: partial(_npy, tar.extractfile, x) for x in tar if x.isfile()}
        elif "icflib_kind" in (file := stack.enter_context(files.opened(path))).attrs:
            self._add_saved(Dataset(**files.load(path, "dataset")))
        else:
            file.visititems(self._add)
        for label, load in members.items():
            if label.endswith(".npy"):
                self._add(label.removesuffix(".npy"), load() if len(members) == 1 else load)

    def _add(self, label: str, item: Any) -> None:
        if isinstance(item, h5py.Group | h5py.Datatype):
            return
        if fields := getattr(getattr(item, "dtype", None), "names", None):
            self.items |= {f"{label}/{field}": partial(item.__getitem__, field) for field in fields}
            return
        self.items[label] = item
        unit = getattr(item, "attrs", {}).get("units", "")
        if isinstance(unit, str | bytes):
            self.units[label] = unit if isinstance(unit, str) else unit.decode(errors="replace")

    def _add_saved(self, data: Dataset) -> None:
        self.saved, self.units = data, data.units
        self.items = {f"{name} std": bars for name, bars in data.errors.items()} | data.inputs | data.outputs

    def spellings(self, label: str) -> list[str]:
        parts = label.split("/")
        return ["/" + label, *("/".join(parts[start:]) for start in range(len(parts)))]

    def array(self, label: str) -> Any:
        """The array under `label`, as stored."""
        try:
            item = self.items[label]
            item = lazily(item) if isinstance(item, h5py.Dataset) else item() if callable(item) else item
            self.items[label] = item if isinstance(item, Stored) else np.asarray(item)
        except _DAMAGE as error:
            raise self._unreadable(error) from None
        return self.items[label]

    def column(self, label: str, name: str) -> Column:
        return Column(numbers(f"{self.path}: {label}", self.array(label)), self.units.get(label, ""))

    def text(self, label: str) -> list[str]:
        names = self.array(label).ravel().tolist()
        return [
            (x.decode(errors="backslashreplace") if isinstance(x, bytes) else str(x)).strip() for x in names
        ]

    def by_shot(self, pattern: str, names: Sequence[str]) -> dict[str, str]:
        """The label of each shot that has an array of its own, at `pattern` with `{name}` filled in."""
        labels = {spelling.casefold(): label for label in self.labels for spelling in self.spellings(label)}
        paths = {name: pattern.replace("{name}", name).casefold() for name in names}
        return {name: labels[path] for name, path in paths.items() if path in labels}


def resample(values: np.ndarray, old: Sequence[np.ndarray], new: Sequence[np.ndarray]) -> np.ndarray:
    """Interpolate linearly along the last axes. Points beyond the old grid are not measured."""
    for axis, (source, target) in enumerate(zip(old, new), start=-len(old)):
        order = np.argsort(source, kind="stable")
        inside = np.clip(target, source.min(), source.max())
        rounding = 1e-6 * np.abs(source).max()  # an axis may have been stored in single precision
        target = np.where(np.abs(target - inside) <= rounding, inside, target)
        line = partial(np.interp, target, source[order], left=np.nan, right=np.nan)
        values = np.apply_along_axis(line, axis, values.take(order, axis))
    return values
