"""How the inputs that are delivered differ, from shot to shot, from those that were asked for."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import numbers
from icflib.data.encodings import OneHot, SignalBasis
from icflib.data.scaling import Scaling
from icflib.errors import InputError

DELIVERIES = 512
PARTS = ("gain", "delay", "ripple", "length")
MOST_BUMPS = 256  # that make up a ripple
BEYOND, UNSEEN = 0.25, 0.5  # shares: of a simulated range, and of the variance of a signal's scatter


class Scatter:
    """`DELIVERIES` quasi-random deliveries. `given` has an entry for each input that varies.

    A number takes a standard deviation: in its own unit, or of its value, such as "2%".
    A signal takes "2%" for its gain; or `PARTS` by name; or `(K, L)` past errors, delivered less requested.
    """

    def __init__(self, scaling: Scaling, given: Mapping[str, Any], seed: int = 0) -> None:
        from scipy.stats import qmc

        if not isinstance(given, Mapping):
            raise InputError("Give the scatter by input, such as {'adiabat': 0.05, 'pulse': '2%'}.")
        self.scaling, self.given = scaling, {name: _checked(scaling, name, x) for name, x in given.items()}
        names = [name for name in scaling.input_names if name in given]
        sizes = [2 + MOST_BUMPS if name in scaling.encodings else 1 for name in names]
        # Each input's first coordinate comes before all the others, where Sobol's points are most even.
        uniform = qmc.Sobol(max(1, sum(sizes)), rng=seed).random(DELIVERIES).clip(1e-9, 1 - 1e-9)
        rest = np.split(uniform[:, len(names) :], np.cumsum(np.array(sizes, int) - 1), axis=1)
        self.uniform = {name: np.column_stack([uniform[:, k], rest[k]]) for k, name in enumerate(names)}

    def delivered(self, name: str, asked: np.ndarray, count: int = DELIVERIES) -> np.ndarray:
        """The first `count` deliveries of one number or signal, in physical units."""
        from scipy.special import ndtri

        own, uniform = self.given[name], self.uniform[name][:count]
        normal = ndtri(uniform)
        if isinstance(own, np.ndarray):
            return asked + own[(uniform[:, 0] * len(own)).astype(int)]
        if name not in self.scaling.encodings:
            step = (own["gain"] * asked + own["offset"]) * normal[:, 0]
            return asked * np.exp(step / asked) if self.scaling.inputs[name].log else asked + step
        axis = signal_axis(self.scaling, name)
        order = np.argsort(axis)
        late = np.interp(axis - own["delay"] * normal[:, 1:2], axis[order], asked[order])
        bumps = _bumps(axis, own["length"])
        ripple = normal[:, 2 : 2 + len(bumps)] @ bumps
        return late * (1 + own["gain"] * normal[:, :1] + own["ripple"] * ripple)

    def sample(self, inputs: Any, seed: int = 0) -> dict[str, np.ndarray]:
        """The inputs by name, each row as one random shot would deliver it."""
        found, rng = dict(self.scaling.checked(inputs)), np.random.default_rng(seed)
        for name in self.given:
            found[name] = np.stack([rng.choice(self.delivered(name, row)) for row in found[name]])
        return found

    def around(self, u: Tensor, count: int = DELIVERIES, warn: bool = True) -> Tensor:
        """The scaled inputs `(N, count, columns)` that are delivered when `u` is asked for. On the CPU."""
        u = u.detach().cpu()
        asked, found = self.scaling.physical_inputs(u), u[:, None].repeat(1, count, 1)
        for name in self.given:
            wanted, columns = asked[name].numpy(), self.scaling.columns(name)
            got = torch.from_numpy(np.stack([self.delivered(name, row, count) for row in wanted]))
            if isinstance(basis := self.scaling.encodings.get(name), SignalBasis):
                x = basis.encode(got)
                unseen = (basis.decode(x) - got).square().sum() / (got - asked[name][:, None]).square().sum()
                if warn and unseen > UNSEEN and any(np.any(size) for size in _sizes(self.given[name])):
                    warnings.warn(
                        f"Most of the scatter of {name!r} is of a kind that no simulation had, so the model "
                        "cannot see it, and the odds are too certain. Simulate such errors.",
                        stacklevel=4,
                    )
            else:
                x = got[..., None]
            fields = list(self.scaling.inputs.values())[columns]
            found[..., columns] = torch.stack([f.scale(x[..., k]) for k, f in enumerate(fields)], -1)
            if warn and ((found[..., columns] - 0.5).abs() > 0.5 + BEYOND).any(-1).double().mean() > 0.1:
                warnings.warn(
                    f"With its scatter, {name!r} is often far outside the simulated range, so the model is "
                    "extrapolating. Check the scatter's unit.",
                    stacklevel=4,
                )
        return found


def signal_axis(scaling: Scaling, name: str) -> np.ndarray:
    """A signal input's coordinates, which are 0, 1, 2... if the simulations gave none."""
    basis = scaling.encodings[name]
    assert isinstance(basis, SignalBasis)
    return np.asarray(scaling.axes.get(name, [np.arange(len(basis.mean))])[0], float)


def _bumps(axis: np.ndarray, length: float) -> np.ndarray:
    """Curves whose random sum has unit variance, and the correlation exp(-distance^2 / 2 length^2)."""
    first, last = axis.min() - 2 * length, axis.max() + 2 * length
    centres = np.linspace(first, last, min(int(2 * (last - first) / length) + 1, MOST_BUMPS))
    bumps = np.exp(-(((axis - centres[:, None]) / length) ** 2))
    return bumps / np.linalg.norm(bumps, axis=0)


def _sizes(own: Any) -> list[Any]:
    return [own] if isinstance(own, np.ndarray) else [own[part] for part in PARTS[:3]]


def _deviation(name: str, given: Any, may_be_percent: bool = True) -> float:
    percent = may_be_percent and isinstance(given, str) and given.strip().endswith("%")
    value = numbers(name, given.strip()[:-1] if percent else given)
    if value.shape or not 0 <= value < np.inf:
        raise InputError(f"The scatter of {name!r} is a standard deviation, 0 or more; got {given!r}.")
    return float(value) / (100 if percent else 1)


def _checked(scaling: Scaling, name: str, given: Any) -> Any:
    """A number's "gain" and "offset", a signal's `PARTS`, or an array of a signal's past errors."""
    if name not in scaling.input_names:
        raise InputError(f"The scatter names {name!r}, but the model's inputs are {scaling.input_names}.")
    encoding, percent = scaling.encodings.get(name), isinstance(given, str) and "%" in given
    if isinstance(encoding, OneHot):
        raise InputError(f"{name!r} is a category, which has no scatter.")
    if all(field.constant for field in list(scaling.inputs.values())[scaling.columns(name)]):
        raise InputError(f"{name!r} never varied in the simulations, so its scatter's effect is unknown.")
    if encoding is None:
        return {"gain": 0.0, "offset": 0.0, "gain" if percent else "offset": _deviation(name, given)}
    given, span = {"gain": given} if percent else given, float(np.ptp(signal_axis(scaling, name)))
    if not isinstance(given, Mapping) or not given.keys() <= set(PARTS):
        past = np.zeros(0) if isinstance(given, Mapping) else numbers(name, given)
        if past.shape[1:] != encoding.mean.shape or len(past) < 2 or not np.isfinite(past).all():
            raise InputError(
                f"The scatter of the signal {name!r} is a gain such as '2%', a mapping with any of {PARTS}, "
                f"or two or more rows of {len(encoding.mean)} past errors (delivered less requested)."
            )
        return np.asarray(past, float)
    own = dict.fromkeys(PARTS, 0.0) | {"length": span / 10}
    own |= {part: _deviation(f"{name} {part}", x, part in ("gain", "ripple")) for part, x in given.items()}
    if max(own["gain"], own["ripple"]) > 0.3:
        raise InputError(f"The gain and ripple of {name!r} are shares, up to 0.3; for 2% write 0.02 or '2%'.")
    if own["length"] < 2 * span / MOST_BUMPS:
        raise InputError(f"The ripple of {name!r} needs a length of {2 * span / MOST_BUMPS:.3g} or more.")
    return own
