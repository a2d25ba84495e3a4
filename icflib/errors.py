"""The one exception for faults that a user can fix."""

from collections.abc import Sequence


class InputError(ValueError):
    """Bad data, a bad file or a bad parameter. The message names the place, the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Make Jupyter show the message alone."""
        return [f"InputError: {self}"]


def some(items: Sequence[object], limit: int = 20) -> str:
    """List the first few items for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(str(item)[:60] for item in items[:limit]) + more
