"""Read a user's simulations or shots into a Dataset, or every row of a file of designs or results."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import Dataset, is_category
from icflib.data.placeholders import without_placeholders
from icflib.data.readers.formats import is_hdf5, open_source
from icflib.data.readers.plausibility import check_scale, could_be
from icflib.data.readers.quantities import Expected, Quantities, Rows, is_missing, open_files, refuse_rows
from icflib.data.readers.source import Source
from icflib.data.stored import row_summary
from icflib.errors import InputError, some

if TYPE_CHECKING:
    from icflib.data.scaling import Scaling

NOT_MEASURED = " (to null if it was not measured)"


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
    The options, described in docs/your-data.md, are `rename`, `units`, `same_units`, `errors`, `categories`,
    `genuine`, `missing`, `names`, `arrays`, `arrays_in_order`, `axes`, `grid`, `header`, `sheet`, `decimal`
    and `encoding`.
    """
    from icflib.data.readers.options import Options

    path = Path(path).expanduser()
    if like is not None and not (isinstance(like, Dataset) and len(like)):
        raise InputError(f"{path}: `like` must be the Dataset of the simulations, not {like!r}.")
    settings, model, unnamed = Options.checked(path, options), like, inputs is None and outputs is None
    if like is None and (inputs is None or outputs is None) and (not path.exists() or is_hdf5(path)):
        model = getattr(open_source(path, ()), "saved", None)
        if model is not None and unnamed and not settings.model_fields_set:
            return without_placeholders(model)
    inputs, outputs = _names(path, inputs, outputs, model, like)
    settings = settings.for_names(path, [*like.inputs, *like.outputs] if like else [*inputs, *outputs])
    sources = open_files(path, [*inputs, *outputs], settings)
    saved = getattr(sources[0], "saved", None)
    if saved is not None:  # a unit that matched other simulations says nothing about these
        settings.same_units += [name for name in saved.same_units if not (like and name in saved.units)]
    settings.genuine += [name for own in (saved, like) if own is not None for name in own.genuine]
    found = Quantities(sources, inputs, outputs, settings, Expected.of(like) if like else Expected())
    rows = _shots(found, outputs, like) if like else _simulations(found, outputs)
    keep = slice(None) if like else _rows_to_keep(path, rows, inputs)
    for name in outputs:
        if (empty := np.isnan(row_summary(rows.values[name])[0])[keep]).any():
            rows.notes.append(f"{name!r} is not measured in {empty.sum()} of {len(empty)} rows.")
    try:
        data = Dataset(
            inputs={name: rows.values[name][keep] for name in inputs if name in rows.values},
            outputs={name: rows.values[name][keep] for name in outputs},
            errors={name: bars[keep] for name, bars in rows.errors.items()},
            names=rows.names and np.array(rows.names, dtype=object)[keep].tolist(),
            units=rows.units,
            axes=rows.axes,
            synthetic=saved is not None and saved.synthetic,
            genuine=[name for name in rows.values if name in settings.genuine],
            same_units=[name for name in rows.values if name in [*settings.same_units, *rows.declared]],
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    earlier = [] if saved is None else saved.notes
    data.notes = [*earlier, f"Read {len(data)} rows from {path.name}.", *found.notes_with_leftovers()]
    data.notes += check_scale(data, like, settings.same_units, str(path)) if like else []
    return data


def _names(
    path: Path, inputs: Any, outputs: Any, model: Dataset | None, like: Dataset | None
) -> list[list[str]]:
    """The inputs and the outputs. Those that are not given are the ones of `model`."""
    given = {"inputs": inputs, "outputs": outputs}
    for part, names in given.items():
        if names is not None and (isinstance(names, str) or not all(isinstance(x, str) for x in names)):
            raise InputError(f"{path}: `{part}` is {names!r}, but must be a list of names.")
        allowed = list(getattr(like, part, ()))
        if like and names is not None and (unknown := [name for name in names if name not in allowed]):
            raise InputError(f"{path}: `{part}` has {unknown[0]!r}, which is none of {some(allowed)}.")
    named = [name for names in given.values() if names is not None for name in names]
    if model is None and (inputs is None or outputs is None or not named):
        raise InputError(f"{path}: name its `inputs` and `outputs`.")
    return [
        [name for name in getattr(model, part) if name not in named] if names is None else list(names)
        for part, names in given.items()
    ]


def _require(found: Quantities, names: Sequence[str]) -> None:
    for name in names:
        if name not in found.columns:
            place = found.options.place(name)
            raise found.files.absent(place.datasets[0] if place else name)


def _simulations(found: Quantities, outputs: Sequence[str]) -> Rows:
    _require(found, [*found.inputs, *outputs])
    return found.rows(crashes=True)


def _rows_to_keep(path: Path, rows: Rows, inputs: Sequence[str]) -> np.ndarray | slice:
    """Each dropped simulation is noted under the first reason that applies."""
    ends = {name: row_summary(values)[:2] for name, values in rows.values.items() if name not in inputs}
    reasons = {f"input {name!r} is missing or infinite": is_missing(rows.values[name]) for name in inputs}
    reasons |= {f"output {name!r} is infinite": np.isinf(own).any(0) for name, own in ends.items()}
    if ends:
        reasons["every output is missing"] = np.asarray(np.isnan(np.array(list(ends.values()))).all((0, 1)))
    keep, dropped = np.ones(len(next(iter(rows.values.values()))), bool), []
    for reason, failed in reasons.items():
        if places := [rows.place(int(row)) for row in np.flatnonzero(failed & keep)]:
            dropped.append(f"Dropped {len(places)} of {len(keep)} simulations, as {reason}: {some(places)}.")
        keep &= ~failed
    if not keep.any():
        raise InputError(f"{path}: no simulation is left. {' '.join(dropped)}")
    rows.notes += dropped
    return keep if dropped else slice(None)


def _shots(found: Quantities, outputs: Sequence[str], like: Dataset) -> Rows:
    """An output that the shots lack is all NaN, and an input that they lack is left out."""
    if not found.columns.keys() & set(outputs):
        _require(found, outputs or found.inputs[: not found.columns])
    rows, lacking = found.rows(crashes=True), []
    for name in [*found.inputs, *outputs]:
        if name not in rows.values:
            _check_not_measured(found, name, like)
        if name in outputs:
            values = rows.values.setdefault(
                name, np.full((found.files.length, *like.outputs[name].shape[1:]), np.nan)
            )
            refuse_rows(found.path, rows, name, np.isinf(row_summary(values)[:2]).any(0))
            rows.values[name] = np.asarray(values)
            rows.units |= {key: like.units[key] for key in (name, f"{name} axes") if like.units.get(key)}
            rows.axes |= {name: like.axes[name]} if name in like.axes else {}
        elif name in rows.values and _is_recorded(rows.values[name]):
            refuse_rows(found.path, rows, name, is_missing(rows.values[name]))
        else:
            lacking.append(repr(name))
            rows.values.pop(name, None), rows.axes.pop(name, None), rows.units.pop(name, None)
    if lacking:
        rows.notes.append(
            f"Inputs that are not recorded are treated as never measured: {', '.join(lacking)}."
        )
    return rows


def _is_recorded(values: np.ndarray) -> bool:
    return bool((values != "").any() if is_category(values) else not np.isnan(values).all())


def _check_not_measured(found: Quantities, name: str, like: Dataset) -> None:
    """Stop if a quantity that the shots seem to lack may be there after all, under another name."""
    if (place := found.options.place(name)) is None:
        return
    if name in found.options.rename or any(source.near(name) for source in found.files.sources):
        raise found.files.absent(place.datasets[0], NOT_MEASURED)
    for source in found.files.sources if name in like.inputs else ():
        read = {re.sub(r"\d+", "", label) for label in source.used if re.search(r"\d", label)}
        for label in (label for label in source.unused()[:200] if re.sub(r"\d+", "", label) not in read):
            if _could_hold(source, label, like, name, alone=not found.columns.keys() & like.inputs.keys()):
                raise InputError(
                    f"{source.path} has nothing named {name!r}, and its unread column {label!r} may be that "
                    f"input. Map {name!r} with `rename`{NOT_MEASURED}, or list the recorded `inputs`."
                )


def _could_hold(source: Source, label: str, like: Dataset, name: str, alone: bool) -> bool:
    """Whether an unread column has values like an input's or, if no input at all was found, any numbers."""
    if is_category(like.inputs[name]):
        return bool(np.isin(source.text(label), like.inputs[name]).any())
    try:
        column = source.column(label)
        return alone or could_be(column, like, name)
    except InputError:
        return False


def read_rows(
    path: str | Path,
    inputs: Sequence[str],
    outputs: Sequence[str] = (),
    *,
    optional: Sequence[str] = (),
    text: Sequence[str] | None = (),
    like: Scaling | None = None,
    target_units: Mapping[str, str] | None = None,
    every_row: bool = False,
    **options: Any,
) -> Rows:
    """Read as `read` does, with its options, but keep every row: for designs, and a campaign's results.

    The inputs and outputs must be there, unless they are also `optional`; other optional names are numbers.
    `text` names columns to return as text if they are there; None is every unread one of the main file.
    Values are converted to the units and axes of `like`, a model's scaling, or else to `target_units`.
    With `every_row`, a row named `average` or `#3` is a row like any other.
    """
    from icflib.data.readers.options import Options

    path, settings = Path(path).expanduser(), Options.checked(Path(path), options)
    others = [name for name in optional if name not in inputs and name not in outputs]
    inputs = [*inputs, *(name for name in others if name in settings.categories)]
    outputs = [*outputs, *(name for name in others if name not in settings.categories)]
    settings = settings.for_names(path, [*inputs, *outputs])
    expected = Expected.of(like) if like else Expected(target_units or {}, shapes=dict.fromkeys(inputs, ()))
    found = Quantities(
        open_files(path, [*inputs, *outputs], settings, every_row), inputs, outputs, settings, expected
    )
    _require(found, [name for name in [*inputs, *outputs] if name not in optional])
    rows, main = found.rows(crashes=False), found.files.main
    if text is None:
        spare = {found.files.names_column, *main.unused()} if not found.files.runs else set()
        labels = {label: label for label in main.labels if label in spare}
        rows.text |= {"run": found.files.runs} if found.files.runs else {}
    else:
        labels = {name: main.find(name) or "" for name in text}
    for name, label in labels.items():
        if label and (main.size(label) == found.files.length):
            rows.text[name] = main.text(label)
            main.used.add(label)
    return replace(rows, notes=found.notes_with_leftovers())
