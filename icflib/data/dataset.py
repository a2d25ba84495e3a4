"""Named inputs and outputs of simulations or shots, in physical units."""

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


def is_category(values: Any) -> bool:
    """Whether an input of a `Dataset` holds text."""
    return bool(values.dtype.kind == "U")


def is_number(value: Any) -> bool:
    """Whether one value is a number, or text that spells one."""
    try:
        float(value)
    except TypeError, ValueError:
        return False
    return True


def labels(values: Any) -> np.ndarray:
    """Return `values` as text without surrounding spaces. 6061.0 becomes "6061", and a missing value ""."""

    def label(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if isinstance(value, str):
            return value
        if not is_number(value) or np.isnan(float(value)):
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    if not (isinstance(values, np.ndarray) and is_category(values)):
        values = np.vectorize(label, otypes=[str])(np.asarray(values, dtype=object))
    return np.asarray(np.strings.strip(values))


def input_values(name: str, values: Any) -> np.ndarray:
    """An input as floats or, if it is a category, as text.

    A NumPy text array and a pandas `Categorical` are categories whatever they hold. Other text is one unless
    most of its values spell numbers: that is more likely a column of numbers with a slip in it.
    """
    kind = getattr(values, "dtype", None)
    if getattr(kind, "name", "") == "category" or getattr(kind, "kind", "O") in "UST":
        return labels(values)
    try:
        return np.asarray(numbers(name, values))
    except InputError:
        given = np.asarray(values, dtype=object)
        if given.ndim > 1 or not any(isinstance(value, str | bytes) for value in given.flat):
            raise
    text = labels(given)
    distinct = np.unique(text[text != ""]).tolist()
    words = [value for value in distinct if not is_number(value)]
    if words and 2 * len(words) < len(distinct):
        raise InputError(
            f"Input {name!r} holds numbers, but row {np.flatnonzero(text == words[0])[0] + 1} is "
            f"{words[0]!r}. Correct that or, if these are categories, give them as np.array(values, str)."
        )
    return text


@dataclass(eq=False, repr=False)
class Dataset:
    """N runs. An input, if there is any, is a number `(N,)`, a signal `(N, L)` or a category (text).

    An output is `(N,)`, `(N, L)`, `(N, H, W)` or `(N, C, H, W)`, and NaN in it means not measured.
    `errors` holds one standard deviation for any of the outputs.
    `axes` gives a signal one coordinate array and an image two (rows, then columns).
    `units` has the unit of a quantity under its name, and that of its axes under "NAME axes".
    `genuine` names the quantities whose zeros, and values such as -999, are data and never placeholders.
    `same_units` names those known to be in the simulations' units, however far off they look: the user
    vouched for them, or `read` found a unit in both files.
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
    genuine: Sequence[str] = ()
    same_units: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.inputs, self.outputs, self.errors = (
            {str(name): read(name, values) for name, values in (part if part is not None else {}).items()}
            for part, read in [(self.inputs, input_values), (self.outputs, numbers), (self.errors, numbers)]
        )
        self.axes = {name: _axes(name, axes) for name, axes in self.axes.items()}
        self.genuine, self.same_units = (
            [x] if isinstance(x, str) else [*x] for x in (self.genuine, self.same_units)
        )
        self.names = None if self.names is None else [str(name) for name in self.names]
        self._check_shapes()
        self._check_values()

    def _check_shapes(self) -> None:
        if not (every := self.inputs | self.outputs):
            raise InputError("A dataset needs at least one input or output.")
        if both := sorted(self.inputs.keys() & self.outputs.keys()):
            raise InputError(f"{both[0]!r} is both an input and an output; rename one.")
        for name, values in self.inputs.items():
            if values.ndim != 1 and (values.ndim != 2 or values.shape[1] < 2 or is_category(values)):
                raise InputError(
                    f"Input {name!r} has shape {values.shape}; use (N,) for a number or a category, and "
                    "(N, L) for a signal."
                )
        for name, values in self.outputs.items():
            if not 1 <= values.ndim <= 4 or 0 in values.shape[1:]:
                raise InputError(
                    f"Output {name!r} has shape {values.shape}; use (N,), (N, L), (N, H, W) or (N, C, H, W)."
                )
        for name, values in every.items():
            if len(values) != len(self):
                first = next(iter(every))
                raise InputError(f"{name!r} has {len(values)} rows but {first!r} has {len(self)}.")
        if self.names is not None and len(self.names) != len(self):
            raise InputError(f"There are {len(self.names)} names for {len(self)} rows.")
        if strays := [name for name in self.errors if name not in self.outputs]:
            raise InputError(f"{strays[0]!r} has error bars but is not an output.")
        for name, axes in self.axes.items():
            if name not in every:
                raise InputError(f"{name!r} has axes but is neither an input nor an output.")
            wanted = every[name].shape[1:][-2:]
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
            missing = values == "" if is_category(values) else ~np.isfinite(values)
            self.refuse(missing, f"input {name!r} is missing or infinite")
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
        return len(next(iter((self.inputs or self.outputs).values())))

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
        """These rows, then those of `more`, which are put in these units and on these axes.

        Both need the same inputs. An output or error bar that only one has is NaN in the other's rows.
        """
        from icflib.data.conversion import conformed

        if odd := sorted(self.inputs.keys() ^ more.inputs.keys()):
            raise InputError(f"Cannot join the datasets: only one of them has the input {odd[0]!r}.")
        more = conformed(more, self, "Cannot join the datasets")

        def stacked(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, np.ndarray]:
            found = {}
            for name, either in {**ours, **theirs}.items():
                a, b = (
                    np.asarray(part[name])
                    if name in part
                    else np.full((len(data), *either.shape[1:]), np.nan, either.dtype)
                    for part, data in [(ours, self), (theirs, more)]
                )
                if a.shape[1:] != b.shape[1:] or is_category(a) != is_category(b):
                    kinds = ["text" if is_category(x) else f"numbers of shape {x.shape[1:]}" for x in (a, b)]
                    raise InputError(
                        f"Cannot join the datasets: {name!r} is {kinds[0]}, and then {kinds[1]}."
                    )
                found[name] = np.concatenate([a, b])
            return found

        unnamed = [
            f"row {row + 1}" for row in range((len(self) + len(more)) * bool(self.names or more.names))
        ]
        return Dataset(
            stacked(self.inputs, more.inputs),
            stacked(self.outputs, more.outputs),
            stacked(self.errors, more.errors),
            [*(self.names or unnamed[: len(self)]), *(more.names or unnamed[len(self) :])] or None,
            self.units | more.units,
            self.axes | more.axes,
            self.synthetic or more.synthetic,
            list(dict.fromkeys([*self.notes, *more.notes])),
            list(dict.fromkeys([*self.genuine, *more.genuine])),
            list(dict.fromkeys([*self.same_units, *more.same_units])),
        )

    def __repr__(self) -> str:
        kind = "synthetic rows" if self.synthetic else "rows"
        inputs, outputs = (
            ", ".join(f"{n} {v.shape[1:]}" if v.ndim > 1 else n for n, v in part.items()) or "none"
            for part in (self.inputs, self.outputs)
        )
        return f"Dataset({len(self)} {kind}; inputs: {inputs}; outputs: {outputs})"

    def state(self) -> dict[str, Any]:
        """The contents as a tree for `files`; `Dataset(**state)` restores it. Categories are UTF-8 bytes."""
        inputs = {n: np.strings.encode(v, "utf-8") if is_category(v) else v for n, v in self.inputs.items()}
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"inputs": inputs}

    def save(self, path: str | Path) -> None:
        """Write an HDF5 file that `read` opens."""
        files.write(path, "dataset", self.state())


def _axes(name: str, given: Any) -> list[np.ndarray]:
    """A list of coordinate arrays. A signal's one array need not be in a list."""
    axes = [numbers(name, axis) for axis in (given if np.iterable(given) else [given])]
    axes = [np.array(axes)] if axes and axes[0].ndim == 0 else axes
    if not all(np.isfinite(axis).all() for axis in axes):
        raise InputError(f"The axis of {name!r} has a missing or infinite coordinate.")
    return axes
