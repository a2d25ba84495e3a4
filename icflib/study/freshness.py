"""Whether a stored result still follows from the data, the parameters and the code that are here now."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from icflib.data import files, provenance
from icflib.errors import InputError
from icflib.study.parameters import NO_EFFECT, USER_FILES, listed

Header = Mapping[str, Any]


def fingerprint(path: Path, known: list[Any] | None = None) -> list[Any]:
    """The size, time and hash of a file or folder. It is not read if its size and time are those `known`."""
    entries = [path, *sorted(p for p in path.rglob("[!.]*") if p.exists())]
    members = [entry for entry in entries if entry.is_file()]
    stamp = [sum(p.stat().st_size for p in members), max(p.stat().st_ctime_ns for p in entries)]
    if known and known[:2] == stamp:
        return known
    digests = []
    for member in members:
        with open(member, "rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    names = [member.relative_to(path).as_posix() for member in members]
    return [*stamp, digests[0] if path.is_file() else files.digest([names, digests])]


def identity(header: Header) -> str:
    """What later results record of this one. For a dataset, it leaves out the notes."""
    return header.get("content", header["digest"])


def lineage(path: Path, seen: set[Path] | None = None) -> Iterator[tuple[Path, Header]]:
    """Those results behind this one that are still beside it, earliest first, and then itself."""
    seen, header = {path} if seen is None else seen, files.header(path)
    for source in map(path.with_stem, header.get("sources", {})):
        if source not in seen and source.exists():
            seen.add(source)
            yield from lineage(source, seen)
    yield path, header


def changed_data(path: Path, header: Header) -> str:
    for name, recorded in header.get("sources", {}).items():
        if (source := path.with_stem(name)).exists() and identity(files.header(source)) != recorded:
            return f"{source.name} has changed since it was made"
    for name, known in header.get("user_files", {}).items():
        if Path(name).exists() and fingerprint(Path(name), known)[2] != known[2]:
            return f"{name} has changed since it was read"
    return ""


def changed_parameter(header: Header, wanted: Mapping[str, Any]) -> str:
    """A file that has only moved is no change."""
    for name, old in header.get("parameters", {}).items():
        if name in NO_EFFECT or (new := wanted.get(name, old)) == old:
            continue
        if name in USER_FILES and all(Path(p).exists() for p in listed(new)):
            before = [header["user_files"].get(p, [None])[-1] for p in listed(old)]
            if before == [fingerprint(Path(p))[2] for p in listed(new)]:
                continue
        return f"it was made with {name} = {old!r}, not {new!r}"
    return ""


def check(path: Path, wanted: Callable[[Header], Mapping[str, Any]]) -> None:
    """Raise if anything behind a result has changed. `wanted` gives the parameters that each should have."""
    for each, header in lineage(path):
        code = provenance.changed_code(header.get("code", {}))
        missing = [name for name in header.get("sources", {}) if not each.with_stem(name).exists()]
        if cause := (
            changed_parameter(header, wanted(header))
            or changed_data(each, header)
            or (missing and f"{missing[0]}.h5, from which it was made, is gone")
            or (code and f"{code} has changed since it was made")
        ):
            maker = header.get("notebook")
            raise InputError(f"{each} is stale: {cause}. Run {maker} again, and the notebooks after it.")


def check_data(path: Path) -> None:
    """Raise if a study's model is older than its shots or simulations. Newer code is no reason to."""
    if path.stem not in ("model", "finetuned", "surrogate") or path.suffix != ".h5":
        return  # a copy under another name is kept on purpose
    for each, header in lineage(path):
        if cause := changed_data(each, header):
            raise InputError(
                f"{path} is stale: for {each.name}, {cause}. Run its study again, or add --allow-stale."
            )
