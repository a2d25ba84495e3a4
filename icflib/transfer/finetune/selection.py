"""Choose a setting from validation errors (Olson et al., eqs 8 to 10)."""

import numpy as np
from scipy import ndimage

from icflib.errors import InputError
from icflib.transfer.finetune.grid import Grid, Setting

RULES = ("minimum", "graph")


def smooth(errors: np.ndarray) -> np.ndarray:
    """Eq. 9: half a node's own error, and half the mean error of the nodes one step away on one axis.

    A diverged node stays infinite, and is left out of its neighbours' means.
    """
    sound = np.isfinite(errors)
    totals = np.stack([np.where(sound, errors, 0), sound])
    total, count = sum(
        ndimage.correlate1d(totals, [1, 0, 1], axis + 1, mode="constant") for axis in range(errors.ndim)
    )  # type: ignore[misc]
    neighbours = np.divide(total, count, out=totals[0], where=count > 0)
    return np.where(sound, (errors + neighbours) / 2, np.inf)


def best_index(errors: np.ndarray, rule: str) -> int | None:
    """The flat index of the least error (`minimum`) or smoothed error (`graph`); None if all are NaN."""
    if rule not in RULES:
        raise InputError(f"Unknown method {rule!r}; use one of {RULES}.")
    if np.isnan(errors).all():
        return None
    if not np.isfinite(errors).any():
        raise InputError("Every fine-tuning run diverged. Check the shots' units, or use lower rates.")
    return int(np.nanargmin(smooth(errors) if rule == "graph" else errors))


def select(grid: Grid, errors: np.ndarray, rule: str, otherwise: Setting) -> Setting:
    """The setting that `rule` picks, or `otherwise` where there was nothing to validate on."""
    index = best_index(errors, rule)
    return otherwise if index is None else grid[index]
