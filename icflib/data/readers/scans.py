"""A scan that is stored as a grid, with a dimension for each input, as one row for each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from icflib.data.readers.source import Column
from icflib.errors import InputError


@dataclass
class Scan:
    """The length of each dimension, and its name where the file gives one."""

    shape: tuple[int, ...]
    dimensions: Sequence[str]
    inputs: Sequence[str]  # the input along each dimension, if it is stored as a vector

    @classmethod
    def of(
        cls, inputs: Mapping[str, Column], outputs: Sequence[Column], given: bool | None, where: str
    ) -> Scan | None:
        """The grid that these arrays are on, if any. `given` is the option `grid`."""
        vectors = {name: column for name, column in inputs.items() if column.values.ndim == 1}
        shapes = {column.values.shape for column in inputs.values()}
        if given is False or len(inputs) < 2:
            return None
        if len(shapes) == 1 and len(shape := min(shapes)) > 1:  # from meshgrid
            varying = sorted(_varying(np.asarray(column.values)) for column in inputs.values())
            return cls(shape, (), ()) if given or varying == [[i] for i in range(len(shape))] else None
        if len(vectors) < len(inputs):
            return None
        shape = tuple(len(column.values) for column in vectors.values())
        dimensions = [own for column in vectors.values() for own in column.dimensions if own]
        if len(set(dimensions)) == len(vectors):
            return cls(shape, dimensions, list(vectors))
        if dimensions or not any(sorted(c.values.shape[: len(shape)]) == sorted(shape) for c in outputs):
            return None
        if given or len(set(shape)) == len(shape):
            return cls(shape, (), list(vectors))
        if len(shapes) == 1 and (
            any(c.values.ndim == 1 for c in outputs) or not all(map(_ordered, vectors.values()))
        ):
            return None
        raise InputError(
            f"{where} holds either a row for each run, or a grid over {', '.join(vectors)}. Set `grid` to "
            "false for the first, or to true for the second, with `inputs` in the order of its dimensions."
        )

    def unrolled(self, column: Column, name: str, where: str) -> Column:
        values, count = np.asarray(column.values), len(self.shape)
        if name in self.inputs:
            along = [-1 if own == name else 1 for own in self.inputs]
            return Column(np.broadcast_to(values.reshape(along), self.shape).ravel(), column.unit)
        if self.dimensions and set(self.dimensions) <= set(column.dimensions):
            order = [list(column.dimensions).index(own) for own in self.dimensions]
        elif values.shape[:count] == self.shape:
            order = list(range(count))
        elif sorted(values.shape[:count]) == sorted(self.shape) and len(set(self.shape)) == count:
            order = [values.shape.index(length) for length in self.shape]
        else:
            raise InputError(
                f"{where} has shape {values.shape}, which is not on the grid {self.shape} of the inputs."
            )
        values = np.moveaxis(values, order, range(count))
        axes = [axis for index, axis in enumerate(column.axes) if index not in order]
        return replace(
            column, values=values.reshape(prod(self.shape), *values.shape[count:]), axes=axes, dimensions=()
        )


def _varying(values: np.ndarray) -> list[int]:
    return [axis for axis in range(values.ndim) if (values != values.take([0], axis)).any()]


def _ordered(column: Column) -> bool:
    return (
        column.values.dtype.kind == "f"
        and len(column.values) > 1
        and abs(np.sign(np.diff(column.values)).mean()) == 1
    )
