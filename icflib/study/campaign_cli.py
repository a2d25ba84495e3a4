"""`icflib ask` and `icflib tell`: a campaign driven through files, by separate jobs on separate days."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icflib.errors import InputError

if TYPE_CHECKING:
    from icflib.sampling.campaign import Campaign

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
    parser.add_argument("--bounds", **many, type=_bound, metavar="NAME=LOW:HIGH", help="first call only")
    parser.add_argument("--log", **many, metavar="INPUT", help="inputs to spread evenly in the logarithm")
    parser.add_argument("--log-outputs", **many, metavar="OUTPUT", help="outputs to learn as logarithms")
    parser.add_argument("--seed", type=int, help="first call only (default 0)")
    parser.add_argument("--constraint", metavar="FILE.py:FUNCTION", help="says whether a point is allowed")
    parser.set_defaults(run=ask)

    parser = subparsers.add_parser("tell", help="record a simulator's results in a campaign")
    parser.add_argument("campaign", type=Path, help="the campaign file")
    parser.add_argument(
        "results", type=Path, nargs="+", help="tables, .npz or .h5 files of inputs and outputs"
    )
    parser.add_argument("--outputs", **many, metavar="NAME", help="needed until a run has succeeded")
    parser.add_argument("--failed", metavar="REASON", help="record every point in the files as failed")
    parser.set_defaults(run=tell)


def _bound(text: str) -> tuple[str, list[float]]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        name = ""
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=LOW:HIGH, such as T=1:100")
    return name, [low, high]


def ask(args: argparse.Namespace) -> None:
    from icflib.data.tables import write_table
    from icflib.sampling.calls import find_function
    from icflib.sampling.campaign import Campaign

    if args.out.exists() or args.out.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"--out {args.out} must be a .csv, .tsv or .xlsx file that does not exist yet.")
    bounds = args.bounds and dict(args.bounds)
    if bounds and len(bounds) < len(args.bounds):
        raise InputError("--bounds names an input twice.")
    constraint = args.constraint and find_function(args.constraint)
    campaign = Campaign(
        args.campaign, bounds, args.log, args.seed, log_outputs=args.log_outputs, constraint=constraint
    )
    points = campaign.pending if args.pending else campaign.ask(args.count)
    try:
        write_table(args.out, points)
    except InputError as error:
        raise InputError(f"{error} The points are pending: write them with --pending.") from None
    print(f"Wrote {len(campaign.space.matrix(points))} points to {args.out}. {campaign}")


def tell(args: argparse.Namespace) -> None:
    """Record each file whole or not at all. A bad file does not hold up the others."""
    from icflib.sampling.campaign import Campaign

    campaign, faults = Campaign(args.campaign), []
    outputs = [] if args.failed else args.outputs or list(campaign.data.outputs)
    if not outputs and not args.failed:
        raise InputError("No run has succeeded yet, so name the outputs with --outputs.")
    for path in args.results:
        try:
            _tell_file(campaign, path, outputs, args.failed)
        except InputError as error:
            faults.append(str(error) if str(path) in str(error) else f"{path}: {error}")
    print(campaign)
    if faults:
        raise InputError("\n".join([*faults, f"Nothing was recorded from these {len(faults)} files."]))


def _tell_file(campaign: Campaign, path: Path, outputs: list[str], failed: str | None) -> None:
    """Unlike `read`, this keeps failed rows. A table's row whose outputs are all blank is not finished."""
    import numpy as np

    from icflib.data.readers.arrays import Arrays, holds_arrays
    from icflib.data.tables import Table

    inputs = list(campaign.space.bounds)
    with ExitStack() as stack:
        wanted = [*inputs, *outputs]
        source = Arrays(path, wanted, stack) if holds_arrays(path) else Table(path, wanted)
        columns = {name: source.column(source.need(name), name).values for name in wanted}
        label = None if FAILURE in wanted else source.find(FAILURE)
        reasons = [failed or ""] * columns[inputs[0]].size if failed or not label else source.text(label)
        if isinstance(source, Table):
            for name in inputs:
                source.refuse_gaps(name, columns[name])
            rows = np.array([reasons, *(source.text(source.need(name)) for name in outputs)]) != ""
            columns = {name: values[rows.any(0)] for name, values in columns.items()}
            reasons = np.array(reasons)[rows.any(0)].tolist()
    campaign.tell(columns, {name: columns[name] for name in outputs}, reasons)
