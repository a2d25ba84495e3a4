"""Independent synthetic campaigns on the built-in implosion, and how to compare methods on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.physics import gaps, implosion
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.protocols import Split

TEST_SEEDS = 1_000_000  # added to a trial's seed for its test shots


@dataclass
class Trial:
    """A campaign of `shots` under a gap, and fresh test shots. Bounds narrow where either are drawn."""

    gap: str
    shots: int
    seed: int
    tests: int = 200
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    test_bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        own = gaps.experiments(self.gap, self.shots, self.seed, self.bounds)
        fresh = gaps.experiments(self.gap, self.tests, self.seed + TEST_SEEDS, self.test_bounds)
        self.train, self.measured, self.truth = own[0], own[0].joined(fresh[0]), own[1].joined(fresh[1])
        self.split = Split.of(range(self.shots), range(self.shots, self.shots + self.tests))


def only_scalars(data: Dataset) -> Dataset:
    """Synthetic data without its images."""
    outputs, errors = ({k: y for k, y in part.items() if y.ndim == 1} for part in (data.outputs, data.errors))
    return Dataset(data.inputs, outputs, errors, synthetic=True)


def is_builtin(surrogate: Surrogate) -> bool:
    """Whether trials can test this surrogate."""
    return [*surrogate.inputs, *surrogate.outputs] == list(implosion.UNITS)


def ratio(errors: Sequence[float] | np.ndarray, others: Sequence[float] | np.ndarray) -> dict[str, float]:
    """Compare paired errors: the ratio of their means, its 95% interval, that of their medians,
    and the two-sided p-value of a paired t-test on their logarithms.
    """
    from scipy import stats

    a, b = np.asarray(errors, float), np.asarray(others, float)
    if len(a) < 2:
        raise InputError("A comparison needs two campaigns or splits at least.")
    error = stats.sem(a / a.mean() - b / b.mean())  # of the ratio's logarithm, to first order
    low, high = a.mean() / b.mean() * np.exp(stats.t.ppf([0.025, 0.975], len(a) - 1) * error)
    p = stats.ttest_rel(np.log(a), np.log(b)).pvalue if np.ptp(np.log(a / b)) > 1e-9 else 1.0
    found = {
        "ratio": a.mean() / b.mean(),
        "low": low,
        "high": high,
        "medians": np.median(a) / np.median(b),
        "p": p,
    }
    return {name: float(value) for name, value in found.items()}
