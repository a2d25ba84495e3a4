"""Convert between declared units, with pint."""

import re
from functools import cache
from typing import Any

from icflib.data.stored import mapped
from icflib.errors import InputError

PERCENT = ("%", "percent")
_UNITLESS = re.compile(r"[-–1]|a\.? ?u\.|arb(itrary|\.)? ?(units?|u\.)?|none|unitless", re.IGNORECASE)
_FACTOR = re.compile(r"[x×*]? ?(?:10(?:\^|\*\*)[({]?([+-]?\d+)[)}]?|(\d+\.?\d*(?:[eE][+-]?\d+)?))[ *·×]*")
_SUPERSCRIPT = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_SYMBOLS = {"−": "-", "Ohm": "ohm", "℃": "°C", "º": "°", "\xa0": " "}


def with_carets(text: str) -> str:
    """Write `10⁻³` as `10^-3`."""
    return re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda power: "^" + power[0].translate(_SUPERSCRIPT), text)


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry(preprocessors=[lambda unit: re.sub(r"(?<=[a-zA-Z])(-?\d)\b", r"^\1", unit)])


def _factored(unit: str) -> tuple[float, str]:
    """Split `10^13 cm-3` into its number and the rest, as pint spells that. A pure number has no rest."""
    unit, factor = with_carets(unit).strip(), 1.0
    for symbol, plain in _SYMBOLS.items():
        unit = unit.replace(symbol, plain)
    if _UNITLESS.fullmatch(unit):
        return 1.0, ""
    if match := _FACTOR.match(unit):
        factor, unit = float(match[2] or f"1e{match[1]}"), unit[match.end() :]
    return factor, "1" * unit.startswith("/") + unit


def is_unit(text: str) -> bool:
    """Whether pint can read this as a unit."""
    try:
        _registry().Unit(_factored(text)[1])
    except Exception:  # pint's parser raises many kinds
        return False
    return True


def conversion(unit: str, target: str, where: str) -> tuple[float, float]:
    """The scale and offset from `unit` to `target`. Temperatures convert to and from energies.

    With no `unit`, values are taken to be in `target`. With no `target`, only a pure number converts.
    """
    if unit in ("", "-", target):
        return 1.0, 0.0
    (factor, rest), (per, wanted) = _factored(unit), _factored(target)
    if rest == wanted and factor and per:
        return factor / per, 0.0
    if not target:
        raise InputError(
            f"{where} is in {unit}, but the simulations give no unit to convert it to. Give theirs under "
            f"`units` or, if it is {unit} too, list the name under `same_units`."
        )
    try:
        zero, one, two = (_registry().Quantity(x, rest).to(wanted, "boltzmann").magnitude for x in range(3))
        if abs(two - 2 * one + zero) > 1e-9 * abs(one):
            raise ValueError("they are not proportional")
        return (one - zero) * factor / per, zero / per
    except Exception as error:  # pint's parser raises many kinds
        raise InputError(
            f"{where}: cannot convert {unit!r} to {target!r} ({error}). Correct it under `units`."
        ) from None


def convert(values: Any, bars: Any, unit: str, target: str, where: str) -> tuple[Any, Any]:
    """Values in `target`, and their error bars if they have any."""
    scale, offset = conversion(unit, target, where)
    if (scale, offset) == (1, 0):
        return values, bars
    return mapped(values, lambda x: x.astype(float) * scale + offset), None if bars is None else bars * scale


def axis_units(unit: str, count: int) -> list[str]:
    """The unit of each axis, from one for all or one for each, as in `ns, nm`."""
    units = [own.strip() for own in unit.split(",")]
    return units if len(units) == count else [unit] * count
