"""The options of `read` as command-line flags, for `icflib predict` and `icflib tell`."""

import argparse
from pathlib import Path
from typing import Any

from icflib.errors import InputError

_MAPPINGS = {"rename": "NAME=COLUMN", "units": "NAME=UNIT", "axes": "NAME=ARRAY"}
_LISTS = {"same_units": "NAME", "missing": "WORD", "header": "NAME", "arrays": "FILE"}
_SINGLE = {"names": "COLUMN", "sheet": "TITLE", "decimal": "MARK", "encoding": "CODEC"}


def add_reader_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how to read the file, as in icflib.read")
    for name, metavar in (_MAPPINGS | _LISTS | _SINGLE).items():
        many: dict[str, Any] = {} if name in _SINGLE else {"nargs": "+", "action": "extend"}
        group.add_argument(f"--{name.replace('_', '-')}", dest=f"read_{name}", metavar=metavar, **many)
    group.add_argument("--options", dest="read_options", type=Path, metavar="FILE.yaml", help="any of them")


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `read` or `read_rows`. Flags take precedence over the file under `--options`."""
    options = _from_file(args.read_options) if args.read_options else {}
    for name in _MAPPINGS | _LISTS | _SINGLE:
        if (given := getattr(args, f"read_{name}")) is None:
            continue
        if name in _MAPPINGS:
            if bad := [entry for entry in given if "=" not in entry]:
                raise InputError(f"--{name} takes {_MAPPINGS[name]}, not {bad[0]!r}.")
            earlier = options.get(name)
            given = (earlier if isinstance(earlier, dict) else {}) | dict(x.split("=", 1) for x in given)
        options[name] = given
    return options


def _from_file(path: Path) -> dict[str, Any]:
    import yaml

    try:
        options = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the options in {path}: {error}") from None
    if not isinstance(options, dict):
        raise InputError(f"{path} must map options to values, as in `units: {{voltage: kV}}`.")
    return {str(name): value for name, value in options.items()}
