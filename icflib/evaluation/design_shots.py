"""Synthetic series of shots that test the stated odds, and the choice of informative shots."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from icflib.analysis.design import informative_shots
from icflib.data.dataset import Dataset
from icflib.emulator.fitting import emulate
from icflib.evaluation.trials import only_scalars
from icflib.model.base import Model
from icflib.model.metrics import mse
from icflib.model.scatter import Scatter
from icflib.physics import gaps, implosion, pulse
from icflib.transfer.adaptation import adapt
from icflib.transfer.controls import residual_process

Row = dict[str, Any]
BINS = 5
IGNITION = 2e17  # neutrons: the middle of the pulse-driven implosion's cliff
CLIFF = (2e17, 5e18)  # the simulated yields of the shots that count as near it
SHOTS, TESTS = 10, 200  # to adapt to, and to test on as delivered
REQUESTS, REPEATS = 6, 25  # to test on as requested, and the shots of each
FIRST, MORE = 5, 4  # shots that a series starts with, and that it chooses


def near_the_cliff(count: int, seed: int) -> dict[str, np.ndarray]:
    """Random requests for the pulse-driven implosion that the simulator puts on its ignition cliff."""
    asked = pulse.requests(3 * count + 50, seed)
    simulated = pulse.simulate(asked)["neutron_yield"]
    rows = np.flatnonzero((simulated > CLIFF[0]) & (simulated < CLIFF[1]))[:count]
    return {name: values[rows] for name, values in asked.items()}


def reliability(stated: np.ndarray, happened: np.ndarray) -> Row:
    """For each of `BINS` even bins: the count, and the sums of the stated odds and of what happened."""
    bins = np.minimum(stated * BINS, BINS - 1).astype(int)
    sums = {"count": None, "stated": stated, "happened": happened.astype(float)}
    found = {key: np.bincount(bins, weights, BINS).round(4).tolist() for key, weights in sums.items()}
    return {**found, "brier": round(float(np.mean((stated - happened) ** 2)), 5)}


def pooled_reliability(series: Sequence[Row]) -> Row:
    """The stated and observed odds in each bin, over several results of `reliability`."""
    count, stated, happened = (
        np.array([each[key] for each in series]) for key in ("count", "stated", "happened")
    )
    total = np.maximum(count.sum(0), 1)
    observed = happened.sum(0) / total
    # The shots of one series share its model's error, so series are the independent units.
    error = np.sqrt(np.sum((happened - observed * count) ** 2, axis=0)) / total
    found = {"stated": stated.sum(0) / total, "observed": observed, "standard error": error}
    return {
        "count": count.sum(0).tolist(),
        **{key: values.round(3).tolist() for key, values in found.items()},
        "worst gap": round(float(abs(found["stated"] - observed).max()), 3),
        "brier": round(float(np.mean([each["brier"] for each in series])), 4),
    }


@cache
def _pulse_emulator() -> Model:
    return emulate(pulse.simulations(400, seed=10_000))


def odds_series(seed: int) -> Row:
    """Adapt to `SHOTS` shots, and state the odds that fresh ones ignite.

    Some are given by their delivered inputs, and some by what was requested and the facility's scatter.
    """
    base, seeds = _pulse_emulator(), np.random.SeedSequence(seed).generate_state(3).tolist()
    asked = near_the_cliff(SHOTS + TESTS + REQUESTS, seeds[0])
    requested = {name: values[-REQUESTS:] for name, values in asked.items()}
    asked = {n: np.concatenate([x[:-REQUESTS], requested[n].repeat(REPEATS, 0)]) for n, x in asked.items()}
    every = pulse.fire(Scatter(base.scaling, pulse.SCATTER, seeds[1]).sample(asked, seeds[1]), seeds[2])
    shots, tests, repeated = every[:SHOTS], every[SHOTS : SHOTS + TESTS], every[SHOTS + TESTS :]
    cases = {"delivered": (tests, None, tests), "requested": (requested, pulse.SCATTER, repeated)}
    row = {}
    with warnings.catch_warnings(action="ignore"):
        models = {
            "adapt": adapt(base, shots, seed=seed, validate=False),
            "residual GP": residual_process(base, shots),
        }
        for (name, model), (case, (inputs, scatter, fired)) in product(models.items(), cases.items()):
            prediction = model.predict(inputs, ["neutron_yield"])
            stated = prediction.probability("neutron_yield", above=IGNITION, scatter=scatter)
            row[f"{name}, as {case}"] = reliability(
                stated.repeat(len(fired) // len(stated)), fired.outputs["neutron_yield"] > IGNITION
            )
    return row


def odds_summary(rows: Sequence[Row]) -> Row:
    summary: Row = {key: pooled_reliability([row[key] for row in rows]) for key in rows[0] if key != "seed"}
    for case in ("delivered", "requested"):
        scores = [[row[f"{name}, as {case}"]["brier"] for row in rows] for name in ("adapt", "residual GP")]
        summary[f"series with the lower Brier score, as {case}"] = int(np.sum(np.less(*scores)))
    return {"series": len(rows), **summary}


@cache
def _implosion_emulator() -> Model:
    inputs = implosion.draw(implosion.BOUNDS, 500, np.random.default_rng(10_000))
    return emulate(Dataset(inputs, implosion.simulate(inputs, image=False), synthetic=True))


def informative_series(seed: int, gap: str = "campaign") -> Row:
    """Add `MORE` implosions to the same `FIRST`, at random or as one batch of `informative_shots`.

    Only scalars are measured. The score is the final model's mean MSE over 500 noise-free shots.
    """
    base, seeds = _implosion_emulator(), np.random.SeedSequence(seed).generate_state(MORE + 3).tolist()
    first = only_scalars(gaps.experiments(gap, FIRST, seeds[0])[0])
    points = implosion.draw(gaps.SHOT_BOUNDS, 500, np.random.default_rng(seeds[1]))
    test = Dataset(points, gaps.response(gap, points, image=False))

    def error(points: Mapping[str, np.ndarray]) -> float:
        shots = first
        for row, luck in zip(zip(*points.values()), seeds[3:]):  # the k-th shot's is the same for both rules
            held = {name: (value, value) for name, value in zip(points, row)}
            shots = shots.joined(only_scalars(gaps.experiments(gap, 1, luck, held)[0]))
        model = adapt(base, shots, seed=seed, validate=False)
        return float(np.mean(list(mse(model.predict(test), test).values())))

    with warnings.catch_warnings(action="ignore"):
        start = adapt(base, first, seed=seed, validate=False)
        chosen = informative_shots(start, MORE, gaps.SHOT_BOUNDS, seed=seed)
        random = implosion.draw(gaps.SHOT_BOUNDS, MORE, np.random.default_rng(seeds[2]))
        return {"random": error(random), "informative": error(chosen)}


def informative_summary(rows: Sequence[Row]) -> Row:
    """The geometric mean over series of the ratio of the errors, with its paired 95% interval."""
    from scipy.special import stdtrit

    ratios = np.log([row["informative"] / row["random"] for row in rows])
    n, mean = len(ratios), ratios.mean()
    half = stdtrit(n - 1, 0.975) * ratios.std(ddof=1) / n**0.5 if n > 1 else np.nan
    found = dict(zip(["ratio", "low", "high"], np.exp([mean, mean - half, mean + half]).tolist()))
    return {"series": n, **found, "wins": int(np.sum(ratios < 0))}
