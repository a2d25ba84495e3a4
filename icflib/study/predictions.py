"""`icflib predict`: from a model and a table of designs to a file of predictions."""

from __future__ import annotations

import argparse
import hashlib
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icflib.errors import InputError, some
from icflib.study.reader_flags import add_reader_flags, reader_options

if TYPE_CHECKING:
    from icflib.data.readers.quantities import Rows
    from icflib.model.base import Model
    from icflib.model.prediction import Prediction

TABLES, WHOLE = (".csv", ".tsv", ".xlsx"), (".h5", ".hdf5")


def add_command(commands: Any) -> None:
    parser = commands.add_parser("predict", help="write a model's predictions for a table of designs")
    parser.add_argument("model", type=Path, help="a model file, such as outputs/quick/model.h5")
    parser.add_argument(
        "designs", type=Path, help="a table, or any file that icflib.read takes, of the inputs"
    )
    parser.add_argument("-o", "--output", type=Path, help="a new .csv, .tsv, .xlsx or .h5 file")
    parser.add_argument("--level", type=float, default=0.9, help="of the intervals (default 0.9)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--allow-stale", action="store_true", help="use a model whose data has since changed")
    add_reader_flags(parser)
    parser.set_defaults(run=predict)


def predict(args: argparse.Namespace) -> None:
    import icflib
    from icflib.runtime.devices import describe
    from icflib.study.freshness import check_data

    target = args.output or args.designs.resolve().with_name(f"{args.designs.resolve().stem}_predictions.csv")
    if target.suffix.lower() not in TABLES + WHOLE:
        raise InputError(f"-o {target} must end in one of {some(TABLES + WHOLE)}.")
    _refuse_to_overwrite(target, args.model, args.designs)
    if not args.allow_stale:
        check_data(args.model)
    model = icflib.load(args.model, args.device)
    print(describe(model.device))
    print(*write_predictions(model, args.designs, target, args.level, **reader_options(args)), sep="\n")


def _receipt(target: Path) -> Path:
    """Holds the hash of what this command last wrote to `target`."""
    return target.with_name(f".{target.name}.sha256")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _refuse_to_overwrite(target: Path, *read: Path) -> None:
    """Only earlier predictions, which nobody has changed since, may be replaced."""
    if not target.exists():
        return
    ours = (
        target.is_file()
        and _receipt(target).is_file()
        and _receipt(target).read_bytes() == _hash(target).encode()
    )
    if not ours or any(path.exists() and target.samefile(path) for path in read):
        raise InputError(
            f"The predictions would overwrite {target}. Name another file with -o, or remove it."
        )


def write_predictions(model: Model, designs: Path, target: Path, level: float, **options: Any) -> list[str]:
    """Write a table of the scalars and their intervals or, to an .h5 file, every output. Returns a report."""
    from icflib.data.readers.quantities import is_missing, refuse_rows
    from icflib.data.readers.read import read_rows

    whole = target.suffix.lower() in WHOLE
    outputs = [name for name in model.outputs if whole or not model.scaling.fields[name].shape]
    if not outputs:
        raise InputError("The model predicts only signals or images; name an .h5 file with -o.")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the notes say the same
        rows = read_rows(designs, model.inputs, text=None, like=model.scaling, every_row=True, **options)
    for name in model.inputs:
        refuse_rows(designs, rows, name, is_missing(rows.values[name]))
    prediction = model.predict(rows.values, outputs)
    results: dict[str, Any] = {}
    owners: dict[str, str] = {}
    for name in outputs:
        keys = [name, f"{name} {level * 100:g}% low", f"{name} {level * 100:g}% high"]
        results |= zip(keys, [prediction.mean[name], *prediction.interval(name, level)])
        owners |= dict.fromkeys(keys, name)
    _refuse_to_overwrite(target)
    (_write_whole if whole else _write_table)(target, model, rows, results, owners, prediction)
    _receipt(target).write_text(_hash(target))
    report = [*rows.notes, f"Wrote {target}."]
    signals = [name for name in model.inputs if rows.values[name].ndim > 1]
    if not whole and (left_out := signals + [name for name in model.outputs if name not in outputs]):
        report.append(f"A table cannot hold {', '.join(left_out)}; name an .h5 file with -o for those.")
    for name, outside in prediction.outside.items():
        where = (
            f"outside the simulated range of {name}" if name in model.inputs else "far from every simulation"
        )
        places = some([rows.place(int(row)) for row in outside.nonzero()[0]], 5)
        report.append(f"{outside.sum()} of the designs lie {where}: {places}.")
    return report


def _carried(rows: Rows, taken: list[str]) -> dict[str, list[str]]:
    """The designs' other columns. One that would pass for a result, such as a measured yield, is renamed."""
    from icflib.data.readers.source import key, split_unit

    keys, columns = set(map(key, taken)), {}
    for label, cells in rows.text.items():
        label = (
            label.lower() if label.lower() in ("name", "shot") and label.lower() not in rows.text else label
        )
        columns[f"given {label}" if {key(label), key(split_unit(label)[0])} & keys else label] = cells
    return columns


def _flag_name(model: Model) -> str:
    return "outside the simulations" if "outside" in [*model.inputs, *model.outputs] else "outside"


def _write_table(
    target: Path,
    model: Model,
    rows: Rows,
    results: dict[str, Any],
    owners: dict[str, str],
    prediction: Prediction,
) -> None:
    import numpy as np

    from icflib.data.tables import write_table

    numbers = {name: values for name, values in rows.values.items() if values.ndim == 1} | results
    units = {name: model.scaling.units.get(owners.get(name, name)) for name in numbers}
    flags = np.full(len(next(iter(results.values()))), "", object)
    for name, outside in prediction.outside.items():
        flags[outside] = [f"{earlier}, {name}" if earlier else name for earlier in flags[outside]]
    columns = {label: _typed(cells) for label, cells in _carried(rows, [*numbers, _flag_name(model)]).items()}
    columns |= {f"{name} [{units[name]}]" if units[name] else name: own for name, own in numbers.items()}
    write_table(target, columns | {_flag_name(model): flags})


def _typed(cells: list[str]) -> Any:
    """Cells as numbers where that loses nothing, so that a spreadsheet has `7` as one, but not `007`."""
    import numpy as np

    def typed(cell: str) -> Any:
        number = re.fullmatch(r"-?\d{1,15}(\.\d+)?", cell) and (float(cell) if "." in cell else int(cell))
        return number if number is not None and str(number) == cell else cell

    return np.array([typed(cell) for cell in cells], object)


def _write_whole(
    target: Path,
    model: Model,
    rows: Rows,
    results: dict[str, Any],
    owners: dict[str, str],
    prediction: Prediction,
) -> None:
    import numpy as np

    from icflib.data.dataset import Dataset

    scaling, owners = model.scaling, owners | {name: name for name in rows.values}
    outside = np.zeros(len(next(iter(results.values())))) + np.any(list(prediction.outside.values()), 0)
    others = _carried(rows, [*owners, _flag_name(model)]).items()
    ends = {(name + end, owner + end) for name, owner in owners.items() for end in ("", " axes")}
    Dataset(
        rows.values
        | {label: np.array([x or "-" for x in own]) for label, own in others if own != rows.names},
        results | {_flag_name(model): outside},
        names=rows.names,
        units={name: scaling.units[owner] for name, owner in sorted(ends) if owner in scaling.units},
        axes={name: scaling.axes[owner] for name, owner in owners.items() if owner in scaling.axes},
        notes=rows.notes,
        genuine=list(results),
    ).save(target)
