"""The whole comparison of notebooks 06 and 07. On a machine with no Jupyter, this writes their summary:

python -m icflib.evaluation.sampling_study params/xrts.yaml outputs/xrts --workers 8
"""

import argparse
import json
import multiprocessing
import operator
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from icflib.data import files
from icflib.data.dataset import Dataset
from icflib.evaluation import sampling_problems
from icflib.evaluation.sampling_comparison import SamplingComparison, findings, summarise
from icflib.runtime import describe, in_order, progress
from icflib.sampling.paper import Schedule

SUMMARIES = {"xrts": "06_active_sampling_xrts.json", "xes": "07_active_sampling_xes.json"}


@dataclass
class SamplingResults:
    """The first seed of each method on its own points, and the summary of all of them."""

    paper: dict[str, Any]
    default: dict[str, Any]
    examples: Dataset
    summary: Any
    found: dict[str, Any]


@dataclass
class SamplingStudy:
    """The fields are a study's parameters, without their prefix `name`; docs/sampling.md lists them."""

    name: str
    budget: int
    epochs: int
    steps: int
    reference: int
    validation: int
    test: int
    more_random: Sequence[int]
    seeds: int
    paper_seeds: int
    final_epochs: int = 0

    @classmethod
    def of(cls, name: str, parameters: Mapping[str, Any]) -> SamplingStudy:
        keys = {f"{name}_{field.name}": field.name for field in fields(cls)}
        return cls(name, **{keys[key]: value for key, value in parameters.items() if key in keys})

    @property
    def schedule(self) -> Schedule:
        """With the paper's changes for emission: fewer points an epoch, and exploring the emptiest blocks."""
        per_epoch, explore = (3, "random") if self.name == "xrts" else (2, "emptiest")
        return Schedule(self.epochs, per_epoch, self.final_epochs, explore, self.steps)

    def run(
        self, folder: Path | None, seed: int = 0, device: str = "auto", executor: Executor | None = None
    ) -> SamplingResults:
        """Each finished part is kept in `folder`, so that a killed study resumes."""
        problem = sampling_problems.scattering() if self.name == "xrts" else sampling_problems.emission()
        test = problem.random(self.test, 0, sampling_problems.TEST, executor)
        validation = problem.random(self.validation, 0, sampling_problems.VALIDATION, executor)
        comparison = SamplingComparison(problem, test, validation, folder, device)
        network, budget = partial(comparison.network, schedule=self.schedule), self.budget
        jobs = [partial(network, "chosen", budget, seed + k) for k in range(self.paper_seeds)]
        controls = ("random", self.reference), ("random", budget), ("sobol", budget)
        jobs += [partial(network, points, runs, seed) for points, runs in controls]
        networks, sizes = len(jobs), [round(budget / 8), round(budget / 4), budget // 2]
        for points, own in {"chosen": sizes, "random": [*sizes, *self.more_random], "sobol": sizes}.items():
            jobs += [partial(comparison.curve, points, own, seed + k) for k in range(self.seeds)]
        results = []
        with progress(len(jobs), "Comparison") as meter:
            for _, result in in_order(operator.call, jobs, executor):
                results.append(result)
                meter.update()
        summary = summarise(results)
        found = {"steps": self.steps, "device": describe(device), **findings(summary, budget)}
        return SamplingResults(results[0], results[networks], comparison.examples, summary, found)


def full_size(outputs: Path, name: str) -> tuple[Any, dict[str, Any]]:
    """The summary and the findings that the study `name` left in the folder `outputs`."""
    import pandas as pd

    found = json.loads((outputs / name / SUMMARIES[name]).read_bytes())
    return pd.DataFrame(found["rows"]).set_index(["emulator", "points", "runs"]), found


def main() -> None:
    import yaml

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="a study file that sets every xrts_ or every xes_ parameter")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    parameters = yaml.safe_load(args.study.read_bytes())
    study = SamplingStudy.of("xrts" if "xrts_budget" in parameters else "xes", parameters)
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as executor:
        results = study.run(args.folder / "checkpoints", parameters.get("seed", 0), args.device, executor)
    with files.replacing(args.folder / SUMMARIES[study.name]) as scratch:
        scratch.write_text(json.dumps(results.found, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
