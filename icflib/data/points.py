"""The one check of the points at which a model is asked, or a simulator run."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from icflib.data.dataset import Dataset, numbers
from icflib.data.encodings import Encoding
from icflib.errors import InputError


def checked_points(
    given: Any,
    names: Sequence[str],
    encodings: Mapping[str, Encoding] | None = None,
    positive: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """These inputs of a Dataset, mapping or DataFrame, with N rows each. One value stands for every row.

    An input is a number, unless it has an encoding.
    """
    source, encodings = given.inputs if isinstance(given, Dataset) else given, encodings or {}
    if not hasattr(source, "keys"):
        raise InputError(f"Give the inputs by name, as a mapping or DataFrame of {list(names)}.")
    if missing := [name for name in names if name not in source]:
        raise InputError(f"Input {missing[0]!r} is missing; the inputs are {list(names)}.")
    found = {}
    for name in names:
        values = source[name].detach().cpu().numpy() if hasattr(source[name], "detach") else source[name]
        found[name] = encodings[name].rows(values) if name in encodings else _number(name, values)
    if not found:
        return {}
    rows = next((len(values) for values in found.values() if len(values) != 1), 1)
    found = {name: np.repeat(v, rows, axis=0) if len(v) == 1 else v for name, v in found.items()}
    data = Dataset(found, names=given.names if isinstance(given, Dataset) else None)
    for name in positive:
        data.refuse(found[name] <= 0, f"input {name!r} must be positive, as it is taken in its logarithm")
    return data.inputs


def _number(name: str, given: Any) -> np.ndarray:
    values = np.atleast_1d(numbers(name, given))
    if values.ndim != 1:
        raise InputError(f"Input {name!r} has shape {values.shape}, but is one number a run.")
    return values
