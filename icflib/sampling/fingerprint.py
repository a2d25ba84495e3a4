"""Hashes of a simulator's code, by which a campaign notices that it has been edited.

They cover the function, the statements in its file that it depends on, and the user's own modules that
those import. Comments, docstrings and the rest of the script, such as the budget, do not count. Nor do the
values that the code computes, since a job's number or a scratch folder differs at every launch.
"""

import ast
import dis
import hashlib
import importlib.util
import linecache
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from icflib.errors import InputError

LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def fingerprint(simulator: Any, depends_on: Iterable[str | Path] = ()) -> dict[str, Any]:
    """The simulator's `name`, the version of `python`, and a hash for each of the `parts` that it uses."""
    function, parts = _function_of(simulator), dict[str, str]()
    if function:
        _add_function(function, parts)
    files = {}
    for path in map(Path, depends_on):
        try:
            with path.expanduser().open("rb") as file:
                files[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"`depends_on` names {path}: {error.strerror}.") from None
    name = function.__qualname__ if function else getattr(simulator, "__name__", type(simulator).__name__)
    return {"name": name, "python": list(sys.version_info[:2]), "parts": parts, "files": files}


def edits(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What differs between two fingerprints. Code is compared only under one version of Python."""
    found = [name for name, digest in new["files"].items() if old["files"].get(name, digest) != digest]
    if old["python"] == new["python"]:
        found += [name for name, digest in new["parts"].items() if old["parts"].get(name, digest) != digest]
    return found


def _function_of(value: Any) -> FunctionType | None:
    """The Python function behind a partial, a method or a callable object."""
    while isinstance(value, partial) or hasattr(value, "__wrapped__"):
        value = value.func if isinstance(value, partial) else value.__wrapped__
    candidates = value, getattr(value, "__func__", None), type(value).__call__
    return next((function for function in candidates if isinstance(function, FunctionType)), None)


def _is_users(path: str) -> bool:
    folders = [*map(Path, LIBRARIES), Path(__file__).parents[1]]
    return not any(Path(path).resolve().is_relative_to(folder.resolve()) for folder in folders)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        else:
            is_set = isinstance(step.argval, frozenset)  # whose order differs between launches
            yield step.opname, sorted(map(repr, step.argval)) if is_set else step.argval


def _add_function(function: FunctionType, parts: dict[str, str]) -> None:
    """Compiled code stands for a function, since one typed at a prompt has no source."""
    code, label = function.__code__, f"the code of {function.__qualname__}"
    if label in parts or not _is_users(code.co_filename):
        return
    steps = list(_instructions(code))
    used = {name for step, name in steps if step == "LOAD_GLOBAL"}
    own = function.__qualname__.rpartition("<locals>.")[2].partition(".")[0]
    linecache.checkcache(code.co_filename)
    source = _parsed("".join(linecache.getlines(code.co_filename)))
    statements = _needed(list(_statements(source, code.co_firstlineno)), {own, *used, *code.co_freevars})
    written = [ast.unparse(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)]
    parts[label] = _hash(repr([steps, written]))
    _add_imports(statements, function.__globals__.get("__package__") or "", code.co_filename, parts)
    for name in sorted(used):  # a notebook's other cells are not in the source
        if isinstance(helper := function.__globals__.get(name), FunctionType):
            _add_function(helper, parts)


def _parsed(source: str | bytes) -> ast.Module:
    """The syntax tree, without docstrings."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        return ast.Module([], [])
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


def _statements(node: ast.AST, line: int) -> Iterator[ast.stmt]:
    """The definitions, assignments and imports in the scopes around this line."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) and _bound(child):
            yield child
        if not isinstance(child, DEFINITIONS) or child.lineno < line <= (child.end_lineno or 0):
            yield from _statements(child, line)


def _bound(statement: ast.stmt) -> set[str]:
    """The names that a statement defines or changes."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    targets = [statement.target] if isinstance(statement, ast.AugAssign | ast.AnnAssign) else []
    nodes = [node for target in getattr(statement, "targets", targets) for node in ast.walk(target)]
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _read(statement: ast.stmt) -> set[str]:
    """The names that a statement takes from outside itself."""
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    return {name.id for name in names} - own - {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _needed(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """The statements on which these names depend."""
    needed = [statement for statement in statements if _bound(statement) & {*names, "*"}]
    more = names.union(*map(_read, needed))
    return needed if more == names else _needed(statements, more)


def _add_imports(nodes: Iterable[ast.AST], package: str, script: str, parts: dict[str, str]) -> None:
    """Each of the user's modules and packages that these statements import, whole, but for the script."""
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            modules = [package if node.level else node.module or ""]
        for name in (module.partition(".")[0] for module in modules):
            if (label := f"the module {name}") not in parts and (paths := _sources(name)):
                trees = [_parsed(path.read_bytes()) for path in paths if path != Path(script)]
                parts[label] = _hash(repr([ast.unparse(tree) for tree in trees]))
                _add_imports(trees, "", script, parts)


def _sources(name: str) -> list[Path]:
    """The files of a top-level module or package, if it is the user's own. It is not run."""
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return []
    folders = [Path(f) for f in (spec and spec.submodule_search_locations) or () if _is_users(f)]
    if spec and not folders and (spec.origin or "").endswith(".py") and _is_users(spec.origin or ""):
        return [Path(spec.origin or "")]
    return sorted(path for folder in folders for path in folder.rglob("[!.]*.py") if path.is_file())
