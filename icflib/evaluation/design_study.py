"""The synthetic measurements of docs/design.md: `python -m icflib.evaluation.design_study NAME [SEED ...]`.

Each writes `outputs/design/NAME.json`, and goes on from its last finished seed if it was interrupted.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from icflib.data import files
from icflib.data.checkpoints import Checkpoint
from icflib.evaluation.design_peer import botorch_search
from icflib.evaluation.design_problems import DesignProblem
from icflib.runtime import progress

Row = dict[str, Any]
BUDGET = 60  # BoTorch's runs; ours has half as many


def peer(seed: int) -> Row:
    problem = DesignProblem(seed)
    values = problem.feasible(problem.runs(botorch_search(problem, BUDGET)).outputs)
    return _search(problem, values)


def _search(problem: DesignProblem, values: np.ndarray) -> Row:
    """The best feasible run so far, as a share of the way from a median run to the true optimum."""
    shares = problem.share(np.maximum.accumulate(values)).clip(min=0)
    return {"objective": problem.objective, "share": shares.round(4).tolist()}


def search_summary(rows: list[Row]) -> Row:
    shares = np.array([row["share"] for row in rows])
    counts = range(10, shares.shape[1] + 1, 10)
    return {f"mean share after {count} runs": float(shares[:, count - 1].mean()) for count in counts}


MEASUREMENTS: dict[str, tuple[Callable[[int], Row], Callable[[list[Row]], Row], range]] = {
    "botorch": (peer, search_summary, range(0, 16, 2)),
}


def measure_design(name: str, seeds: Iterable[int] = (), folder: str | Path = "outputs/design") -> Row:
    """Run one of `MEASUREMENTS`, by default on the seeds that the docs report, and return its summary."""
    each, summarise, reported = MEASUREMENTS[name]
    seeds = list(seeds) or list(reported)
    saved = Checkpoint(Path(folder) / "checkpoints", name, seeds)
    rows = json.loads((saved.load() or {"rows": "[]"})["rows"])
    with progress(len(seeds), name, len(rows)) as meter:
        for seed in seeds[len(rows) :]:
            rows.append({"seed": seed, **each(seed)})
            saved.save({"rows": json.dumps(rows)})
            meter.update()
    summary = {"data": "synthetic", **summarise(rows)}
    lines = ",\n".join(map(json.dumps, rows))
    with files.replacing(Path(folder) / f"{name}.json") as scratch:
        scratch.write_text(f'{{"summary": {json.dumps(summary, indent=1)},\n"rows": [\n{lines}\n]}}\n')
    return summary


if __name__ == "__main__":
    print(json.dumps(measure_design(sys.argv[1], map(int, sys.argv[2:])), indent=1))
