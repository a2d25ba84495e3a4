"""Proposed designs as a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data.tables import write_table
from icflib.model.base import Model
from icflib.model.scatter import signal_axis


def write_designs(
    path: str | Path,
    model: Model,
    designs: Mapping[str, Mapping[str, np.ndarray]],
    results: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """A row for each named design: its `results`, then its inputs. A signal has a column for each point."""
    scaling, columns = model.scaling, dict[str, Any](name=list(designs))

    def add(key: str, values: Any, unit: str | None) -> None:
        columns[f"{key} [{unit}]" if unit else key] = values

    for key in next(iter(results.values())) if results else ():
        add(key, [results[name][key] for name in designs if results], scaling.units.get(key))
    inputs = {
        key: np.concatenate([design[key] for design in designs.values()]) for key in scaling.input_names
    }
    for key, values in sorted(inputs.items(), key=lambda item: item[1].ndim):
        if values.ndim == 1:
            add(key, values, scaling.units.get(key))
        else:
            for point, column in zip(signal_axis(scaling, key), values.T):
                add(f"{key} {point:.10g}", column, scaling.units.get(key))
    write_table(path, columns)
