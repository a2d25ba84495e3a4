"""Study files and notebook parameters. A notebook's typed `parameters` cell is the only declaration."""

import ast
import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from icflib.errors import InputError
from icflib.study.copies import refuse_outdated

MAX_STUDY_BYTES = 100_000
USER_FILES = ("simulations", "experiments", "simulations_arrays", "experiments_arrays", "surrogate")
OWN_PROBLEM = ("simulations", "simulator", "analysis_measurement")
NO_EFFECT = ("output_dir", "device", "workers")  # parameters that leave a result the same
MADE_BY = dict.fromkeys(["simulations", "shots", "truth", "unmeasured"], 1)
MADE_BY |= {"surrogate": 2, "sweep": 3, "selection": 4, "finetuned": 4, "model": 9}
MOVED_TO_13 = re.compile(
    "xrts_(simulator|file|constraint|bounds|log|log_outputs|runs|tolerance|batch|time_limit)"
)
_TYPES = {"__builtins__": {}, "Any": Any, "Literal": Literal, "Path": Path} | {
    kind.__name__: kind for kind in (bool, dict, float, int, list, str, tuple)
}


def bundled() -> Path:
    """The folder that holds the package's own `notebooks`, `params` and summaries in `outputs`."""
    package = Path(__file__).parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parent


def notebooks(near: Path) -> dict[int, Path]:
    """Notebooks by number. One in or beside the folder `near` takes the place of the package's own."""
    folders = [bundled() / "notebooks", near.parent / "notebooks", near / "notebooks", near]
    return {int(p.name[:2]): p for folder in folders for p in _numbered(folder)}


def _numbered(folder: Path) -> list[Path]:
    """The notebooks in a folder that take parameters, apart from executed copies."""
    return [path for path in sorted(folder.glob("[0-9][0-9]_*.ipynb")) if declared(path)]


@cache
def _assignments(notebook: Path) -> dict[str, tuple[str, str]]:
    """The type and the default, as text, of each parameter of a notebook."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tags = [cell["metadata"].get("tags", []) for cell in cells]
        if any("injected-parameters" in own for own in tags):
            return {}
        source = "\n".join("".join(cell["source"]) for cell, own in zip(cells, tags) if "parameters" in own)
        statements = ast.parse(source).body
    except (ValueError, KeyError, SyntaxError) as error:
        raise InputError(f"{notebook} is not a readable notebook: {error}") from None
    found = {}
    for statement in statements:
        if isinstance(statement, ast.AnnAssign):
            found[ast.unparse(statement.target)] = (
                ast.unparse(statement.annotation),
                ast.unparse(statement.value or ast.Constant(None)),
            )
        elif isinstance(statement, ast.Assign):
            found[ast.unparse(statement.targets[0])] = "Any", ast.unparse(statement.value)
    return found


def declared(notebook: Path) -> dict[str, str]:
    """The name and the type, as text, of each parameter of a notebook."""
    return {name: kind for name, (kind, _) in _assignments(notebook).items()}


@cache
def defaults(notebook: Path) -> dict[str, Any]:
    """The defaults of a notebook that are plain values."""
    found: dict[str, Any] = {}
    for name, (kind, default) in _assignments(notebook).items():
        with suppress(ValueError):
            found |= convert({name: ast.literal_eval(default)}, {name: kind}, Path.cwd())
    return plain(found)


def catalogue(paths: Iterable[Path]) -> dict[str, str]:
    """Every parameter of these notebooks."""
    return {name: kind for path in paths for name, kind in declared(path).items()}


def types(available: Mapping[int, Path]) -> dict[str, str]:
    """Every key that a study may have."""
    return {**catalogue([*_numbered(bundled() / "notebooks"), *available.values()]), "notebooks": "list[int]"}


def listed(value: Any) -> list[Any]:
    """The files of a parameter that names none, one or several."""
    return value if isinstance(value, list) else [value] if value else []


def convert(values: Mapping[str, Any], types: Mapping[str, str], folder: Path) -> dict[str, Any]:
    """Check names and give each value its declared type, so that "1e-3" and "false" mean what they say.

    Paths have `~` and environment variables filled in, and become absolute, relative to `folder`.
    """
    converted = {}
    for name, value in values.items():
        if name not in types:
            if MOVED_TO_13.fullmatch(str(name)):
                raise InputError(
                    f"`{name}` has moved: your own simulator now runs in notebook 13. Set `notebooks: [13]`, "
                    "rename `xrts_simulator` to `simulator`, and begin its other keys with `simulator_` in "
                    "place of `xrts_`. Its finished runs are kept."
                )
            close = difflib.get_close_matches(str(name), types, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "See docs/parameters.md."
            hint += " CHANGELOG.md lists the keys that were renamed."
            raise InputError(f"No notebook has a parameter {name!r}. {hint}")
        converted[name] = _absolute(name, _typed(name, value, types[name]), folder)
    for part in ("simulations", "experiments"):  # `arrays` among the options is a path, like any other
        options, key = dict(converted.get(f"{part}_options") or {}), f"{part}_arrays"
        if "arrays" in options and key in types:
            if converted.get(key):
                raise InputError(f"`{key}` and `arrays` in `{part}_options` are one setting; give only one.")
            converted |= convert({key: options.pop("arrays")}, types, folder) | {f"{part}_options": options}
    return converted


def _absolute(name: str, value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_absolute(name, each, folder) for each in value]
    if not isinstance(value, Path):
        return value
    if unset := [v for v in re.findall(r"\$\{(\w+)\}", str(value)) if v not in os.environ]:
        raise InputError(f"{name} needs the environment variable {unset[0]}, which is not set.")
    return (folder / Path(os.path.expandvars(value)).expanduser()).resolve()


def _typed(name: str, value: Any, kind: str) -> Any:
    try:
        annotation = eval(kind, _TYPES)  # written in a notebook, which is code already
    except NameError:
        return value
    adapter = pydantic.TypeAdapter(annotation, config={"coerce_numbers_to_str": True})
    candidates = [value]
    if isinstance(value, str):  # `-p` hands over lists, mappings and null as text
        parsed = _parse(value, name) if value.lstrip()[:1] in ("[", "{") or value == "null" else value
        candidates = [parsed, value] if parsed is None or "dict" in kind or "list" in kind else candidates
    if not isinstance(value, bool) or "bool" in kind or kind == "Any":
        for candidate in candidates:
            try:
                return adapter.validate_python(candidate)
            except pydantic.ValidationError:
                continue
    raise InputError(f"The parameter {name} must be {kind}; got {value!r}.")


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which YAML would keep the last, and aliases, which can grow without limit."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError(f"line {self.line + 1}: aliases are not supported; write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"{max(keys, key=keys.count)!r} is given twice")
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, where: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


@dataclass
class Study:
    """A study file: the notebooks to run, in order, and its checked parameters."""

    path: Path
    notebooks: list[Path]
    parameters: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def own_problem(self) -> bool:
        """Whether it is of a user's own data or simulator, and so has no use for our demonstrations."""
        return any(self.parameters.get(name) for name in OWN_PROBLEM)

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, Any] | None = None) -> Study:
        """Paths in the file are relative to the file, and those in `overrides` to the current folder."""
        if not path.is_file():
            raise InputError(f"{path}: no such study file.")
        if path.stat().st_size > MAX_STUDY_BYTES:
            raise InputError(f"{path} is over {MAX_STUDY_BYTES:,} bytes, the limit for a study file.")
        values, overrides = _parse(path.read_bytes(), path), dict(overrides or {})
        if not isinstance(values, dict):
            raise InputError(f"{path} must hold `name: value` lines, such as `simulations: sims.csv`.")
        folder = path.resolve().parent
        available = notebooks(folder)
        refuse_outdated(path for path in available.values() if path.parent != bundled() / "notebooks")
        known = types(available)
        try:
            kept = {name: v for name, v in values.items() if name not in overrides or name == "notebooks"}
            in_file, replaced = convert(kept, known, folder), convert(overrides, known, Path.cwd())
            parameters = in_file | replaced
            numbers = parameters["notebooks"] if "notebooks" in parameters else _usual(parameters, available)
            if not numbers or not set(numbers) <= available.keys():
                raise InputError(f"`notebooks` is {numbers}; choose from {sorted(available)}.")
            for name in USER_FILES:
                if absent := [file for file in listed(parameters.get(name)) if not file.exists()]:
                    raise InputError(f"{name} is {absent[0]}, and there is no such file.")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        chosen = [available[number] for number in numbers]
        # Running only some of a study's notebooks leaves it the same study.
        parameters["notebooks"] = sorted({*numbers, *in_file.get("notebooks", ())})
        return cls(folder / path.name, chosen, plain(parameters))


def _usual(parameters: Mapping[str, Any], available: Mapping[int, Path]) -> list[int]:
    """The notebooks of a study that names none: read the data, learn the simulations, adapt to any shots."""
    if parameters.get("simulations"):
        numbers = [1, 2, 9] if parameters.get("experiments") else [1, 2]
    elif parameters.get("simulator"):
        numbers = [13]
    else:
        raise InputError(
            "name your `simulations` or `simulator`, or the notebooks to run, as in `notebooks: [1, 2]`."
        )
    for name in parameters.keys() - catalogue(available[number] for number in numbers).keys() - {*NO_EFFECT}:
        if users := [number for number, notebook in available.items() if name in declared(notebook)]:
            raise InputError(
                f"`{name}` is for notebook {users[0]}, and this study runs only {numbers}. "
                "List the notebooks that you want, as in `notebooks: [1, 2, 3, 4, 9]`."
            )
    return numbers


def plain(values: Any) -> Any:
    """Parameters as JSON would hold them, with paths as text."""
    return json.loads(json.dumps(values, default=str))
