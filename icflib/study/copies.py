"""Users' copies of the notebooks and study files: making them, and noticing that they are out of date."""

import re
import shutil
import sys
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from icflib.errors import InputError

# Every notebook of versions 0.1 and 0.2 has this line. Their other imports name files that have since moved.
OUTDATED = re.compile(r"""(?:^|")from icflib\.study\.stage import Stage\b""", re.MULTILINE)
ADVICE = (
    "{what} was copied by an older `icflib init`, and cannot run with this version. Run "
    "`icflib init --upgrade {folder}`. That puts the new notebooks there and keeps each old one beside "
    "them as .ipynb.old, from which to carry over any edits of yours. In a notebook that you wrote, "
    "import as docs/notebooks.md shows."
)


def refuse_outdated(notebooks: Iterable[Path]) -> None:
    for path in notebooks:
        if OUTDATED.search(path.read_text(encoding="utf-8")):
            folder = path.parent.parent if path.parent.name == "notebooks" else path.parent
            raise InputError(ADVICE.format(what=path, folder=folder))


def refuse_outdated_cell() -> None:
    """The same in a running kernel, where this must come before the notebook's other imports fail."""
    shell = sys.modules["IPython"].get_ipython()
    if shell and OUTDATED.search(str((shell.user_ns.get("In") or [""])[-1])):
        raise InputError(ADVICE.format(what="This notebook", folder="YOUR_FOLDER"))


def copy_into(folder: Path, upgrade: bool) -> str:
    """Copy what `folder` lacks and, to `upgrade`, each notebook that differs from ours. Returns a report."""
    from icflib.study.parameters import bundled

    copied, kept, set_aside = 0, [], []
    for source in sorted([*bundled().glob("notebooks/*.ipynb"), *bundled().glob("params/*.yaml")]):
        usual, loose = folder / source.relative_to(bundled()), folder / source.name
        notebook = source.suffix == ".ipynb"
        for target in [place for place in (usual, loose) if notebook and place.exists()] or [usual]:
            if target.exists():
                if target.read_bytes() == source.read_bytes():
                    continue
                if not (upgrade and notebook):
                    kept.append(str(target))
                    continue
                names = (target.with_name(f"{target.name}.old{n or ''}") for n in count())
                set_aside.append(str(target.rename(next(name for name in names if not name.exists()))))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            copied += 1
    lines = [f"Copied {copied} files into {folder}."]
    if set_aside:
        lines.append(f"The notebooks that were there are now {', '.join(set_aside)}.")
    if kept:
        hint = " `--upgrade` replaces notebooks, and keeps the old ones." * (not upgrade)
        lines.append(f"Left {len(kept)} that differ from ours: {', '.join(kept)}.{hint}")
    return "\n".join(lines)
