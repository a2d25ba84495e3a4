"""The held-out error, coverage and time of `emulate`, and of its rivals, on tables of simulations.

    python -m icflib.evaluation.emulator_accuracy TASKS RESULTS.json

TASKS has a folder for each table, with a `sims.npz` whose keys are `in/NAME` and `out/NAME`. The name
`implosion` stands for 20,000 built-in implosions, and `million` for a million runs of a noisy formula.
What RESULTS.json already holds is not measured again.
The rivals need only names that version 0.2.0 has, so this file can be run against that version too.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import icflib
from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.model.base import Model
from icflib.model.metrics import coverage
from icflib.physics import implosion

COMPONENTS = 8  # of a signal input, for the methods that take only numbers
MOST_TESTS = 2000
DESIGNS = 100_000  # at which the prediction of scalars is timed


def simulations(tasks: Path, name: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The inputs and outputs of one table."""
    if name == "implosion":
        sims = implosion.simulations(20_000)
        return sims.inputs, sims.outputs
    if name == "million":  # Friedman's function, of five of the ten inputs
        rng = np.random.default_rng(0)
        x = rng.random((10, 1_000_000))
        y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
        return {f"x{k}": own for k, own in enumerate(x)}, {"y": y + rng.normal(0, 0.1, len(y))}
    file = np.load(tasks / name / "sims.npz")
    inputs, outputs = (
        {key.removeprefix(side): file[key].astype(float) for key in file if key.startswith(side)}
        for side in ("in/", "out/")
    )
    return inputs, outputs


def split(tasks: Path, name: str, seed: int, raw: bool) -> tuple[Dataset, Dataset]:
    """Runs to learn from, and a random fifth to test on. Unless `raw`, signal inputs become components."""
    inputs, outputs = simulations(tasks, name)
    count = len(next(iter(outputs.values())))
    test, train = np.split(np.random.default_rng(seed).permutation(count), [min(count // 5, MOST_TESTS)])
    for key in [key for key, values in inputs.items() if values.ndim > 1 and not raw]:
        centred = (signals := inputs.pop(key)) - signals[train].mean(0)
        basis = np.linalg.svd(centred[train], full_matrices=False)[2][:COMPONENTS]
        inputs |= {f"{key} {k + 1}": centred @ axis for k, axis in enumerate(basis)}
    sims = Dataset(inputs, outputs)
    return sims[train], sims[test]


def campaign_fit(sims: Dataset) -> Model:
    """`Campaign.fit`, with the logarithms that the other methods choose for themselves."""
    scaling = Scaling.fit(sims)
    campaign = icflib.Campaign(
        None,
        {name: (values.min(), values.max()) for name, values in sims.inputs.items()},
        log=[name for name in sims.inputs if scaling.inputs[name].log],
        log_outputs=[name for name in sims.outputs if scaling.fields[name].log],
    )
    campaign.tell(sims)
    return campaign.fit()


METHODS: dict[str, Callable[[Dataset], Model]] = {
    "emulate": lambda sims: icflib.emulate(sims),
    "emulate-components": lambda sims: icflib.emulate(sims),
    "campaign": campaign_fit,
    "pretrain": lambda sims: icflib.pretrain(sims, alphas=[1]),
}


def scores(model: Model, test: Dataset) -> dict[str, object]:
    """An output's error is its MSE over its variance, after any logarithm. `error` is their mean."""
    prediction, errors = model.predict(test), {}
    for name, actual in test.outputs.items():
        guess = prediction.mean[name]
        if model.scaling.fields[name].log:
            guess, actual = np.log(guess), np.log(actual)
        errors[name] = float(np.mean((guess - actual) ** 2) / actual.var(0, dtype=float).mean())
    held = np.mean(list(coverage(prediction, test).values()))
    return {"error": float(np.mean(list(errors.values()))), "in 90%": float(held), "by output": errors}


@contextmanager
def timed(times: dict[str, float], name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    times |= {name: time.perf_counter() - wall, f"CPU {name}": time.process_time() - cpu}


def measure(method: str, train: Dataset, test: Dataset) -> dict[str, object]:
    times: dict[str, float] = {}
    with timed(times, "seconds"):
        model = METHODS[method](train)
    scalars = [name for name, values in test.outputs.items() if values.ndim == 1]
    if method == "emulate" and scalars:
        designs = {name: np.resize(x, (DESIGNS, *x.shape[1:])) for name, x in test.inputs.items()}
        with timed(times, "seconds to predict"):
            prediction = model.predict(designs, scalars)
            for name in scalars:
                prediction.interval(name)
    return scores(model, test) | times


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--method", choices=METHODS, default="emulate")
    parser.add_argument("--only", nargs="+", help="names of tables; by default all those in TASKS")
    parser.add_argument("--seed", type=int, default=0, help="of the split; development used 1000")
    given = parser.parse_args(arguments)
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    for name in given.only or sorted(path.parent.name for path in given.tasks.glob("*/sims.npz")):
        if (key := f"{name}, {given.method}, split {given.seed}") not in results:
            train, test = split(given.tasks, name, given.seed, raw=given.method == "emulate")
            results[key] = measure(given.method, train, test)
            given.results.write_text(json.dumps(results, indent=1) + "\n")
        print(key, {k: f"{v:.3g}" for k, v in results[key].items() if isinstance(v, float)}, flush=True)


if __name__ == "__main__":
    main()
