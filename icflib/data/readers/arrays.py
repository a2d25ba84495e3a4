"""A file of named arrays, and the formats that one library call reads. Nothing in a file is ever run."""

import io
import re
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset, labels, numbers
from icflib.data.readers import cells
from icflib.data.readers.source import Column, Source, split_unit, stacked
from icflib.data.stored import Stored
from icflib.data.units import axis_units
from icflib.errors import InputError

Items = dict[str, Column | Callable[[], Column]]  # by path in the file: a column, or what loads it
HELD_BYTES = 2**22  # a smaller archive is read at once, so that a folder of them keeps no files open


class Arrays(Source):
    """Arrays by their path in a file, loaded when first asked for."""

    def __init__(self, path: Path, wanted: Collection[str], read: Callable[[Path], Items | Dataset]) -> None:
        super().__init__(path, [], wanted)
        with self._explained():
            found = read(path)
        self.saved = found if isinstance(found, Dataset) else None
        self.items = _of_dataset(found) if isinstance(found, Dataset) else found
        self.labels = list(self.items)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each format's library raises its own kinds
            raise InputError(
                f"Cannot read {self.path} ({error}). It must be whole, of the format that its suffix names, "
                "and hold no pickled objects."
            ) from None

    def parts(self, label: str) -> list[str]:
        return path_parts(label)

    def _item(self, label: str) -> Column:
        with self._explained():
            item = self.items[label]
            item = self.items[label] = item if isinstance(item, Column) else item()
        return item

    def _is_text(self, label: str) -> bool:
        values = self._item(label).values
        return not isinstance(values, Stored) and values.dtype.kind in "OUS"

    def column(self, label: str) -> Column:
        item, where = self._item(label), f"{self.path}: {label}"
        unit = item.unit or split_unit(self.parts(label)[-1])[1]
        self.used.update(name.removeprefix("/") for name in item.dimensions)
        if item.values.dtype.kind in "mM":
            raise InputError(f"{where} holds dates or durations. Store them as numbers with a unit.")
        if not self._is_text(label) or item.values.ndim > 1:
            return replace(item, values=numbers(where, item.values), unit=unit)
        try:
            texts = self.text(label)
            column = cells.parse_all(texts, ".", False)
        except cells.Unreadable as error:
            raise InputError(
                f"{where}, {self.place(error.args[0])}: {texts[error.args[0]]!r:.60} {error.args[1]}."
            ) from None
        bars = None if column.bars is None else column.bars.reshape(item.values.shape)
        return replace(column, values=column.values.reshape(item.values.shape), bars=bars, unit=unit)

    def text(self, label: str) -> list[str]:
        values = np.asarray(self._item(label).values).ravel()
        return list(labels(values).tolist()) if values.size else []

    def size(self, label: str) -> int:
        return prod(self._item(label).values.shape)

    def holds_words(self, label: str) -> bool:
        if self.saved is not None:
            return self._is_text(label)
        return self._is_text(label) and cells.are_words(self.text(label))


def path_parts(label: str) -> list[str]:
    """Split a path at each slash that is not part of a unit in brackets."""
    return re.split(r"/(?![^(\[]*[)\]])(?! )", label)


def _of_dataset(data: Dataset) -> Items:
    items: Items = {}
    for name, values in (data.inputs | data.outputs).items():
        unit = data.units.get(f"{name} axes", "")
        units = axis_units(unit, len(axes := data.axes.get(name, ())))
        coordinates = [Column(axis, own) for axis, own in zip(axes, units)]
        items[name] = Column(values, data.units.get(name, ""), data.errors.get(name), axes=coordinates)
    return items


def flattened(tree: Any, label: str = "") -> Items:
    """The leaves of nested mappings and the fields of records. A list of like mappings gives a row each."""
    if isinstance(tree, list) and tree and all(isinstance(entry, Mapping) for entry in tree):
        tree = {name: [entry.get(name) for entry in tree] for name in tree[0]}
    if fields := getattr(getattr(tree, "dtype", None), "names", None):
        tree = {field: tree[field] for field in fields}
    if not isinstance(tree, Mapping):
        return {label: lambda: _listed(tree, label)}
    inner = (flattened(value, f"{label}/{name}".removeprefix("/")) for name, value in tree.items())
    return {path: item for items in inner for path, item in items.items()}


def _listed(values: Any, label: str) -> Column:
    """An array, or a list whose entries may be signals of several lengths, or None."""
    is_objects = getattr(values, "dtype", None) == np.dtype(object) and values.ndim == 1
    if (isinstance(values, list) or is_objects) and any(np.ndim(row) for row in values):
        rows = [np.asarray([] if row is None else row, float) for row in values]
        longest = max(rows, key=np.size)
        return stacked([Column(row if row.size else longest * np.nan) for row in rows], repr(label))
    return Column(np.asarray(values))


def _npy(stream: Any) -> np.ndarray:
    with stream:  # NumPy would ask an archive's member for a file descriptor
        return np.lib.format.read_array(SimpleNamespace(read=stream.read), allow_pickle=False)


def read_npy(path: Path) -> Items:
    array = _npy(path.open("rb"))
    return flattened(array, "" if array.dtype.names else path.stem)


def read_npz(path: Path) -> Items:
    archive = zipfile.ZipFile(path if path.stat().st_size > HELD_BYTES else io.BytesIO(path.read_bytes()))
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    if len(members) == 1:
        return flattened(_npy(archive.open(members[0])), members[0][:-4])
    return {name[:-4]: partial(lambda x: Column(_npy(archive.open(x))), name) for name in members}


def read_tar(path: Path) -> Items:
    with tarfile.open(path) as tar:
        members = (member for member in tar if member.isfile() and member.name.endswith(".npy"))
        return flattened({x.name[:-4].removeprefix("./"): _npy(tar.extractfile(x)) for x in members})


def read_tiff(path: Path) -> Items:
    """One image, or a stack with one on each page. A camera's colours become the channels."""
    import tifffile

    def load() -> Column:
        with tifffile.TiffFile(path) as file:
            images = [series.asarray() for series in file.series]
            if file.series[0].axes.endswith("YXS") and not file.is_shaped:
                images = [np.moveaxis(image, -1, -3) for image in images]
        return Column(images[0] if len(images) == 1 else np.stack(images))

    return {path.stem: load}


def read_parquet(path: Path) -> Items:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)

    def load(index: int) -> Column:
        field, values = table.field(index), table.column(index)
        nested = pyarrow.types.is_nested(field.type) or pyarrow.types.is_dictionary(field.type)
        column = _listed(values.to_pylist() if nested else values.to_numpy(), field.name)
        unit = (field.metadata or {}).get(b"units") or (field.metadata or {}).get(b"unit") or b""
        return replace(column, unit=unit.decode())

    return {name: partial(load, index) for index, name in enumerate(table.column_names)}


def read_matlab(path: Path) -> Items:
    """Versions 4 to 7. Dimensions of length one are dropped, and a structure's fields are paths."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatlabOpaque

    found = loadmat(path, simplify_cells=True)
    plain = {
        name: own for name, own in found.items() if not isinstance(own, MatlabOpaque) and name[:2] != "__"
    }
    if not plain:
        raise InputError(
            f"{path} holds only MATLAB objects, such as a table. Save plain arrays, or use writetable."
        )
    return flattened(plain)


def read_settings(path: Path) -> Items:
    """JSON or YAML, as a run's parameters are often kept."""
    import json

    import yaml

    content = path.read_bytes()
    tree = json.loads(content) if path.suffix.lower() == ".json" else yaml.load(content, yaml.BaseLoader)
    return {label or path.stem: item for label, item in flattened(tree).items()}
