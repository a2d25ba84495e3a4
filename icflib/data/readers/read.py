"""Read a user's simulations or shots into a Dataset."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.data.readers.arrays import Arrays, holds_arrays, resample
from icflib.data.readers.lookup import Lookup
from icflib.data.readers.source import Column, some
from icflib.data.stored import row_summary
from icflib.data.tables import Table
from icflib.data.units import PERCENT, check_scale, convert, could_be
from icflib.errors import InputError

if TYPE_CHECKING:
    from icflib.data.readers.options import Options, Place


def read(
    path: str | Path,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    like: Dataset | None = None,
    **options: Any,
) -> Dataset:
    """Read simulations or, given `like=simulations`, shots with the same names, units and grids.

    Failed simulations are dropped; shots never are. `Dataset.notes` says what was done.
    The options, described in docs/your-data.md, are `rename`, `units`, `same_units`, `errors`, `names`,
    `arrays`, `arrays_in_order`, `axes`, `encoding`, `decimal`, `sheet` and `missing`.
    """
    from icflib.data.readers.options import Options

    path = Path(path).expanduser()
    if like is not None and not (isinstance(like, Dataset) and len(like)):
        raise InputError(f"{path}: `like` must be the Dataset of the simulations, not {like!r}.")
    settings = Options.checked(path, {"inputs": inputs, "outputs": outputs, **options})
    with ExitStack() as stack:
        arrays = Arrays(path, (), stack) if holds_arrays(path) else None
        saved = arrays.saved if arrays else None
        if saved is not None and like is None and not settings.model_fields_set:
            return saved
        wanted = _choose_names(path, settings, like, saved)
        source = arrays or _table(path, wanted, settings)
        source.wanted = wanted
        side = Arrays(settings.arrays.expanduser(), wanted, stack) if settings.arrays else None
        return _Reading(Lookup(source, side, settings, like is not None), like, saved).dataset()


def _table(path: Path, wanted: set[str], options: Options) -> Table:
    words = [entry for entry in options.missing if isinstance(entry, str)]
    return Table(path, wanted, missing=words, **options.model_dump(include={"encoding", "decimal", "sheet"}))


def _choose_names(path: Path, options: Options, like: Dataset | None, saved: Dataset | None) -> set[str]:
    """Fill in and check the options' inputs and outputs. Return what the file should call them."""
    if (model := like if like is not None else saved) is not None:
        given = [*(options.inputs or ()), *(options.outputs or ())]
        if options.inputs is None:
            options.inputs = [name for name in model.inputs if name not in given]
        if options.outputs is None:
            options.outputs = [name for name in model.outputs if name not in given]
    if not options.inputs or options.outputs is None:
        raise InputError(f"{path}: name its `inputs` and `outputs`.")
    names = [*options.inputs, *options.outputs]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: {twice[0]!r} is listed twice among `inputs` and `outputs`.")
    known = names if like is None else [*like.inputs, *like.outputs]
    for option in ("inputs", "outputs", "rename", "units", "same_units", "errors", "axes"):
        allowed = list(getattr(like, option)) if like is not None and option.endswith("puts") else known
        if unknown := [name for name in getattr(options, option) if name not in allowed]:
            raise InputError(f"{path}: `{option}` has {unknown[0]!r}, which is none of {some(allowed)}.")
    return {place.dataset for name in names if (place := options.place(name))}


class _Reading:
    """One call of `read`, once its files are open."""

    def __init__(self, files: Lookup, like: Dataset | None, saved: Dataset | None) -> None:
        self.files, self.like, self.saved = files, like, saved
        self.source, self.options, self.path, self.notes = (
            files.source,
            files.options,
            files.path,
            files.notes,
        )
        self.inputs, self.outputs = list(self.options.inputs or []), self.options.outputs or []

    def dataset(self) -> Dataset:
        columns = self._columns()
        axes = {name: grid for name in self.outputs if (grid := self._grid(name, columns))}
        model = self.saved if self.like is None else self.like
        units = {name: column.unit for name, column in columns.items()}
        units |= {f"{name} axes": model.units.get(f"{name} axes", "") for name in axes if model is not None}
        keep = self._check_shots(columns) if self.like is not None else self._drop_failed(columns)
        self._note_leftovers(columns, keep)
        try:
            data = Dataset(
                inputs={name: columns[name].values[keep] for name in self.inputs},
                outputs={name: columns[name].values[keep] for name in self.outputs},
                errors={
                    name: bars[keep] for name in self.outputs if (bars := columns[name].bars) is not None
                },
                names=self.files.names and np.array(self.files.names, dtype=object)[keep].tolist(),
                units={name: unit for name, unit in units.items() if unit},
                axes=axes,
                synthetic=self.saved is not None and self.saved.synthetic,
            )
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        if self.like is not None:
            self.notes += check_scale(data, self.like, self.options.same_units, str(self.path))
        earlier = [] if self.saved is None else self.saved.notes
        data.notes = [*earlier, f"Read {len(data)} rows from {self.path.name}.", *self.notes]
        return data

    def _columns(self) -> dict[str, Column]:
        """Every input and output, in the simulations' units. An output that the shots lack is all NaN."""
        found = {name: self._quantity(name) for name in [*self.inputs, *self.outputs]}
        for name in [name for name in self.inputs if self._unmeasured(name, found)]:
            self.notes.append(f"The input {name!r} is not recorded, so it is treated as never measured.")
            self.inputs.remove(name)
            del found[name]
        columns = {}
        for name, column in found.items():
            columns[name] = column or self._not_measured(name, any(map(found.get, self.outputs)))
        return columns

    def _unmeasured(self, name: str, found: dict[str, Column | None]) -> bool:
        """Whether the shots lack this input. An unread column that may be it, renamed, is an error."""
        column, place = found[name], self.options.place(name)
        recorded = [own for x in self.inputs if (own := found[x]) and not np.isnan(own.values).all()]
        if self.like is None or not recorded:
            return False
        if column or place is None:
            return column is None or bool(np.isnan(column.values).all())
        fix = " (to null if it was not measured)"
        if name in self.options.rename or self.source.near(place.dataset):
            raise self.source.absent(place.dataset, fix)
        for label in self.source.unused():
            with suppress(InputError):
                if could_be(self.source.column(label, label), self.like, name):
                    break
        else:
            return True
        raise InputError(
            f"{self.path} has nothing named {name!r}, and its unread column {label!r} may be that input. "
            f"Map {name!r} with `rename`{fix}."
        )

    def _quantity(self, name: str) -> Column | None:
        if (place := self.options.place(name)) is None or (column := self.files.fetch(place)) is None:
            return None
        where, unit = f"{self.path}, {name!r}", self.options.units.get(name, "")
        column.values = column.values if self.like is None else np.asarray(column.values)
        target = "" if self.like is None else self.like.units.get(name, "")
        if self.like is not None and not target and (unit or column.unit):
            if unit:
                raise InputError(
                    f"{where} is in {unit}, but the simulations give no unit. Set their `units`."
                )
            self.notes.append(f"{name!r} is taken as it is: the simulations give no unit to convert it to.")
        column.unit = unit or column.unit
        if target and column.unit and column.unit != target:
            self.notes.append(f"Converted {name!r} from {column.unit} to {target}.")
        column = convert(column, column.unit or target, where)
        if name in self.outputs:
            self._add_bars(name, place, column)
        return convert(column, target, where)

    def _add_bars(self, name: str, place: Place, column: Column) -> None:
        """Take error bars from the `errors` option or from a column such as `thrust std`."""
        given = self.options.errors.get(name)
        if isinstance(given, float):
            bars = np.full_like(column.values, given)
        elif given and (match := re.fullmatch(r"\s*(\d+\.?\d*)\s*%\s*", given)):
            bars = np.abs(column.values) * float(match[1]) / 100
        elif title := given or self.files.bar_title(name, place):
            bars = self._bar_column(place.model_copy(update={"dataset": title}), column)
        else:
            return
        column.bars = bars if column.bars is None else np.where(np.isnan(column.bars), bars, column.bars)

    def _bar_column(self, place: Place, measured: Column) -> np.ndarray:
        """Error bars from a file, in the unit and shape of what they belong to."""
        title, size = place.dataset, np.abs(measured.values)
        if (found := self.files.fetch(place)) is None:
            raise self.source.absent(title)
        if found.values.shape != size.shape[: found.values.ndim]:
            raise InputError(f"{self.path}: {title!r} has shape {found.values.shape}, not {size.shape}.")
        in_percent = "%" in title or found.unit in PERCENT
        relative = (found.percent | in_percent) & (measured.unit not in PERCENT)
        plain = Column(np.zeros(1), "" if in_percent else found.unit, found.values)
        bars = np.asarray(convert(plain, measured.unit, f"{self.path}, {title!r}").bars)
        return np.where(relative, size.T * found.values.T / 100, bars.T).T  # transposed to broadcast by row

    def _not_measured(self, name: str, others_found: bool) -> Column:
        place = self.options.place(name)
        sought = place.dataset if place else name
        culprit = next((source for source in self.files.sources if place and source.near(sought)), None)
        if self.like is None or name in self.inputs or not others_found:
            raise (culprit or self.source).absent(sought)
        if culprit or (place and name in self.options.rename):
            raise (culprit or self.source).absent(sought, " (to null if it was not measured)")
        shape = (self.files.length, *self.like.outputs[name].shape[1:])
        return Column(np.full(shape, np.nan), self.like.units.get(name, ""))

    def _grid(self, name: str, columns: dict[str, Column]) -> Sequence[np.ndarray]:
        """An output's axes, after moving shots onto those of the simulations."""
        column, given = columns[name], self.options.axes.get(name, [])
        ours = [self.files.axis(entry) for entry in ([given] if isinstance(given, str) else given)]
        ours = ours or self.files.saved_axes(self.options.place(name))
        lengths = column.values.shape[1:][-2:]
        if ours and (
            [a.shape for a in ours] != [(n,) for n in lengths] or not np.isfinite(np.hstack(ours)).all()
        ):
            raise InputError(f"{self.path}: `axes` of {name!r} must be finite, with the lengths {lengths}.")
        if self.like is None:
            return ours
        theirs, shape = self.like.axes.get(name, ()), self.like.outputs[name].shape[1:]
        if ours and len(ours) == len(theirs) and not all(map(np.array_equal, ours, theirs)):
            column.values = resample(column.values, ours, theirs)
            column.bars = None if column.bars is None else resample(column.bars, ours, theirs)
            if np.isnan(column.values).all():
                raise InputError(f"{self.path}: the axes of {name!r} miss the simulations'. Use their units.")
            self.notes.append(f"Resampled {name!r} from {lengths} points onto the simulations' axes.")
        if column.values.shape[1:] != shape:
            raise InputError(
                f"{self.path}: {name!r} has shape {column.values.shape[1:]}, but {shape} in the simulations. "
                "Give its `axes` for both files, and it will be resampled."
            )
        return theirs

    def _check_shots(self, columns: dict[str, Column]) -> slice:
        for name in self.inputs:
            self.source.refuse_gaps(name, columns[name].values)
        for name in self.outputs:
            self.source.refuse_gaps(name, np.where(np.isinf(columns[name].values), np.inf, 0))
        return slice(None)

    def _drop_failed(self, columns: dict[str, Column]) -> np.ndarray | slice:
        """The rows to keep. Each dropped simulation is noted under the first reason that applies."""
        flat = {name: row_summary(column.values)[:2].T for name, column in columns.items()}
        reasons = {f"input {x!r} is missing or infinite": ~np.isfinite(flat[x]).all(1) for x in self.inputs}
        reasons |= {f"output {x!r} is infinite": np.isinf(flat[x]).any(1) for x in self.outputs}
        if self.outputs:
            reasons["every output is missing"] = np.all([np.isnan(flat[x]).all(1) for x in self.outputs], 0)
        keep, dropped = np.ones(self.files.length, bool), []
        for reason, failed in reasons.items():
            if places := [self.source.place(int(row)) for row in np.flatnonzero(failed & keep)]:
                dropped.append(
                    f"Dropped {len(places)} of {len(keep)} simulations, as {reason}: {some(places)}."
                )
            keep &= ~failed
        if not keep.any():
            raise InputError(f"{self.path}: no simulation is left. {' '.join(dropped)}")
        self.notes += dropped
        return keep if dropped else slice(None)

    def _note_leftovers(self, columns: dict[str, Column], keep: np.ndarray | slice) -> None:
        for name in self.outputs:
            empty = np.isnan(row_summary(columns[name].values)[0])[keep]
            if empty.any():
                self.notes.append(f"{name!r} is not measured in {empty.sum()} of {len(empty)} rows.")
        for source in self.files.sources:
            if unused := source.unused():
                self.notes.append(f"Not read from {source.path.name}: {some(unused)}.")
        self.notes = list(dict.fromkeys(self.notes))
