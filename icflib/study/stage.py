"""What every notebook needs: checked parameters, and files that remember what they were made from."""

import ast
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import icflib
from icflib.data import files, provenance
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.model.base import Model
from icflib.runtime import choose_device, describe, report
from icflib.study import cluster, display, freshness, parameters
from icflib.study.parameters import MADE_BY


class Stage:
    """Notebook `number` at work. Give it `globals()`: it converts the parameters there to their types.

    `asked` is what the study or papermill set, for any notebook, and `planned` the notebooks that are to run.
    """

    def __init__(self, number: int, namespace: dict[str, Any]) -> None:
        run = json.loads(os.environ.get("ICFLIB_STUDY", "{}"))  # set by `icflib run`
        self.study: str | None = run.get("study")
        self.available = parameters.notebooks(Path(self.study).parent if self.study else Path.cwd())
        self.notebook = self.available[number] = Path(run["notebook"]) if run else self.available[number]
        types = parameters.types(self.available)
        injected = parameters.convert(_injected(namespace), types, Path.cwd())
        own = {name: namespace[name] for name in parameters.declared(self.notebook) if name in namespace}
        namespace.update(own := parameters.convert(own, types, Path.cwd()))
        self.parameters = parameters.plain(own)
        self.asked = {**run.get("parameters", {}), **parameters.plain(injected)}
        # `papermill -f` hands over a whole study, which shows in names that are not this notebook's own.
        self.whole_study = bool(run) or bool({"notebooks", "simulations"} & (injected.keys() - own.keys()))
        self.planned: list[int] = run.get("planned") or self.asked.get("notebooks", [])
        self.folder: Path = own["output_dir"]
        self.checkpoints = self.folder / "checkpoints"
        self.device = str(choose_device(own.get("device", "cpu")))
        if "device" in own and run:
            report(f"  on {describe(self.device)}")
        elif "device" in own:
            display.say(f"Computing on {'the CPU' if self.device == 'cpu' else describe(self.device)}.")
        self.sources: dict[str, str] = {}
        self.user_files = {
            name: {
                str(path): freshness.fingerprint(path) for path in parameters.listed(value) if path.exists()
            }
            for name, value in own.items()
            if name in parameters.USER_FILES and value
            if name != "surrogate" or value.parent != self.folder  # a study may reuse its own
        }

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.h5"

    def maker(self, name: str) -> int | None:
        """The number of the notebook that wrote a result, if one has."""
        stem = self.path(name).exists() and files.header(self.path(name)).get("notebook")
        return int(stem[:2]) if stem else None

    def save(self, name: str, result: Any, ignoring: Sequence[str] = ()) -> None:
        """Write a Dataset, a model or a tree as `name`.h5. None removes a result that no longer applies.

        It depends on all that was loaded or saved before it, and on the parameters, apart from those that
        match a pattern in `ignoring`.
        """
        path = self.path(name)
        if any(str(path) in own for own in self.user_files.values()):
            raise InputError(f"{path} is one of the study's own files; choose another output_dir.")
        if path.exists() and self.maker(name) is None:
            raise InputError(f"{path} was not made by a notebook, so it is kept; choose another output_dir.")
        if result is None:
            path.unlink(missing_ok=True)
            return
        used = {k: v for k, v in self.parameters.items() if not any(fnmatch(k, p) for p in ignoring)}
        made_from = {
            "notebook": self.notebook.stem,
            "study": self.study,
            "parameters": used,
            "device": self.device,
            "code": provenance.code_in_use(),
            "sources": self.sources,
            "user_files": {p: known for k in used for p, known in self.user_files.get(k, {}).items()},
        }
        if isinstance(result, Model):
            result.save(path, made_from)
        elif isinstance(result, Dataset):
            made_from["content"] = files.digest(result.state() | {"notes": ()})
            files.write(path, "dataset", result.state(), made_from)
        else:
            files.write(path, name, result, made_from)
        self.sources[name] = freshness.identity(files.header(path))

    def load(self, name: str, optional: bool = False, *, only_to_show: bool = False) -> Any:
        """Read an earlier notebook's result, provided that nothing behind it has changed.

        What this notebook saves then depends on it, unless it is `only_to_show`.
        """
        path = self.path(name)
        if not path.exists():
            if optional:
                return None
            first = f"notebook {MADE_BY[name]:02d}" if name in MADE_BY else "the earlier notebooks"
            needs = " It needs `experiments` in the study." if name == "shots" else ""
            raise InputError(f"{path} is missing: run {first} first, with the same output_dir.{needs}")
        freshness.check(path, self._wanted)
        header = files.header(path)
        if not only_to_show:
            self.sources[name] = freshness.identity(header)
        if header["kind"] == "model":
            return icflib.load(path, self.device)
        tree = files.load(path, header["kind"])
        return Dataset(**tree) if header["kind"] == "dataset" else tree

    def has(self, name: str) -> bool:
        """Whether a result is there, and nothing behind it has changed."""
        try:
            freshness.check(self.path(name), self._wanted)
        except InputError:
            return False
        return True

    def _wanted(self, header: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters that a result should have been made with. What a study leaves out is the default."""
        if header.get("notebook") == self.notebook.stem:
            return self.parameters
        maker = next((p for p in self.available.values() if p.stem == header.get("notebook")), None)
        other = header.get("study")  # another study that shares the folder sets its own notebooks' parameters
        if maker and self.whole_study and (other == self.study or not (other and Path(other).exists())):
            return parameters.defaults(maker) | self.asked
        return self.asked

    def executor(self) -> AbstractContextManager[Executor | None]:
        """Where the notebook's `workers` parameter says that split work should run."""
        return cluster.executor(self.parameters.get("workers"), self.device)

    def summarise(self, headline: dict[str, Any]) -> None:
        """Write the notebook's headline results as a small JSON file named after it."""
        text = json.dumps(headline, indent=1, default=lambda value: value.tolist(), ensure_ascii=False)
        with files.replacing(self.folder / f"{self.notebook.stem}.json") as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")


def _injected(namespace: dict[str, Any]) -> dict[str, Any]:
    """What papermill set, from the text of the cell that it adds. Papermill only warns of unknown names."""
    cells = [str(cell) for cell in namespace.get("In", [])]
    injected = [ast.parse(cell) for cell in cells if cell.startswith("# Parameters\n")]
    names = [ast.unparse(s.targets[0]) for tree in injected for s in tree.body if isinstance(s, ast.Assign)]
    return {name: namespace[name] for name in names if not name.startswith("PAPERMILL_")}
