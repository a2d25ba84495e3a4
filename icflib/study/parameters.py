"""Study files and notebook parameters. A notebook's typed `parameters` cell is the only declaration."""

from __future__ import annotations

import ast
import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from icflib.errors import InputError

MAX_STUDY_BYTES = 100_000
USER_FILES = ("simulations", "experiments", "simulations_arrays", "experiments_arrays", "surrogate")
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
def declared(notebook: Path) -> dict[str, str]:
    """The name and the type, as text, of each parameter of a notebook."""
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
            found[ast.unparse(statement.target)] = ast.unparse(statement.annotation)
        elif isinstance(statement, ast.Assign):
            found[ast.unparse(statement.targets[0])] = "Any"
    return found


def catalogue(paths: Iterable[Path]) -> dict[str, str]:
    """Every parameter of these notebooks."""
    return {name: kind for path in paths for name, kind in declared(path).items()}


def convert(values: Mapping[str, Any], types: Mapping[str, str], folder: Path) -> dict[str, Any]:
    """Check names and give each value its declared type, so that "1e-3" and "false" mean what they say.

    Paths have `~` and environment variables filled in, and become absolute, relative to `folder`.
    """
    converted = {}
    for name, value in values.items():
        if name not in types:
            close = difflib.get_close_matches(str(name), types, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "See docs/parameters.md."
            raise InputError(f"No notebook has a parameter {name!r}. {hint}")
        converted[name] = value = _typed(name, value, types[name])
        if isinstance(value, Path):
            if unset := [v for v in re.findall(r"\$\{(\w+)\}", str(value)) if v not in os.environ]:
                raise InputError(f"{name} needs the environment variable {unset[0]}, which is not set.")
            converted[name] = (folder / Path(os.path.expandvars(value)).expanduser()).resolve()
    return converted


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
    """The notebooks to run, in order, and checked parameters that include `output_dir`."""

    name: str
    notebooks: list[Path]
    parameters: dict[str, Any]

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, Any] | None = None) -> Study:
        """Paths in the file are relative to the file, and those in `overrides` to the current folder."""
        if not path.is_file():
            raise InputError(f"{path}: no such study file.")
        if path.stat().st_size > MAX_STUDY_BYTES:
            raise InputError(f"{path} is over {MAX_STUDY_BYTES:,} bytes, the limit for a study file.")
        values, overrides = _parse(path.read_bytes(), path), dict(overrides or {})
        if not isinstance(values, dict) or "notebooks" not in {**values, **overrides}:
            raise InputError(f"{path} must hold `name: value` lines, one of them like `notebooks: [1, 2]`.")
        folder = path.resolve().parent
        available = notebooks(folder)
        types = {**catalogue(available.values()), "notebooks": "list[int]"}
        try:
            kept = {name: value for name, value in values.items() if name not in overrides}
            parameters = convert(kept, types, folder) | convert(overrides, types, Path.cwd())
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        numbers = parameters.pop("notebooks")
        if not numbers or not set(numbers) <= available.keys():
            raise InputError(f"{path}: `notebooks` is {numbers}; choose from {sorted(available)}.")
        for name, value in parameters.items():
            if isinstance(value, Path) and name in USER_FILES and not value.is_file():
                raise InputError(f"{path}: {name} is {value}, and there is no such file.")
        parameters.setdefault("output_dir", Path.cwd() / "outputs" / path.stem)
        return cls(path.stem, [available[number] for number in numbers], plain(parameters))


def plain(values: Any) -> Any:
    """Parameters as JSON would hold them, with paths as text."""
    return json.loads(json.dumps(values, default=str))
