"""Find an output's error bars: in its cells, under the option `errors`, or in columns named after it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from icflib.data.placeholders import blank, markers_in
from icflib.data.readers import bars
from icflib.data.readers.lookup import Lookup
from icflib.data.readers.source import Column, key, split_unit
from icflib.data.readers.table import Table
from icflib.data.units import PERCENT, conversion
from icflib.errors import InputError

if TYPE_CHECKING:
    from icflib.data.readers.options import Place

_RULE = re.compile(r"\s*(\d*\.?\d*)\s*\*?\s*(%|sqrt)\s*")
_HINT = re.compile(r"(?i)err|unc|st.*d|s[de]|sig|σ|var|stat|sys|[±+%]|-$|c[li]|conf|lo|hi|up|minus|plus")
_LEVELS = re.compile(r"c\.?l\.?|conf\.?(idence)?(level)?|(?P<sigmas>n\.?(sigmas?|σ)|coveragefactor)")


def error_bars(files: Lookup, name: str, place: Place, column: Column) -> np.ndarray | None:
    """One standard deviation, in the unit and shape of `column`. A bar in a cell comes first."""
    given, own = files.options.errors.get(name, ""), column.bars
    if own is not None:
        label = files.labels.get(place.datasets[0], "")
        sigmas = bars.heading(bars.remainder(label, re.split(r"[(\[±]", label)[0]) or "").sigmas
        own = _at_one_sigma(files, name, own) if sigmas == 1 else own / sigmas
    if isinstance(given, float):
        found = np.full(column.values.shape, given)
    elif isinstance(given, str) and (match := _RULE.fullmatch(given)):
        size, factor = np.abs(column.values), float(match[1] or 1)
        found = factor * np.sqrt(size) if match[2] == "sqrt" else size * factor / 100
    elif titles := _titles(files, given, name, place):
        columns = [_bar(files, title, heading, place, column) for title, heading in titles.items()]
        found = bars.combined(columns, np.asarray(column.values), bool(given), f"{files.path}, {name!r}")
        widths = [f", as {own.sigmas:.3g} standard deviations" for own in titles.values() if own.sigmas != 1]
        uneven = ", by the mean of its two sides" * any(own.side for own in titles.values())
        origin = " and ".join(map(repr, titles)) + "".join(widths[:1]) + uneven
        files.notes.append(f"The error bar of {name!r} is taken from {origin}.")
        if all(heading.sigmas == 1 for heading in titles.values()):
            found = _at_one_sigma(files, name, found)
    else:
        return own
    return found if own is None else np.where(np.isnan(own), found, own)


def _titles(files: Lookup, given: str | list[str] | None, name: str, place: Place) -> dict[str, bars.Heading]:
    """The columns that the user chose, or those named after the output, or the `±` that follows it."""
    if given != "":
        return _chosen(given, name) if given else {}
    table, label = files.main, files.labels.get(place.datasets[0], "")
    found = _named_after(files, name, place)
    if found or not (files.shots and isinstance(table, Table) and label in table.indices):
        return found
    beside = (x for x in table.beside(label) if bars.is_heading(x) and not table.holds_words(x))
    return {title: bars.heading(title) for title in beside if title not in table.used}


def _at_one_sigma(files: Lookup, name: str, found: np.ndarray) -> np.ndarray:
    """Apply a table's column of confidence levels, or of numbers of standard deviations."""
    table = files.main
    for label in table.labels if isinstance(table, Table) else ():
        title = split_unit(label)[0]
        if label in table.wanted or not (match := _LEVELS.fullmatch(key(title).removeprefix(key(name)))):
            continue
        stated = table.column(label).values
        if not match["sigmas"]:
            stated = np.where(stated > 1, stated / 100, stated)
            if not np.isin(stated[~np.isnan(stated)].round(2), (0.68, 0.8, 0.9, 0.95, 0.96, 0.99, 1.0)).all():
                continue  # CL is also a coefficient of lift
            stated = np.array([bars.sigmas_at(x) if x < 1 else np.nan for x in stated])
        table.used.add(label)
        files.notes.append(f"The error bar of {name!r} is scaled to one standard deviation by {label!r}.")
        return (found.T / np.where(stated > 0, stated, 1)).T
    return found


def _chosen(given: str | list[str], name: str) -> dict[str, bars.Heading]:
    """The headings of the columns that the user named. Two are a low and a high half, unless they say."""
    titles = [given] if isinstance(given, str) else given
    found = {title: bars.heading(bars.remainder(title, name) or title) for title in titles}
    if len(found) == 1:
        return {title: replace(own, side="") for title, own in found.items()}
    if len(found) == 2 and not any(own.side or own.part for own in found.values()):
        return {title: replace(own, side=side) for (title, own), side in zip(found.items(), ("low", "high"))}
    return found


def _named_after(files: Lookup, name: str, place: Place) -> dict[str, bars.Heading]:
    """The titles that consist of the output's name and the description of an error bar."""
    dataset, found = place.datasets[0], {}
    plain = isinstance(place.dataset, str) and place.column is None
    label = files.labels.get(dataset, dataset)
    stems = [label, dataset, name] if plain and "/" not in dataset else [dataset, name] if plain else [name]
    stems = [stem for stem in stems if not dataset.endswith(f"/{stem}")]
    for title in files.titles("/" in dataset):
        rests = (
            bars.remainder(title, stem) for stem in stems if key(stem) in key(title) and _HINT.search(title)
        )
        if not (rest := next(filter(None, rests), None)) or _belongs_elsewhere(files, title, stems):
            continue
        own = bars.heading(rest)
        if own.unknown and (own.unknown.isdigit() or bars.is_heading(title)):
            continue  # one point of a signal, or a heading that only happens to end like the name
        if own.is_bar and own.unknown:
            files.notes.append(
                f"{title!r} is not taken for the error bar of {name!r}; name it under `errors` if it is."
            )
        elif not own.unknown and (own.is_bar or own.side):
            found[title] = own
    halves = [title for title, own in found.items() if own.side and not own.is_bar]
    if len(halves) == 1 or len(halves) < len(found):  # `yield low` alone says too little
        found = {title: own for title, own in found.items() if title not in halves}
    return found


def _belongs_elsewhere(files: Lookup, title: str, stems: list[str]) -> bool:
    """Whether a title follows another name that differs only in case, as `t std` does `t` and not `T`."""
    twins = [x for x in files.main.wanted if x not in stems and key(x) in map(key, stems)]
    words = re.split(r"[\s_()\[\]]+", title)
    return any(x in words for x in twins) and not any(x in words for x in stems)


def _bar(files: Lookup, title: str, heading: bars.Heading, place: Place, measured: Column) -> bars.Bar:
    """A column of error bars, in the unit and shape of what they belong to."""
    layout = {"column": None} if isinstance(place.dataset, list) else {}
    if (found := files.fetch(place.model_copy(update={"dataset": title, **layout}), "")) is None:
        raise files.absent(title)
    where, size = f"{files.path}, {title!r}", np.abs(measured.values)
    if found.values.shape != size.shape[: found.values.ndim]:
        raise InputError(f"{where} has shape {found.values.shape}, not {size.shape}.")
    label = files.labels.get(title, title)
    stated = bars.heading(f"({split_unit(label)[1]})") if label != title else heading  # the title may omit it
    unit = heading.unit or stated.unit if found.unit == split_unit(label)[1] else found.unit
    values = np.asarray(
        blank(found.values, markers_in(found.values, np.array([0, np.nanmax(size, initial=0)])))
    )
    values = np.sqrt(values) if heading.variance else values
    share = np.where(found.percent, 0.01, heading.share or stated.share or 0.01 * (unit in PERCENT))
    share = np.where(measured.unit in PERCENT and heading.share != 1, 0, share)
    scale = 1.0
    if unit and unit not in PERCENT:
        scale = conversion(f"({unit})^0.5" if heading.variance else unit, measured.unit, where)[0]
    values = np.where(
        share.T > 0, (share * values).T * size.T, scale * values.T
    ).T  # transposed to broadcast by row
    return bars.Bar(title, heading, values)
