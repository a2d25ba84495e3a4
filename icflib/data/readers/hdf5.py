"""HDF5 and netCDF files, with their fill values, packing, units and coordinates."""

from collections.abc import Collection, Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from icflib.data import files, stored
from icflib.data.dataset import Dataset, labels
from icflib.data.placeholders import blank
from icflib.data.readers.arrays import Items, flattened
from icflib.data.readers.pandas_store import frame_columns
from icflib.data.readers.source import Column, key
from icflib.errors import InputError

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def _text(attributes: Mapping[str, Any], *names: str) -> str:
    found = next((attributes[name] for name in names if name in attributes), "")
    return "" if isinstance(found, h5py.Empty) or not np.size(found) else str(labels(np.ravel(found))[0])


def read_hdf5(path: Path, wanted: Collection[str]) -> Items | Dataset:
    """Every dataset, and those attributes of groups that are `wanted`."""
    import hdf5plugin  # noqa: F401  It teaches h5py the Blosc, LZ4 and Zstandard compressions.

    items: Items = {}
    frames: list[str] = []
    keys = {key(name.split("/")[-1]) for name in wanted}

    def add(label: str, item: h5py.HLObject) -> None:
        if label.startswith(("#refs#", "#subsystem#", *frames)) or isinstance(item, h5py.Datatype):
            return
        if isinstance(item, h5py.Dataset):
            if item.dtype.names and not matlab:
                items.update(flattened(item[()], label))
            elif not _text(item.attrs, "NAME").startswith(_BARE_DIMENSION):
                items[label] = partial(_load, path, label, matlab)
        elif "pandas_type" in item.attrs:
            items.update(flattened(frame_columns(item), label))
            frames.append(f"{label}/")
        else:
            own = [name for name in item.attrs if key(name) in keys and name not in item]
            items.update(flattened({name: item.attrs[name] for name in own}, label))

    matlab = path.suffix.lower() == ".mat"
    with files.opened(path) as file:
        if "icflib_kind" in file.attrs:
            return Dataset(**files.load(path, "dataset"))
        add("", file)
        file.visititems(add)
    return items


def _load(path: Path, label: str, matlab: bool) -> Column:
    with files.opened(path) as file:
        return Column(_matlab_array(file[label])) if matlab else _column(file[label])


def _column(source: h5py.Dataset, with_axes: bool = True) -> Column:
    values = stored.lazily(source)
    if source.dtype.kind in "fiu":
        values = _unpacked(values, source)
    column = Column(values, _text(source.attrs, "units", "unit", "Units", "Unit", "UNITS"))
    if with_axes and "DIMENSION_LIST" in source.attrs:
        scales = [dimension[0] if len(dimension) else None for dimension in source.dims]
        column.dimensions = [scale.name if scale else "" for scale in scales]
        real = (x and not _text(x.attrs, "NAME").startswith(_BARE_DIMENSION) for x in scales)
        column.axes = [_column(scale, False) if ok else None for scale, ok in zip(scales, real)]
    elif source.is_scale:
        column.dimensions = [source.name]
    return column


def _unpacked(values: Any, source: h5py.Dataset) -> Any:
    """Apply the CF conventions' fill values, valid range, scale and offset, and HDF5's own fill value."""
    attributes = source.attrs
    fills = [x for name in ("_FillValue", "missing_value") for x in np.ravel(attributes.get(name, []))]
    fills += [source.fillvalue] * bool(source.fillvalue)  # zero is the default, and so says nothing
    low, high = attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")])
    scale, offset = (np.ravel(attributes.get(*pair))[0] for pair in [("scale_factor", 1), ("add_offset", 0)])
    if not fills and low is None and high is None and (scale, offset) == (1, 0):
        return values

    def unpack(raw: np.ndarray) -> np.ndarray:
        raw = blank(raw if raw.dtype.kind == "f" else raw.astype(float), [float(x) for x in fills])
        invalid = (raw < (-np.inf if low is None else low)) | (raw > (np.inf if high is None else high))
        return np.where(invalid, np.nan, raw * float(scale) + float(offset)).reshape(raw.shape)

    return stored.mapped(values, unpack)


def _matlab_array(source: h5py.Dataset) -> np.ndarray:
    """An array of a version 7.3 file as MATLAB shows it, less any dimensions of length one."""
    kind, values = _text(source.attrs, "MATLAB_class"), source[()].T
    if "MATLAB_object_decode" in source.attrs or values.dtype.names:
        raise InputError(
            f"{source.file.filename}: {source.name} is a MATLAB {kind}. Save it as a plain, real array."
        )
    if "MATLAB_empty" in source.attrs:
        return np.array("" if kind == "char" else np.nan)
    if kind == "char":
        values = np.array(["".join(map(chr, row)) for row in values])
    elif h5py.check_dtype(ref=source.dtype):  # a cell array, or a field of an array of structures
        values = np.array([_matlab_array(source.file[cell]) for cell in values.ravel()])
    return values.squeeze()


def read_netcdf(path: Path) -> Items:
    """Every variable of every group, in any version of the format."""
    import netCDF4

    def column(variable: Any) -> Column:
        values = variable[...]
        if getattr(values, "dtype", None) == np.dtype("S1"):
            values = netCDF4.chartostring(np.ma.filled(values, b""))
        elif np.ma.is_masked(values):
            values = np.ma.filled(values if values.dtype == np.float32 else values.astype(float), np.nan)
        return Column(np.asarray(values), str(getattr(variable, "units", "")), dimensions=variable.dimensions)

    def load(label: str) -> Column:
        with netCDF4.Dataset(path) as file:
            variable = file[label]
            if 8 * prod(variable.shape) > stored.MAX_LOADED_BYTES and h5py.is_hdf5(path):
                found = _load(path, label, matlab=False)  # so that it can stay on disk
                found.dimensions = variable.dimensions
                return found
            found = column(variable)
            axes = [dimension.group().variables.get(dimension.name) for dimension in variable.get_dims()]
            found.axes = [None if axis is None else column(axis) for axis in axes]
        return found

    def paths(group: Any) -> list[str]:
        own = [f"{group.path}/{name}".lstrip("/") for name in group.variables]
        return own + [label for inner in group.groups.values() for label in paths(inner)]

    with netCDF4.Dataset(path) as file:
        return {label: partial(load, label) for label in paths(file)}
