"""How a model's errors grow towards its best simulations, and so how large they may be beyond them.

An optimum lies among the best runs or past them, where a code may be entering a regime that few runs have
seen, such as ignition. Error bars that are right on average are far too small there. The warning sign is in
the held-out errors, so their logarithm is fitted as a line along the goal's output, and extended.
Past the best run nothing has been tested, so there the spread also grows in proportion to the step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.model.base import Model

BEST = 0.2  # the share of the runs over which errors may grow
LEAST_TAIL = 0.25  # of the output's standard deviation, for runs that crowd against a ceiling
FEWEST = 30  # held-out runs that can show a trend
NORMAL = 1.887  # the standard deviation of a normal error, over the geometric mean of its size


@dataclass
class Frontier:
    """Past `start`, errors grow from their `usual` sizes as exp(`rate` × the goal's output), all scaled."""

    sign: int
    start: float
    best: float
    tail: float  # the mean distance past `start` of the runs that are past it
    rate: float
    usual: Tensor  # (outputs,)
    most: Tensor  # (outputs,): their standard deviations over the simulations

    @classmethod
    def of(cls, model: Model, names: Sequence[str], sign: int) -> Frontier | None:
        """For `sign` × the first of `names`. None, unless the model underneath kept its held-out errors."""
        from scipy.stats import linregress

        while hasattr(model, "base"):
            model = model.base
        held_out = getattr(model, "record", {}).get("held_out", {})
        if "error" not in held_out:
            return None
        fields = [model.scaling.fields[name] for name in names]
        merit = sign * fields[0].scale(torch.as_tensor(held_out["mean"][names[0]]).double()).numpy()
        start = float(np.quantile(merit, 1 - BEST))
        past, rates, usual = (merit - start).clip(min=0), [0.0], np.zeros(len(names))
        for k, name in enumerate(names):
            sizes = abs(np.asarray(held_out["error"][name], float))
            if (seen := sizes > 0).sum() >= FEWEST and np.ptp(past[seen]) > 0:
                line = linregress(past[seen], np.log(sizes[seen]))
                rates.append(line.slope - line.stderr)  # a trend that is chance should not count
                usual[k] = NORMAL * np.exp(line.intercept)
        # A new regime changes every output, so the steepest of their trends stands for all.
        most = torch.tensor([field.variance**0.5 for field in fields], dtype=torch.float64)
        tail = max(float(past.mean()) / BEST, LEAST_TAIL * float(most[0]))
        return cls(sign, start, float(merit.max()), tail, float(max(rates)), torch.from_numpy(usual), most)

    def widened(self, spread: Tensor, centre: Tensor) -> Tensor:
        """The model's `spread` `(..., outputs)` as it may really be, where the goal's output is `centre`."""
        merit = self.sign * centre[..., None]
        growth = (self.rate * (merit - self.start)).clamp(0, 30).expm1()
        step = (merit - self.best).clamp(min=0) / self.tail
        return torch.maximum(spread * (1 + step), self.most * torch.tanh(growth * self.usual / self.most))
