"""The error bar of a new measurement, as a function of its value."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icflib.data.scaling import Field

MOST = 20_000  # values that the fit looks at


@dataclass
class ErrorBars:
    """variance = a + b |y| + c y², in units of `size`: a fixed error, counting noise and a percentage."""

    coefficients: Tensor
    size: float

    @classmethod
    def fit(cls, field: Field, values: Tensor, squares: Tensor) -> ErrorBars:
        """From scaled values and their squared bars, NaN where there is none."""
        from scipy.optimize import nnls

        y, squares = (
            x[squares > 0][:: 1 + int((squares > 0).sum()) // MOST] for x in (field.unscale(values), squares)
        )
        if not len(y):
            return cls(values.new_zeros(3), 1.0)
        size = float(y.abs().mean()) or 1.0
        variances = (squares * (field.slope(y) / size) ** 2).numpy()
        powers, expected = (
            np.vander(y.abs().numpy() / size, 3, increasing=True),
            np.full(len(y), variances.mean()),
        )
        for _ in range(4):  # reweighted, so that each bar counts by its relative misfit
            tie = (
                1e-3 * np.eye(3) / variances.mean()
            )  # where the shots cannot tell the terms apart, they share
            design, target = (
                np.vstack([powers / expected[:, None], tie]),
                np.append(variances / expected, [0] * 3),
            )
            coefficients = nnls(design, target)[0]
            expected = powers @ coefficients + 1e-9 * variances.mean()
        return cls(torch.from_numpy(coefficients), size)

    def variance(self, field: Field, values: Tensor) -> Tensor:
        """In scaled units, at scaled values."""
        y, (a, b, c) = field.unscale(values), self.coefficients.tolist()
        return (a * self.size**2 + b * self.size * y.abs() + c * y**2) / field.slope(y) ** 2
