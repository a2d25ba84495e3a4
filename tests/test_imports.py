import ast
import json
import re
import subprocess
import sys
from collections import defaultdict
from inspect import ismodule
from pathlib import Path

import pytest

import icflib
from icflib import lazy

ORDER = [
    "errors",
    "lazy",
    "runtime",
    "matmul_precision",
    "data",
    "model",
    "physics",
    "surrogate",
    "emulator",
    "transfer",
    "analysis",
    "sampling",
    "parts",
    "plots",
    "study",
    "evaluation",
]
JUPYTER = {"IPython", "papermill", "nbformat", "nbconvert", "nbclient", "jupyter_client", "ipykernel"}
COMPUTING = {"icflib", "torch", "numpy", "scipy", "h5py", "tqdm"} | sys.stdlib_module_names
ROOT = Path(icflib.__file__).parent


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def modules():
    paths = [path for path in ROOT.rglob("*.py") if path.parent != ROOT or path.name[0] != "_"]
    assert len(paths) > 30
    return [
        (path, Path(path.relative_to(ROOT).parts[0]).stem, ast.parse(path.read_bytes())) for path in paths
    ]


def test_imports_point_only_up_the_list_and_only_studies_know_jupyter():
    for path, layer, tree in modules():
        for top, *rest in imports(ast.walk(tree)):
            if top == "icflib" and rest[:1] and rest[0] in ORDER:
                assert ORDER.index(rest[0]) <= ORDER.index(layer), f"{path} imports {rest}"
            elif top == "icflib":
                assert layer in ("study", "evaluation"), f"{path} imports the whole package"
            assert top not in JUPYTER or layer in ("study", "evaluation"), f"{path} imports {top}"


def test_computing_needs_only_five_libraries():
    for path, layer, tree in modules():
        if (
            layer not in ("plots", "study", "evaluation") and path.name != "options.py"
        ):  # which readers import on use
            assert {name[0] for name in imports(tree.body)} <= COMPUTING, path


def test_the_package_and_the_command_line_start_without_torch():
    code = "import sys, icflib.study.cli, icflib.study.parameters; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_every_public_name_resolves():
    assert all(callable(getattr(icflib, name)) for name in icflib.__all__)


@pytest.mark.parametrize("path", sorted(ROOT.parent.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_imports_names_that_exist_from_the_documented_modules(path):
    page = (ROOT.parent / "docs/notebooks.md").read_text()
    documented = re.findall(r"^\| `(icflib[.\w]*)` \|", page, re.MULTILINE)
    assert len(documented) == 6
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    nodes, names = list(ast.walk(ast.parse("\n".join("".join(cell["source"]) for cell in cells)))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and "icflib" in ast.unparse(node):
            sources = {node.module} if isinstance(node, ast.ImportFrom) else {a.name for a in node.names}
            assert sources <= set(documented), ast.unparse(node)
            exec(ast.unparse(node), names)
    for node in nodes:  # such as plots.parity
        if isinstance(node, ast.Attribute) and ismodule(module := names.get(getattr(node.value, "id", ""))):
            getattr(module, node.attr)


def test_a_name_with_two_meanings_or_none_is_refused(tmp_path, monkeypatch):
    (tmp_path / "few").mkdir()
    for name in "ab":
        (tmp_path / f"few/{name}.py").write_text(f"def fit(): ...\nclass Only_{name}: ...\ndef _own(): ...")
    monkeypatch.setattr(lazy, "ROOT", tmp_path)
    find, listing = lazy.names_of("all", "few")
    assert listing() == ["Only_a", "Only_b", "a", "b"]
    with pytest.raises(ImportError, match="few.a or .*few.b"):
        find("fit")
    with pytest.raises(AttributeError, match="icflib init --upgrade"):
        find("_own")


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, _, tree in modules():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path.relative_to(ROOT).as_posix())
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
