"""The probability that outputs pass thresholds, over the model's error, noise and scatter of the inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import numbers
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.scatter import DELIVERIES, Scatter

if TYPE_CHECKING:
    from icflib.model.base import Model
    from icflib.model.prediction import Prediction, Spread

DRAWS = 4096  # for several outputs at once; the odds then have a standard error of at most 0.008
BLOCK = 2**22  # values that are worked on at once
MOST_SCATTERED = 20_000  # points, each of which costs `DELIVERIES` predictions

Windows = dict[str, tuple[Tensor, Tensor]]  # by output: the least and the greatest value that passes, scaled


def probability(
    prediction: Prediction,
    output: str | None = None,
    *,
    above: Any = None,
    below: Any = None,
    scatter: Mapping[str, Any] | None = None,
    noise: bool = True,
    seed: int = 0,
) -> np.ndarray:
    """The odds, at each point, that `output` is `above` one value, `below` another, or both.

    For several scalars at once, leave `output` out and give mappings: `above={"yield": 1e17}, below={...}`.
    `scatter` says how the delivered inputs vary about those of the prediction; see `Scatter`.
    The odds are for a new measurement, or with `noise=False` for the true value.
    """
    model, points = prediction.model, len(prediction.u)
    windows = _for_points(prediction, conditions(model.scaling, output, above, below))
    varied, names = Scatter(model.scaling, scatter, seed) if scatter is not None else None, list(windows)
    if varied and points > MOST_SCATTERED:
        raise InputError(f"Odds under scatter take up to {MOST_SCATTERED:,} points at once; got {points:,}.")
    shape = model.scaling.fields[names[0]].shape
    size = int(np.prod(shape)) * (128 * DELIVERIES if varied else DRAWS if len(names) > 1 else 1)
    found = np.empty((points, *shape))
    for rows in torch.arange(points).split(max(BLOCK // size, 16)) if points else ():
        u = prediction.u[rows]
        if varied:
            centre, spread = under_scatter(prediction.model, varied.around(u), names)
        else:
            centre = {name: prediction.centre[name][rows, None].double() for name in names}
            spread = {name: _rows(prediction.spread[name], rows) for name in names}
        own = {name: (low[rows, None], high[rows, None]) for name, (low, high) in windows.items()}
        each = [within(centre[n], spread[n].std(noise), spread[n].dof, *own[n]).mean(1) for n in names]
        if len(names) == 1:
            found[rows.numpy()] = each[0]
            continue
        errors = model.error_draws(u, names, DRAWS, seed)
        units = {
            n: (errors[n].T / _rows(prediction.spread[n], rows).model).nan_to_num(0, 0, 0) for n in names
        }
        together = _together(centre, spread, units, own, noise, np.random.default_rng([seed, 1]))
        # The separate odds are exact, and bound the estimate.
        found[rows.numpy()] = together.clip(np.sum(each, 0) - len(names) + 1, np.min(each, 0))
    return found


def conditions(scaling: Scaling, output: str | None, above: Any, below: Any) -> Windows:
    """Check thresholds in physical units, and scale them."""
    sides = {"above": above, "below": below}
    if output is not None:
        if not isinstance(output, str) or any(isinstance(side, Mapping) for side in sides.values()):
            raise InputError("Name one output and give it numbers, or give `above` and `below` by output.")
        sides = {word: None if side is None else {output: side} for word, side in sides.items()}
    if not all(side is None or isinstance(side, Mapping) for side in sides.values()):
        raise InputError("Say which output a threshold is for, as in above={'yield': 1e17}.")
    lows, highs = (side or {} for side in sides.values())
    if not (names := list({**lows, **highs})):
        raise InputError("Give a threshold: `above`, `below` or both.")
    scaling.fields_of(names)  # refuses unknown names
    windows = {}
    for name in names:
        field = scaling.fields[name]
        if len(field.shape) > (len(names) == 1):
            raise InputError(
                f"{name!r} is not a scalar. Odds are for scalars, or for each point of one signal; "
                "for anything else, count among the draws of `sample`."
            )
        low, high = (
            np.array(numbers(name, x), float) for x in (lows.get(name, -np.inf), highs.get(name, np.inf))
        )
        if np.isnan(low).any() or np.isnan(high).any():
            raise InputError(f"A threshold of {name!r} is not a number.")
        if len({low.shape, high.shape} - {()}) > 1 or (low >= high).any():
            raise InputError(f"{name!r} cannot be above {low} and below {high}.")
        scaled = [
            field.scale(torch.from_numpy(x).clamp(min=0 if field.log else -np.inf)) for x in (low, high)
        ]
        windows[name] = scaled[0], scaled[1]
    return windows


def under_scatter(
    model: Model, delivered: Tensor, names: list[str]
) -> tuple[dict[str, Tensor], dict[str, Spread]]:
    """The model's centre and spread at scaled inputs `(N, deliveries, columns)`, with those leading axes."""

    def split(values: Tensor) -> Tensor:
        return values.double().expand(len(u), *values.shape[1:]).unflatten(0, delivered.shape[:2])

    u = delivered.flatten(0, 1).to(model.device)
    centre, spread = model.predicted(u, names)
    spread = {
        n: replace(spread[n], model=split(spread[n].model), noise=split(spread[n].noise)) for n in names
    }
    return {name: split(centre[name]) for name in names}, spread


def within(centre: Tensor, size: Tensor, dof: float, low: Tensor, high: Tensor) -> np.ndarray:
    """The probability that centre + size × Student's t lies between `low` and `high`."""
    from scipy.special import stdtr

    size = size.clamp_min(torch.finfo(torch.float64).tiny)
    first, last = (((end - centre) / size).numpy() for end in (low, high))
    # Measured from the nearer tail, long odds keep their digits.
    return np.where(first > 0, stdtr(dof, -first) - stdtr(dof, -last), stdtr(dof, last) - stdtr(dof, first))


def quantile(centre: Tensor, spread: Spread, noise: bool, share: float) -> float:
    """The scaled value that one design's scalar falls below with this probability, over its deliveries."""
    from scipy.optimize import brentq

    size = spread.std(noise)
    reach, least = 1e-6 + 1e4 * float(size.max()), torch.tensor(-np.inf)

    def excess(level: float) -> float:
        return float(within(centre, size, spread.dof, least, centre.new_tensor(level)).mean()) - share

    return float(brentq(excess, float(centre.min()) - reach, float(centre.max()) + reach, xtol=1e-9))


def _for_points(prediction: Prediction, windows: Windows) -> Windows:
    """The windows with one threshold for each predicted value."""
    for name, (low, high) in windows.items():
        if name not in prediction.centre:
            raise InputError(f"The prediction has no output {name!r}; it has {list(prediction.mean)}.")
        shape = prediction.centre[name].shape
        if wrong := [end.shape for end in (low, high) if end.shape not in ((), shape, shape[1:], (1,))]:
            raise InputError(
                f"A threshold of {name!r} has shape {[*wrong[0]]}; give a number, or {[*shape]}."
            )
        windows[name] = low.expand(shape), high.expand(shape)
    return windows


def _rows(spread: Spread, rows: Tensor) -> Spread:
    """The spread at these points, as if each had one delivery."""
    model, noise = ((x if len(x) == 1 else x[rows])[:, None].double() for x in (spread.model, spread.noise))
    return replace(spread, model=model, noise=noise)


def _together(
    centre: Mapping[str, Tensor],
    spread: Mapping[str, Spread],
    units: Mapping[str, Tensor],
    windows: Windows,
    noise: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """The share of draws that pass every window. `units` are `(N, DRAWS)` errors over the model's spread."""
    passed = []
    for name, (low, high) in windows.items():
        own, unit = spread[name], units[name].unflatten(1, (-1, centre[name].shape[1]))
        value = centre[name][:, None] + own.model[:, None] * unit
        if noise:
            value += own.noise[:, None] * torch.from_numpy(rng.standard_t(min(own.dof, 1e9), unit.shape[1:]))
        passed.append((value > low[:, None]) & (value < high[:, None]))
    return torch.stack(passed).all(0).double().mean((1, 2)).numpy()
