"""Where a study's results go, so that no study replaces another's, or a file of the user's."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from icflib.data import files
from icflib.errors import InputError
from icflib.study.freshness import changed_parameter, check
from icflib.study.parameters import Study, declared, defaults, notebooks

OWNER = ".study"  # in a folder of results: the study file's path, absolute and relative to the folder


def claim(study: Study) -> Path:
    """`outputs/<name>`, or `outputs/<folder>-<name>` if that belongs to another study file of this name."""
    root, longer = Path.cwd() / "outputs", f"{study.path.parent.name}-{study.name}"
    for marker in sorted(root.glob(f"*/{OWNER}")):
        if _owns(study, marker.parent):
            return marker.parent
    for number in count():
        folder = root / (study.name, longer, f"{longer}-{number}")[min(number, 2)]
        folder.mkdir(parents=True, exist_ok=True)
        if not _holds_other_data(study, folder):
            with suppress(FileExistsError), open(folder / OWNER, "x", encoding="utf-8") as file:
                json.dump(_paths(study, folder), file)
        if _owns(study, folder):
            break
    return folder


def _paths(study: Study, folder: Path) -> list[str]:
    """The second stays the same when a project moves as a whole."""
    same_drive = study.path.drive == folder.drive
    return [str(study.path), os.path.relpath(study.path, folder) if same_drive else str(study.path)]


def _owns(study: Study, folder: Path) -> bool:
    try:
        return bool(set(json.loads((folder / OWNER).read_bytes())) & set(_paths(study, folder)))
    except OSError, ValueError:
        return False


def _holds_other_data(study: Study, folder: Path) -> bool:
    """For a folder that no study has claimed, as plain papermill and earlier versions leave it."""
    ours = {name: study.parameters.get(name) for name in ("simulations", "experiments")}
    return any(changed_parameter(header, ours) for _, header in _results(folder))


def _results(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in sorted(folder.glob("*.h5")):
        with suppress(InputError):
            if (header := files.header(path)).get("notebook"):
                yield path, header


def refuse_overwriting(study: Study, folder: Path) -> None:
    """Raise if running the study in this folder would replace another study's result or a user's file."""
    for target in [folder / "report.html", *(folder / notebook.name for notebook in study.notebooks)]:
        mark = b"<h1>Study: " if target.suffix == ".html" else b'"papermill": {'
        if target in study.notebooks or (
            target.is_file() and (text := target.read_bytes()) and mark not in text
        ):
            raise InputError(
                f"{target} was not written by a study, so it is kept; choose another output_dir."
            )
    makers = {notebook.stem: notebook for notebook in study.notebooks}
    for path, header in () if _owns(study, folder) else _results(folder):
        maker, other = makers.get(header["notebook"]), header.get("study")
        if maker and other not in (None, str(study.path)) and Path(other).exists():
            wanted = {k: v for k, v in (defaults(maker) | study.parameters).items() if k in declared(maker)}
            if cause := changed_parameter(header, wanted):
                raise InputError(
                    f"{path} is a result of {other}, and {cause}. Choose another output_dir, or delete it."
                )


def still_valid(study: Study, folder: Path) -> list[Path]:
    """The notebooks that this study finished on earlier runs, and whose stored results are not stale."""
    makers = {path.stem: path for path in notebooks(study.path.parent).values()}

    def wanted(header: Mapping[str, Any]) -> dict[str, Any]:
        maker = makers.get(header["notebook"])
        return (defaults(maker) if maker else {}) | study.parameters

    valid: dict[Path, bool] = {}
    for path, header in _results(folder):
        executed = folder / f"{header['notebook']}.ipynb"
        try:
            check(path, wanted)
            ending = json.loads(executed.read_bytes())["cells"][-1]["metadata"]["papermill"]["status"]
        except OSError, ValueError, KeyError:
            ending = None
        valid[executed] = (
            valid.get(executed, True) and ending == "completed" and header.get("study") == str(study.path)
        )
    return [executed for executed in valid if valid[executed]]
