"""What the heading of a column of error bars says about them, and one standard deviation from that."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from icflib.errors import InputError, some

_SPREAD = r"standard deviation|st(?:an)?d ?dev|std ?err(?:or)?|standard error|stdev|std|sd|sigmas?|σ"
_CONFIDENCE = r"c\.?[li](?![a-z])\.?|conf(?:idence|\.)?(?: level| interval| limit)?"
_LEVEL = r"[5-9]\d(?:\.\d+)?"
_TERMS = {  # tried in this order
    "sigmas": rf"(\d(?:\.\d+)?)[ -]?(?:{_SPREAD}|sig)|\bk ?= ?(\d(?:\.\d+)?)",
    "level": rf"({_LEVEL}) ?%? ?(?:{_CONFIDENCE})|(?:{_CONFIDENCE}) ?({_LEVEL}) ?%?|({_LEVEL}) ?%",
    "bar": rf"{_SPREAD}|uncertaint(?:y|ies)|uncert|unc|error ?bars?|errors?|errs?|\bsem?\b|±|\+/?-",
    "interval": _CONFIDENCE,
    "variance": r"variance|\bvar\b",
    "percent": r"%|percent|pct",
    "fraction": r"rel(?:ative)?|frac(?:tional)?",
    "sign": r"(?<![\w)])[+-](?!\w)|(?<=\w)[+-]$|plus|minus",
    "low": r"lower|low|lo|down|neg",
    "high": r"upper|high|hi|up|pos",
    "part": r"(stat)(?:istical)?|(sys)(?:tematic|t)?",
    "filler": r"\b(?:abs(?:olute)?|of|in|on|bound|limit)\b|[\s.,;:/()\[\]-]",
}


@dataclass(frozen=True)
class Heading:
    """What is left of a heading once the name of its quantity is taken out."""

    is_bar: bool = False
    sigmas: float = 1.0  # how many standard deviations the column holds
    share: float = 0.0  # 0.01 for a percentage of the value, 1 for a fraction, 0 for neither
    variance: bool = False
    side: str = ""  # "low" or "high", for one half of an uneven bar
    signed: bool = False  # whether that half is known to be a distance from the value, not a limit
    part: str = ""  # "stat" or "sys"
    unit: str = ""
    unknown: str = ""  # what was not understood


def sigmas_at(level: float) -> float:
    """Half the width, in standard deviations, of a normal interval that holds this share."""
    return NormalDist().inv_cdf(0.5 + level / 2)


@lru_cache(maxsize=2**14)
def heading(text: str) -> Heading:
    """Read a heading such as `std (ps)`, `error (2σ)`, `95% CL` or `err low`. Brackets may hold a unit."""
    unit = ""
    for bracket in re.finditer(r"[(\[]([^()\[\]]*)[)\]]", text):
        for entry in bracket[1].split(","):
            if _terms(entry)[1] or entry.strip() == "-":
                unit, text = entry.strip(), text.replace(entry, " ", 1) if entry in bracket[0] else text
    found, unknown = _terms(text)
    sigmas, level = (next(filter(None, found[x].groups())) if x in found else "" for x in ("sigmas", "level"))
    sign = found["sign"][0] if "sign" in found else ""
    if (
        level
        and not found.keys() & {"bar", "low", "high", "sign"}
        and not re.search("[a-z]", found["level"][0])
    ):
        unknown = f"{unknown} {level}%"  # `y 95%` may be a percentile
    if "interval" in found and not (level or sigmas):
        unknown = f"{unknown} at what level"
    return Heading(
        is_bar=bool(found.keys() & {"sigmas", "level", "bar", "interval", "variance", "part"}),
        sigmas=sigmas_at(float(level) / 100) if level else float(sigmas or 1),
        share=0.01 if "percent" in found else float("fraction" in found),
        variance="variance" in found,
        side="low" if "low" in found or sign in ("-", "minus") else "high" * bool("high" in found or sign),
        signed=bool(sign),
        part=found["part"][1] or found["part"][2] if "part" in found else "",
        unit=unit,
        unknown=unknown,
    )


def _terms(text: str) -> tuple[dict[str, re.Match[str]], str]:
    text = unicodedata.normalize("NFKC", text).replace("_", " ").replace("−", "-").lower().strip()
    found = {}
    for term, pattern in _TERMS.items():
        if match := re.search(pattern, text):
            found[term], text = match, re.sub(pattern, " ", text).strip()
    return found, text


def is_heading(text: str) -> bool:
    """Whether this is wholly the description of an error bar, as `std` and `2σ` are."""
    return bool(text) and heading(text).is_bar and not heading(text).unknown


def remainder(title: str, name: str) -> str | None:
    """`title` without `name`, if it starts or ends with that; brackets may follow."""
    spelt = r"[\s_-]*".join(map(re.escape, re.sub(r"[\s_]", "", name)))
    for pattern in (rf"{spelt}(?!\d)(.+)", rf"(.+?){spelt}\)?(\s*[(\[].*)?"):
        if match := re.fullmatch(pattern, title, re.IGNORECASE | re.DOTALL):
            return " ".join(filter(None, match.groups()))
    return None


@dataclass
class Bar:
    """One column of error bars, as a file gives it."""

    title: str
    heading: Heading
    values: np.ndarray  # in the unit and shape of the quantity


def combined(columns: Sequence[Bar], values: np.ndarray, chosen: bool, where: str) -> np.ndarray:
    """One standard deviation. Uneven halves are averaged; statistical and systematic parts add in squares.

    `chosen` says that the user named these columns, so that halves are distances unless they say otherwise.
    """
    titles, squares = some([repr(column.title) for column in columns]), []
    parts = {column.heading.part for column in columns}
    for part in sorted(parts):
        own = sorted((c for c in columns if c.heading.part == part), key=lambda c: c.heading.side)
        if [c.heading.side for c in own] not in ([""], ["high", "low"]) or "" in parts and len(parts) > 1:
            raise InputError(
                f"{where}: its error bar could be any of {titles}, or lacks its other half. "
                "Choose one under `errors`, or a low and a high one, or null."
            )
        if len(own) == 1:
            bar = own[0].values
        else:
            bar = _half_width(own[1], own[0], values, chosen, f"{where}: {titles}")
        squares.append(np.sign(bar) * (bar / own[0].heading.sigmas) ** 2)
    if len(squares) == 1:
        return bar / own[0].heading.sigmas
    return np.where(np.isnan(squares).all(0), np.nan, np.sqrt(np.nansum(np.abs(squares), 0)))


def _half_width(low: Bar, high: Bar, values: np.ndarray, chosen: bool, where: str) -> np.ndarray:
    """Half the width of an uneven bar, from its two limits or its two distances from the value."""
    known = ~np.isnan(low.values + high.values + values)
    between = ((low.values <= values) & (values <= high.values))[known]
    is_error = bool(re.search(r"err|unc|std|sd|sig|σ", low.title, re.IGNORECASE))
    if low.heading.signed or low.heading.share or is_error and (chosen or not between.all()):
        return (np.abs(low.values) + np.abs(high.values)) / 2
    if between.all() and not is_error or not known.any():
        return (high.values - low.values) / 2
    if chosen:
        return (np.abs(low.values) + np.abs(high.values)) / 2
    raise InputError(
        f"{where} could be the ends of an interval, or distances from the value. If they are distances, "
        "list both under `errors`; if they are ends, head them 'NAME low' and 'NAME high'."
    )
