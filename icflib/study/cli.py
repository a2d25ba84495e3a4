"""The `icflib` command. Each command imports what it needs, so that help and errors come at once."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from icflib.errors import InputError
from icflib.study import campaign_cli


def run(args: argparse.Namespace) -> None:
    from icflib.study.parameters import Study

    study = Study.read(args.study, dict(args.parameter))
    from icflib.study import runner

    print(f"The report is {runner.run(study)}")


def init(args: argparse.Namespace) -> None:
    from icflib.study.copies import copy_into

    print(copy_into(args.folder, args.upgrade))


def predict(args: argparse.Namespace) -> None:
    from icflib.study.predictions import write_predictions

    target = args.output or args.designs.with_name(f"{args.designs.stem}_predictions.csv")
    print(write_predictions(args.model, args.designs, target, args.level, args.device))


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="icflib", description="Predictions from simulations and a few shots.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("run", help="run a study's notebooks and write its report")
    command.add_argument("study", type=Path, help="a study file, such as params/quick.yaml")
    command.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"),
        help="replace one of the study's values",
    )  # fmt: skip
    command.set_defaults(run=run)

    command = commands.add_parser("init", help="copy the notebooks and study files into a folder")
    command.add_argument("folder", type=Path)
    command.add_argument(
        "--upgrade", action="store_true", help="replace its notebooks; keeps the old as .old"
    )
    command.set_defaults(run=init)

    command = commands.add_parser("predict", help="write a model's predictions for a table of designs")
    command.add_argument("model", type=Path, help="a model file, such as outputs/quick/model.h5")
    command.add_argument("designs", type=Path, help="a table with a column for each input")
    command.add_argument("-o", "--output", type=Path, help="a .csv, .xlsx or .h5 file")
    command.add_argument("--level", type=float, default=0.9, help="of the intervals (default 0.9)")
    command.add_argument("--device", default="auto")
    command.set_defaults(run=predict)

    campaign_cli.add_commands(commands)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    try:
        args.run(args)
    except (InputError, OSError) as error:
        print(f"icflib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
