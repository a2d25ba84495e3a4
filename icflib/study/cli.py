"""The `icflib` command. Each command imports what it needs, so that help and errors come at once."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from icflib.errors import InputError
from icflib.study import campaign_cli, predictions


def run(args: argparse.Namespace) -> None:
    from icflib.study.parameters import Study

    study = Study.read(args.study, dict(args.parameter))
    from icflib.study import runner

    print(f"The report is {runner.run(study)}")


def init(args: argparse.Namespace) -> None:
    from icflib.study.copies import copy_into

    print(copy_into(args.folder, args.upgrade))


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

    predictions.add_command(commands)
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
