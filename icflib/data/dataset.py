"""Named inputs and outputs of simulations or shots, in physical units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.stored import Stored, row_summary
from icflib.errors import InputError


def numbers(name: str, values: Any) -> Any:
    """Return `values` as floats. Arrays of float32 are not copied, so large images stay small."""
    if isinstance(values, Stored):
        return values
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    if np.iscomplexobj(values):
        raise InputError(f"{name!r} is complex; give its real and imaginary parts separately.")
    try:
        keep = getattr(values, "dtype", None) == np.float32 and np.ndim(values) > 1
        return np.asarray(values, dtype=np.float32 if keep else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name!r} is not an array of numbers: {error}") from None


@dataclass(eq=False, repr=False)
class Dataset:
    """N runs. An input is `(N,)`; an output is `(N,)`, `(N, L)`, `(N, H, W)` or `(N, C, H, W)`.

    NaN in an output means not measured. `errors` holds one standard deviation for any of the outputs.
    `axes` gives a signal one coordinate array and an image two (rows, then columns).
    An output that `read` found too large to load is a `Stored`, which gives arrays when rows are selected.
    `notes` says where the data came from and what was done to it on reading.
    """

    inputs: dict[str, Any]
    outputs: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, Any] = field(default_factory=dict)
    names: Sequence[str] | None = None
    units: dict[str, str] = field(default_factory=dict)
    axes: dict[str, Sequence[Any]] = field(default_factory=dict)
    synthetic: bool = False
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.inputs, self.outputs, self.errors = (
            {str(name): numbers(name, values) for name, values in (part if part is not None else {}).items()}
            for part in (self.inputs, self.outputs, self.errors)
        )
        self.axes = {name: [numbers(name, a) for a in axes] for name, axes in self.axes.items()}
        self.names = None if self.names is None else [str(name) for name in self.names]
        self._check_shapes()
        self._check_values()

    def _check_shapes(self) -> None:
        if not self.inputs:
            raise InputError("A dataset needs at least one input.")
        if both := sorted(self.inputs.keys() & self.outputs.keys()):
            raise InputError(f"{both[0]!r} is both an input and an output; rename one.")
        for name, values in self.inputs.items():
            if values.ndim != 1:
                raise InputError(f"Input {name!r} has shape {values.shape}; an input is one number a run.")
        for name, values in self.outputs.items():
            if not 1 <= values.ndim <= 4 or 0 in values.shape[1:]:
                raise InputError(
                    f"Output {name!r} has shape {values.shape}; use (N,), (N, L), (N, H, W) or (N, C, H, W)."
                )
        for name, values in {**self.inputs, **self.outputs}.items():
            if len(values) != len(self):
                first = next(iter(self.inputs))
                raise InputError(f"{name!r} has {len(values)} rows but {first!r} has {len(self)}.")
        if self.names is not None and len(self.names) != len(self):
            raise InputError(f"There are {len(self.names)} names for {len(self)} rows.")
        for name in [*self.errors, *self.axes]:
            if name not in self.outputs:
                raise InputError(f"{name!r} has error bars or axes but is not an output.")
        for name, axes in self.axes.items():
            wanted = self.outputs[name].shape[1:][-2:]
            if [a.shape for a in axes] != [(n,) for n in wanted]:
                raise InputError(f"{name!r} needs one axis array for each of the lengths {wanted}.")
        for name, bars in self.errors.items():
            shape = self.outputs[name].shape
            if bars.shape != shape[: bars.ndim]:
                raise InputError(f"The error bars of {name!r} have shape {bars.shape}, not {shape}.")
            self.errors[name] = np.broadcast_to(
                np.asarray(bars)[(..., *[None] * (len(shape) - bars.ndim))], shape
            )

    def _check_values(self) -> None:
        for name, values in self.inputs.items():
            self.refuse(~np.isfinite(values), f"input {name!r} is missing or infinite")
        for name, values in self.outputs.items():
            ends = row_summary(values)[:2].T if isinstance(values, Stored) else values
            self.refuse(np.isinf(ends), f"output {name!r} is infinite; use NaN for not measured")
        for name, bars in self.errors.items():
            self.refuse((bars < 0) | np.isinf(bars), f"the error bar of {name!r} is negative or infinite")

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        """Raise an error that names the first row in which `bad` is true."""
        if bad.any():
            raise InputError(f"{self.label(int(np.argwhere(bad)[0, 0]))}: {cause}.")

    def label(self, row: int) -> str:
        """What to call a row in messages and figures."""
        return self.names[row] if self.names else f"row {row + 1}"

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def __getitem__(self, rows: Any) -> Dataset:
        """Select rows by slice, index, index array or mask."""
        if isinstance(rows, str):
            raise InputError(f"Use .inputs[{rows!r}] or .outputs[{rows!r}]; brackets select rows.")
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows) if np.size(rows) else np.zeros(0, int)

        def pick(part: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: values[rows] for name, values in part.items()}

        names = None if self.names is None else np.array(self.names, dtype=object)[rows].tolist()
        return replace(
            self, inputs=pick(self.inputs), outputs=pick(self.outputs), errors=pick(self.errors), names=names
        )

    def joined(self, more: Dataset) -> Dataset:
        """These rows, then those of `more`, which has at least these quantities. Rows lose their names."""
        pairs = (self.inputs, more.inputs), (self.outputs, more.outputs), (self.errors, more.errors)
        inputs, outputs, errors = ({k: np.concatenate([a[k], b[k]]) for k in a} for a, b in pairs)
        return replace(self, inputs=inputs, outputs=outputs, errors=errors, names=None)

    def __repr__(self) -> str:
        kind = "synthetic rows" if self.synthetic else "rows"
        outputs = [f"{n} {v.shape[1:]}" if v.ndim > 1 else n for n, v in self.outputs.items()]
        return f"Dataset({len(self)} {kind}; inputs: {', '.join(self.inputs)}; outputs: {', '.join(outputs)})"

    def state(self) -> dict[str, Any]:
        """The contents as a tree for `files`; `Dataset(**state)` restores it."""
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def save(self, path: str | Path) -> None:
        """Write an HDF5 file that `read` opens."""
        files.write(path, "dataset", self.state())
