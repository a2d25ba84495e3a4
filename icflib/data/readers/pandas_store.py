"""The columns of what `DataFrame.to_hdf` writes, in its fixed and table formats.

`pandas.read_hdf` unpickles parts of such a file, and so would run any code in it. Here they are decoded with
every class and function replaced by one that only keeps its data.
"""

import io
import pickle
from typing import Any

import h5py
import numpy as np

from icflib.data.dataset import labels


class _Inert:
    """Stands in for whatever a pickle names. The state of an array of text ends in its entries."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def _decoded(content: Any) -> Any:
    return _DataOnly(io.BytesIO(bytes(content))).load()


def _name(node: h5py.HLObject, default: str) -> str:
    name = bytes(node.attrs.get("name", b"N.")).decode()
    return default if name == "N." else name  # the pickle of None


def _values(source: h5py.Dataset) -> np.ndarray:
    if "PSEUDOATOM" not in source.attrs:  # read with no conversion, which h5py lacks for PyTables' booleans
        values = np.empty(source.shape, source.dtype)
        if source.dtype.hasobject:
            return np.asarray(source[()])
        source.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values, source.id.get_type())
        return values
    _, shape, _, _, entries = _decoded(source[0]).state
    entries = [None if isinstance(entry, _Inert) else entry for entry in entries]
    return np.array(entries, dtype=object).reshape(shape)


def frame_columns(group: h5py.Group) -> dict[str, np.ndarray]:
    """The columns of a stored DataFrame or Series, and its index if that has a name."""
    if "table" in group:
        return _table_columns(group)
    columns = {}
    for node in ("axis1", "index"):
        if node in group and _name(group[node], ""):
            columns[_name(group[node], "")] = _values(group[node])
    for node in (name for name in group if name.startswith("axis1_level")):
        columns[_name(group[node], node)] = _values(group[node])[group[node.replace("level", "label")][()]]
    if "values" in group:
        columns[_name(group, "values")] = _values(group["values"])
    for block in (name.removesuffix("_items") for name in group if name.endswith("_items")):
        names = labels(_values(group[f"{block}_items"])).tolist()
        columns |= zip(names, _values(group[f"{block}_values"]).reshape(-1, len(names)).T)
    return columns


def _table_columns(group: h5py.Group) -> dict[str, np.ndarray]:
    table = group["table"]
    records, columns = _values(table), {}
    if name := _decoded(group.attrs["info"]).get("index", {}).get("index_name"):
        columns[str(name)] = records["index"]
    for field in _decoded(group.attrs["values_cols"]):
        values = records[field].reshape(len(records), -1)
        if f"meta/{field}/meta" in group:  # a category, stored as codes
            values = np.append(labels(group[f"meta/{field}/meta/table"]["values"]), "")[values]
        columns |= zip(map(str, _decoded(table.attrs[f"{field}_kind"])), values.T)
    return columns
