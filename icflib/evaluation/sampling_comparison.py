"""Sampling methods scored on the same test runs. Each result is checkpointed, so a study resumes."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from icflib.data import files
from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.evaluation.sampling_problems import Pool, SamplingProblem
from icflib.model.base import Model
from icflib.model.metrics import coverage, squared_errors
from icflib.sampling import paper
from icflib.sampling.campaign import Campaign

Row = dict[str, Any]  # emulator, points, seed, runs, mse, coverage, seconds and perhaps estimate


def signal_mse(model: Model, test: Dataset) -> float:
    """The mean squared error in the signal's own units, after any (natural) logarithm."""
    scaling, (name,) = model.scaling, model.outputs
    predicted = model.centre(model.scaled_inputs(test), [name])
    errors = squared_errors(scaling, predicted, scaling.scale_outputs(test))[name]
    return float(errors.mean()) * scaling.fields[name].variance * scaling.fields[name].span ** 2


@dataclass
class SamplingComparison:
    """No method sees `test`. Only the paper's network uses `validation`, which is outside its budget.

    The networks train on `device`. The default emulator's fits are too small for a GPU.
    """

    problem: SamplingProblem | Pool
    test: Dataset
    validation: Dataset | None = None
    folder: Path | None = None
    device: str = "auto"

    def _kept(self, name: str, settings: Any, work: Callable[[], Any]) -> Any:
        data = [None if part is None else files.digest(part.state()) for part in (self.test, self.validation)]
        checkpoint = Checkpoint(self.folder, name, [settings, data, self.problem.log_outputs])
        if (result := checkpoint.load()) is None:
            checkpoint.save(result := work())
        return result

    def _score(self, model: Model, seconds: float, **about: Any) -> Row:
        (covered,) = coverage(model.predict(self.test), self.test).values()
        return {**about, "mse": signal_mse(model, self.test), "coverage": covered, "seconds": seconds}

    def _design(self, points: str, runs: int, seed: int) -> Dataset:
        if points not in ("random", "sobol"):
            raise InputError(f"Points are 'chosen', 'random' or 'sobol'; got {points!r}.")
        return getattr(self.problem, points)(runs, seed)

    def _campaigns(self, points: str, sizes: Sequence[int], seed: int) -> Iterator[Campaign]:
        space, logged = self.problem.space, self.problem.log_outputs
        campaign = Campaign(None, space.bounds, space.log, seed, log_outputs=logged, device="cpu")
        design: Any = None if points == "chosen" else self._design(points, max(sizes), seed)
        for size in sorted(set(sizes)):
            if points == "chosen":
                campaign.run(self.problem.simulate, size)
            else:
                campaign.tell(design[len(campaign) : size])
            yield campaign

    def curve(self, points: str, sizes: Sequence[int], seed: int) -> dict[str, Any]:
        """The default emulator on `chosen`, `random` or `sobol` points, with one of `rows` for each size.

        `seconds` is CPU time for choosing and simulating so far, plus the one fit.
        """

        def work() -> dict[str, Any]:
            rows, choosing, start = [], 0.0, time.process_time()
            for campaign in self._campaigns(points, sizes, seed):
                choosing, start = choosing + time.process_time() - start, time.process_time()
                emulator = campaign.fit()
                about = {"emulator": "default", "points": points, "seed": seed, "runs": len(campaign)}
                row = self._score(emulator, choosing + time.process_time() - start, **about)
                rows.append({**row, "estimate": emulator.mse["spectrum"]})
                start = time.process_time()
            return {"rows": rows, "inputs": campaign.data.inputs, "examples": self._shown(emulator)}

        return self._kept(f"default-{points}-{max(sizes)}-{seed}", list(sizes), work)

    def network(self, points: str, runs: int, seed: int, schedule: paper.Schedule) -> dict[str, Any]:
        """The paper's network on points `chosen` by Algorithm 1, or on `random` or `sobol` ones."""
        problem, validation = self.problem, self.validation
        if validation is None or not isinstance(problem, SamplingProblem):
            raise InputError("The paper's method needs a simulator and validation runs.")

        @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # the errors are near TF32's rounding
        def work() -> dict[str, Any]:
            start = time.process_time()
            shared = validation, schedule, problem.log_outputs, seed, self.device
            if points == "chosen":
                outcome = paper.algorithm_1(problem.space, problem.simulate, runs, *shared)
            else:
                outcome = paper.train_network(problem.space, self._design(points, runs, seed), *shared)
            about = {"emulator": "paper", "points": points, "seed": seed, "runs": runs}
            row = self._score(outcome.model, time.process_time() - start, **about)
            examples = self._shown(outcome.model)
            return {
                "rows": [row],
                "inputs": outcome.data.inputs,
                "examples": examples,
                "losses": outcome.losses,
            }

        return self._kept(f"paper-{points}-{runs}-{seed}", asdict(schedule), work)

    @property
    def examples(self) -> Dataset:
        """Three unlike test runs: the first, fifth and ninth deciles of the spectrum's area."""
        order = np.argsort(self.test.outputs["spectrum"].sum(1))
        return self.test[order[np.array([1, 5, 9]) * len(order) // 10]]

    def _shown(self, model: Model) -> np.ndarray:
        return model.predict(self.examples).mean["spectrum"]


def summarise(results: Sequence[dict[str, Any]]) -> Any:
    """A DataFrame of medians over seeds, by emulator, points and runs, with the range of the MSE."""
    import pandas as pd

    rows = pd.DataFrame([{"estimate": np.nan, **row} for result in results for row in result["rows"]])
    return rows.groupby(["emulator", "points", "runs"]).agg(
        seeds=("seed", "size"),
        mse=("mse", "median"),
        best=("mse", "min"),
        worst=("mse", "max"),
        estimate=("estimate", "median"),
        coverage=("coverage", "median"),
        seconds=("seconds", "median"),
    )


def runs_to_match(runs: Sequence[int], mse: Sequence[float], target: float) -> str:
    """Where a learning curve first reaches `target`, by interpolation in the logarithms, in words."""
    reached = np.flatnonzero(np.asarray(mse) <= target)
    if not len(reached):
        return f"more than {runs[-1]:,}"
    if (index := reached[0]) == 0:
        return f"at most {runs[0]:,}"
    pair = [index, index - 1]
    size = np.exp(np.interp(np.log(target), np.log(mse)[pair], np.log(runs)[pair]))
    return f"about {round(size, -1):,.0f}"


def findings(summary: Any, budget: int) -> dict[str, Any]:
    """The headline of a study in which the paper's method had `budget` runs and the default had half."""
    theirs, ours = summary.loc["paper", "chosen", budget], summary.loc["default", "chosen", budget // 2]
    random = summary.loc["default", "random"]
    network = summary.mse["paper", "random"]
    curve = random.index.tolist(), random.mse.tolist()
    rows = summary.drop(columns="seconds").reset_index()
    return {
        "synthetic": True,
        "budget": budget,
        "paper_mse": theirs.mse,
        "reference": int(network.index[-1]),
        "paper_gain_over_reference": network.iloc[-1] / theirs.mse,
        "paper_gain_over_random": network[budget] / theirs.mse,
        "paper_gain_over_sobol": summary.mse["paper", "sobol", budget] / theirs.mse,
        "network_random_to_match_paper": runs_to_match(network.index.tolist(), network.tolist(), theirs.mse),
        "default_mse": ours.mse,
        "gain_over_paper": theirs.mse / ours.mse,
        "gain_over_random": random.mse[budget // 2] / ours.mse,
        "gain_over_sobol": summary.mse["default", "sobol", budget // 2] / ours.mse,
        "random_to_match_paper": runs_to_match(*curve, theirs.mse),
        "random_to_match_default": runs_to_match(*curve, ours.mse),
        "coverage": ours.coverage,
        "estimate_over_mse": ours.estimate / ours.mse,
        "rows": json.loads(rows.to_json(orient="records", double_precision=15)),
    }


def verdicts(found: Mapping[str, Any]) -> list[str]:
    """`findings` in words: a paragraph on the paper's method, and one on the default."""

    def times(key: str) -> str:
        gain = found[key]
        return f"{max(gain, 1 / gain):.3g} times {'lower' if gain >= 1 else 'higher'}"

    return [
        f"The paper's method reaches an MSE of {found['paper_mse']:.1e} with {found['budget']} runs. That is "
        f"{times('paper_gain_over_reference')} than its network's on {found['reference']:,} random points, "
        f"{times('paper_gain_over_random')} than on {found['budget']} random points, and "
        f"{times('paper_gain_over_sobol')} than on {found['budget']} Sobol points. The network needs "
        f"{found['network_random_to_match_paper']} random points to match it.",
        f"With half as many runs the default reaches {found['default_mse']:.1e}, which is "
        f"{times('gain_over_paper')} than the paper's method, {times('gain_over_random')} than the same "
        f"emulator on random points, and {times('gain_over_sobol')} than on Sobol points. Given random "
        f"points, it needs {found['random_to_match_paper']} to match the paper's method and "
        f"{found['random_to_match_default']} to match the points that it chose.",
    ]
