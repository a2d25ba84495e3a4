"""Let one module offer the public names of many, each imported on first use.

Notebooks take their names from a few such modules, so that files can move without breaking them.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent
DEFINITION = re.compile(r"^(?:(?:def|class) ([A-Za-z]\w*)|([A-Z]\w*)(?::.*)? = )", re.MULTILINE)


def names_of(offered_by: str, *packages: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for the functions, classes, constants and modules of these packages."""

    def meanings(name: str) -> list[tuple[str, str | None]]:
        places = _places(packages).get(name, [])
        if (submodule := (f"{offered_by}.{name}", None)) in places:
            return [submodule]
        return [place for place in places if place[1]] or places  # `sweep` is the function, not its file

    def find(name: str) -> Any:
        if not (places := meanings(name)):
            raise AttributeError(
                f"{offered_by} has no {name!r}. If another version's `icflib init` copied this notebook, "
                "run `icflib init --upgrade` on its folder."
            )
        if len(places) > 1:
            raise ImportError(f"{name!r} could mean that of {' or '.join(module for module, _ in places)}.")
        module, attribute = places[0]
        return getattr(import_module(module), attribute) if attribute else import_module(module)

    return find, lambda: sorted(name for name in _places(packages) if len(meanings(name)) == 1)


@cache
def _places(packages: tuple[str, ...]) -> dict[str, list[tuple[str, str | None]]]:
    """For each name, its modules and its attribute there (None for the module itself). Nothing is run."""
    places: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
    for path in sorted(path for package in packages for path in (ROOT / package).rglob("*.py")):
        module = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
        if not path.stem.startswith("_"):
            places[path.stem].append((module, None))
        for name in {a or b for a, b in DEFINITION.findall(path.read_text(encoding="utf-8"))}:
            places[name].append((module, name))
    return dict(places)
