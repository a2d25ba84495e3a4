"""Hashes of the code and the data behind a result, which change only with what can affect it."""

from __future__ import annotations

import ast
import hashlib
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data import files
from icflib.data.stored import blocks

if TYPE_CHECKING:
    from icflib.data.dataset import Dataset

ROOT = Path(__file__).parents[1]
NO_EFFECT = ("plots", "study", "lazy.py", "parts.py", "errors.py", "__main__.py")  # on any number


def code_in_use() -> dict[str, str]:
    """A hash of each of the library's files that this process has imported, and that computes."""
    loaded = [getattr(m, "__file__", None) for name, m in [*sys.modules.items()] if name[:7] == "icflib."]
    places = sorted(Path(file).relative_to(ROOT) for file in loaded if file)
    return {p.as_posix(): _statements(ROOT / p) for p in places if p.parts[0] not in NO_EFFECT}


def changed_code(recorded: Any) -> str:
    """What has changed since `code_in_use` gave `recorded`, in words; empty if nothing has."""
    if not isinstance(recorded, Mapping):
        return "icflib"
    return next((f"icflib/{p}" for p, digest in recorded.items() if _statements(ROOT / p) != digest), "")


@cache
def _statements(path: Path) -> str:
    """A hash of a file of code without its comments, docstrings and layout."""
    try:
        tree = ast.parse(path.read_bytes())
    except OSError, SyntaxError:
        return ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]


def simulations_digest(sims: Dataset) -> str:
    """A hash of the inputs and outputs. For synthetic data, whose last digits depend on the processor, it
    ignores changes of under about half the digits."""
    parts = [sims.inputs, sims.outputs]
    if sims.synthetic:
        parts = [{name: _sketch(values) for name, values in part.items()} for part in parts]
    return files.digest(parts)


def _sketch(values: Any) -> Any:
    """Two sums of the values with fixed random weights, rounded far more coarsely than the values are."""
    if values.dtype.kind != "f":
        return values
    rng, sums, missing, squares = np.random.default_rng(0), np.zeros(2), np.zeros(2), 0.0
    for _, block in blocks(values):
        flat = block.astype(float).ravel()
        weights, absent, flat = rng.uniform(-1, 1, (2, flat.size)), np.isnan(flat), np.nan_to_num(flat)
        sums, missing, squares = sums + weights @ flat, missing + weights @ absent, squares + flat @ flat
    power = round(np.log10(squares * np.finfo(values.dtype).eps or 1) / 2)
    return [values.shape, power, np.rint([*sums / 10.0**power, *missing * 100]).astype(np.int64)]
