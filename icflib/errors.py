"""The one exception for faults that a user can fix, and the checks of arguments that raise it."""

import math
from collections.abc import Sequence
from numbers import Integral, Real


class InputError(ValueError):
    """Bad data, a bad file or a bad parameter. The message names the place, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Make Jupyter show the message alone."""
        return [f"InputError: {self}"]


def some(items: Sequence[object], limit: int = 20) -> str:
    """List the first few items for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(str(item)[:60] for item in items[:limit]) + more


def check_whole(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}; got {value!r}.")


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number; got {value!r}.")
