"""`icflib ask` and `icflib tell`: a campaign driven through files, by separate jobs on separate days."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icflib.errors import InputError
from icflib.study.reader_flags import add_reader_flags, reader_options

if TYPE_CHECKING:
    from icflib.sampling.campaign import Campaign
    from icflib.sampling.ledger import Ledger

FAILURE = "failure"  # the optional column of reasons


def add_commands(subparsers: Any) -> None:
    """Add both commands. Each sets `run`, a function of the parsed arguments."""
    parser = subparsers.add_parser("ask", help="write the next points at which to run a simulator")
    parser.add_argument("campaign", type=Path, help="the campaign file; the first call creates it")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("-n", "--count", type=int, help="how many new points")
    what.add_argument("--pending", action="store_true", help="write the points that have no result yet")
    parser.add_argument("-o", "--out", type=Path, required=True, help="a new .csv, .tsv or .xlsx file")
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    forms = "as T=1:100, T=1:100:eV or ablator=Be,CH; later calls may narrow or widen them"
    parser.add_argument("--bounds", **many, type=_bound, metavar="NAME=LOW:HIGH", help=forms)
    parser.add_argument("--log", **many, metavar="INPUT", help="inputs to spread evenly in the logarithm")
    parser.add_argument("--whole", **many, metavar="INPUT", help="inputs that are whole numbers")
    parser.add_argument("--log-outputs", **many, metavar="OUTPUT", help="outputs to learn as logarithms")
    parser.add_argument("--seed", type=int, help="first call only (default 0)")
    parser.add_argument("--constraint", metavar="FILE.py:FUNCTION", help="says whether a point is allowed")
    aim = parser.add_mutually_exclusive_group()
    aim.add_argument("--aim", type=Path, metavar="MODEL.h5", help="serve this adapted model's predictions")
    aim.add_argument("--shots", type=Path, metavar="TABLE", help="or those of a model adapted to these shots")
    parser.add_argument("--designs", type=Path, metavar="TABLE", help="the designs whose predictions matter")
    parser.add_argument("--acquisition", metavar="FILE.py:FUNCTION", help="your own rule for choosing points")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add_reader_flags(parser)
    parser.set_defaults(run=ask)

    parser = subparsers.add_parser("tell", help="record a simulator's results in a campaign")
    parser.add_argument("campaign", type=Path, help="the campaign file")
    parser.add_argument("results", type=Path, nargs="+", help="files of outputs, with their ids or inputs")
    parser.add_argument("--outputs", **many, metavar="NAME", help="needed until a run has succeeded")
    parser.add_argument("--failed", metavar="REASON", help="record the unfinished points as failed")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--replace", action="store_true", help="correct finished runs; withdraw if --failed")
    again.add_argument("--repeat", action="store_true", help="keep a second result beside a finished run's")
    add_reader_flags(parser)
    parser.set_defaults(run=tell)


def _bound(text: str) -> tuple[str, list[Any], str]:
    """A name, its bounds and its unit."""
    name, _, values = text.partition("=")
    if name and "," in values and ":" not in values:
        return name, values.split(","), ""
    try:
        low, high, *unit = values.split(":", 2)
        return name, [float(low), float(high)], "".join(unit)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=LOW:HIGH, such as T=1:100, or NAME=LABEL,LABEL, such as ablator=Be,CH"
        ) from None


@contextmanager
def _printing_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(message)
        yield


@_printing_warnings()
def ask(args: argparse.Namespace) -> None:
    from icflib.data.tables import write_table
    from icflib.sampling.calls import find_function
    from icflib.sampling.campaign import Campaign
    from icflib.sampling.results import id_name

    if args.out.exists() or args.out.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"--out {args.out} must be a .csv, .tsv or .xlsx file that does not exist yet.")
    bounds = args.bounds and {name: ends for name, ends, _ in args.bounds}
    if bounds and len(bounds) < len(args.bounds):
        raise InputError("--bounds names an input twice.")
    if not args.pending:
        from icflib.runtime import describe

        print(f"Choosing on {describe(args.device)}.")
    campaign = Campaign(
        args.campaign,
        bounds,
        args.log,
        args.seed,
        whole=args.whole or (),
        units={name: unit for name, _, unit in args.bounds or () if unit},
        log_outputs=args.log_outputs,
        constraint=args.constraint and find_function(args.constraint),
        device=args.device,
    )
    rule = args.acquisition and find_function(args.acquisition)
    points = (
        campaign.pending
        if args.pending
        else campaign.ask(args.count, **_aim(campaign, args), acquisition=rule)
    )
    try:
        write_table(args.out, {**points, id_name(points): points.ids})
    except InputError as error:
        raise InputError(f"{error} The points are pending: write them with --pending.") from None
    print(f"Wrote {len(points.ids)} points to {args.out}. {campaign}")


def _aim(campaign: Campaign, args: argparse.Namespace) -> dict[str, Any]:
    import icflib
    from icflib.sampling.aim import read_designs

    aim: Any = args.aim and icflib.load(args.aim, args.device)
    inputs, options = (
        aim.scaling.input_names if args.aim else list(campaign.space.bounds),
        reader_options(args),
    )
    if args.shots and not len(campaign.data):
        print("No run has finished yet, so these points are spread evenly, and not aimed.")
        return {}
    if args.shots:
        aim = icflib.read(args.shots, like=campaign.data, **options)
        inputs = list(aim.inputs)
        print(*aim.notes, sep="\n")
    if designs := args.designs and read_designs(args.designs, inputs, campaign, **options):
        print(*designs.notes, sep="\n")
    return {"aim": aim, "designs": designs}


@_printing_warnings()
def tell(args: argparse.Namespace) -> None:
    """Record each file whole or not at all. A bad file does not hold up the others."""
    from icflib.sampling.campaign import Campaign

    campaign, faults = Campaign(args.campaign), []
    outputs = [] if args.failed else args.outputs or list(campaign.store.read().shapes())
    if not outputs and not args.failed:
        raise InputError("No run has succeeded yet, so name the outputs with --outputs.")
    for path in args.results:
        try:
            with campaign.store.changing() as ledger:
                notes = _tell_file(ledger, path, outputs, args)
        except InputError as error:
            faults.append(str(error) if path.name in str(error) else f"{path}: {error}")
        else:
            for note in notes:
                print(note if path.name in note else f"{path}: {note}")
    print(campaign)
    if faults:
        raise InputError("\n".join([*faults, f"Nothing was recorded from these {len(faults)} files."]))


def _tell_file(ledger: Ledger, path: Path, outputs: list[str], args: argparse.Namespace) -> list[str]:
    """Unlike `read`, this keeps failed rows. A table's row whose outputs are all blank is not finished."""
    from dataclasses import replace

    import numpy as np

    from icflib.data.readers.read import read_rows
    from icflib.sampling import results

    space, options, label = ledger.space(), reader_options(args), results.id_name([*ledger.bounds, *outputs])
    inputs, known = list(space.bounds), {name: unit for name, unit in ledger.units.items() if unit}
    text = [label] if FAILURE in [*inputs, *outputs] else [label, FAILURE]
    options["categories"] = list(space.encodings)
    rows = read_rows(path, [], outputs, optional=inputs, text=text, target_units=known, **options)
    missing = [name for name in inputs if name not in rows.values]
    if missing and label not in rows.text:
        raise InputError(f"there is no {missing[0]!r}, and no column {label!r} to find the runs by.")
    ids = np.array([cell or "nan" for cell in rows.text[label]]) if label in rows.text else None
    count = len(rows.values[inputs[0]] if ids is None else ids)
    reasons = [args.failed] * count if args.failed else rows.text.get(FAILURE, [""] * count)
    ended = np.flatnonzero(
        [bool(why) or not all(rows.empty[n][k] for n in outputs) for k, why in enumerate(reasons)]
    )
    points = None if missing else {name: rows.values[name][ended] for name in inputs}
    values = {name: np.asarray(rows.values[name])[ended] for name in outputs}
    runs = results.told_runs(
        space, points, None if ids is None else ids[ended], values, [reasons[k] for k in ended]
    )
    runs = [replace(run, place=rows.place(int(row))) for run, row in zip(runs, ended)]
    recorder = results.Recorder(ledger, args.replace, args.repeat)
    if args.failed and not args.replace and runs and all(map(recorder.is_finished, runs)):
        raise InputError("these runs have all finished. To withdraw their results, add --replace.")
    notes = [*rows.notes, *recorder.take(runs, rows.units, rows.axes, options.get("same_units", ()))]
    blank = [f"{count - len(ended)} rows have no outputs yet, and stay as they were."] * (count > len(ended))
    return [*notes, *blank, *[results.NO_BARS] * bool(rows.errors)]
