"""Safe HDF5 files: versioned, replaced in one step, and free of anything that runs on loading.

A file holds a tree of mappings, lists, arrays and JSON values. Arrays are HDF5 datasets under
`/arrays`; the rest is one JSON text, `/tree`, in which `{"array": n}` stands for an array.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from icflib.data.stored import Stored, blocks, lazily
from icflib.errors import InputError

FORMAT_VERSION = 2


def _flatten(tree: Any, arrays: list[Any]) -> Any:
    if isinstance(tree, Mapping):
        return {"map": {str(key): _flatten(value, arrays) for key, value in tree.items()}}
    if isinstance(tree, list | tuple):
        return [_flatten(value, arrays) for value in tree]
    if hasattr(tree, "detach"):  # a tensor
        tree = tree.detach().cpu().numpy()
    if isinstance(tree, np.ndarray | Stored):
        arrays.append(tree)
        return {"array": len(arrays) - 1}
    if isinstance(tree, Path):
        return str(tree)
    return tree.item() if isinstance(tree, np.generic) else tree


def _restore(node: Any, arrays: h5py.Group, lazy: bool) -> Any:
    if isinstance(node, list):
        return [_restore(value, arrays, lazy) for value in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        source = arrays[str(node["array"])]
        return lazily(source) if lazy else source[...]
    return {key: _restore(value, arrays, lazy) for key, value in node["map"].items()}


def digest(tree: Any) -> str:
    """A hash of a tree's contents."""
    arrays: list[Any] = []
    state = hashlib.sha256(json.dumps(_flatten(tree, arrays)).encode())
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        for _, block in blocks(array if array.ndim else array[None]):
            state.update(np.ascontiguousarray(block).reshape(-1).data)
    return state.hexdigest()


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and rename it over `path` once it is whole and on disk."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with open(scratch, "rb+") as file:
                os.fsync(file.fileno())
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {cause}. Any earlier version is unchanged.") from error


def write(path: str | Path, kind: str, tree: Any, made_from: Mapping[str, Any] | None = None) -> None:
    """Store `tree`. `made_from` records the parameters and the hashes of the sources behind it."""
    arrays: list[Any] = []
    text = json.dumps(_flatten(tree, arrays))
    about = {
        "digest": digest(tree),
        "versions": {name: version(name) for name in ("icflib", "torch", "numpy")},
        **(made_from or {}),
    }
    with replacing(path) as scratch, open(scratch, "wb+") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(icflib_kind=kind, format_version=FORMAT_VERSION)
        file["about"], file["tree"] = json.dumps(about, default=str), text
        group = file.create_group("arrays")
        for index, array in enumerate(arrays):
            if isinstance(array, Stored):
                copy = group.create_dataset(str(index), array.shape, array.dtype)
                for rows, block in blocks(array):
                    copy[rows] = block
            else:
                group[str(index)] = array


@contextmanager
def opened(path: str | Path) -> Iterator[h5py.File]:
    """Open any HDF5 file for reading, without a lock, and explain a failure."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file.")
    try:
        with _already_open(path) or h5py.File(path, "r", locking=False) as file:
            yield file
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied.") from None
    except (OSError, RuntimeError, KeyError) as error:  # h5py raises the last for a damaged index
        if "already open for write" in str(error):
            cause = "is open for writing in another program. Close it there; if that died, run `h5clear -s`"
            raise InputError(f"{path} {cause}.") from None
        raise InputError(f"{path} is not a whole, readable HDF5 file ({error}).") from None


def _already_open(path: str | Path) -> h5py.File | None:
    """A handle of our own on a file that this process has open. HDF5 refuses one with other lock settings."""
    for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        with suppress(OSError, ValueError, RuntimeError, NotImplementedError):  # not on disk, or just closed
            if os.path.samestat(os.fstat(handle.get_vfd_handle()), os.stat(path)):
                return h5py.File(handle.reopen())
    return None


def header(path: str | Path) -> dict[str, Any]:
    """A file's `kind`, `digest`, library `versions` and whatever it was made from."""
    with opened(path) as file:
        if "icflib_kind" not in file.attrs:
            raise InputError(f"{path} was not written by icflib.")
        if (found := file.attrs["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {found}; this icflib reads up to {FORMAT_VERSION}. Upgrade it."
            )
        try:
            return {"kind": file.attrs["icflib_kind"], **json.loads(file["about"][()])}
        except ValueError, TypeError:
            raise InputError(f"{path} is damaged: its header cannot be read.") from None


def load(path: str | Path, kind: str) -> Any:
    """Read back the tree of a file of this kind. Tuples return as lists, and tensors as arrays."""
    if (found := header(path)["kind"]) != kind:
        raise InputError(f"{path} holds {found!r}, not {kind!r}.")
    with opened(path) as file:
        try:
            tree = _restore(json.loads(file["tree"][()]), file["arrays"], lazy=kind == "dataset")
            whole = digest(tree) == json.loads(file["about"][()])["digest"]
        except KeyError, ValueError, TypeError:
            whole = False
    if not whole:
        raise InputError(f"{path} is damaged: its contents do not match their recorded hash.")
    return tree
