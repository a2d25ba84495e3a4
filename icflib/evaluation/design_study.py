"""The synthetic measurements of docs/design.md: `python -m icflib.evaluation.design_study NAME [SEED ...]`.

Each writes `outputs/design/NAME.json`, and goes on from its last finished seed if it was interrupted.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from icflib.analysis.design import best_shot
from icflib.data import files
from icflib.data.checkpoints import Checkpoint
from icflib.emulator.fitting import emulate
from icflib.evaluation import design_shots
from icflib.evaluation.design_peer import botorch_search
from icflib.evaluation.design_problems import DesignProblem
from icflib.plots.design import reliability_diagram
from icflib.runtime import progress

Row = dict[str, Any]
BUDGET = 60  # BoTorch's runs; ours has half as many
SIMULATIONS = 300


def _problem(seed: int) -> Row:
    """Design from `SIMULATIONS` runs at the defaults: with the emulator alone, and with checks."""
    problem = DesignProblem(seed)
    sims = problem.runs(problem.random(SIMULATIONS))
    model, start = emulate(sims, seed=seed), float(problem.feasible(sims.outputs).max())
    ways: dict[str, Row] = {"emulator alone": {}, "checked": {"simulator": problem.simulate}}
    row: Row = {"objective": problem.objective, "pulse": problem.pulsed}
    for way, options in ways.items():
        began = time.process_time()
        with warnings.catch_warnings(action="ignore"):  # the cautions are counted below
            design = best_shot(model, problem.objective, above=problem.above, below=problem.below, **options)
        seconds = time.process_time() - began
        truth = problem.simulate(design)
        row[way] = {
            "holds": bool(problem.margins(truth).min() >= 0),
            "gain": round(float(problem.share(truth[problem.objective][0], start)), 4),
            "promised": round(float(problem.share(design.expected[problem.objective], start)), 4),
            "runs": len(design.runs or ()),
            "caution": bool(design.cautions),
            "CPU seconds": round(seconds, 2),
        }
    return row


def _problems_summary(rows: list[Row]) -> Row:
    summary: Row = {}
    for way in (key for key, value in rows[0].items() if isinstance(value, dict)):
        own = {key: np.array([row[way][key] for row in rows]) for key in rows[0][way]}
        summary[way] = {
            "problems": len(own["holds"]),
            "limits hold": int(own["holds"].sum()),
            "limits hold, with 90% of the gain": int(np.sum(own["holds"] & (own["gain"] >= 0.9))),
            "gain: least, quartiles, greatest": np.quantile(own["gain"], np.arange(5) / 4).round(3).tolist(),
            "cautions": int(own["caution"].sum()),
            "CPU seconds: median, greatest": np.quantile(own["CPU seconds"], [0.5, 1]).round(2).tolist(),
            "mean runs": float(own["runs"].mean()),
        }
    return summary


def _peer(seed: int) -> Row:
    problem = DesignProblem(seed)
    values = problem.feasible(problem.runs(botorch_search(problem, BUDGET)).outputs)
    return _search(problem, values)


def _loop(seed: int) -> Row:
    """From BoTorch's first runs to half its budget."""
    problem = DesignProblem(seed)
    sims = problem.runs(problem.first())
    design = best_shot(
        emulate(sims, seed=seed, log=dict.fromkeys(sims.inputs, False) | problem.log),
        problem.objective, above=problem.above, below=problem.below,
        simulator=problem.simulate, sims=sims, budget=BUDGET // 2 - len(sims), seed=seed,
    )  # fmt: skip
    values = problem.feasible(sims.joined(design.runs or sims[:0]).outputs)
    padded = np.pad(values, (0, BUDGET // 2 - len(values)), constant_values=-np.inf)
    return {**_search(problem, padded), "runs": len(values)}


def _search(problem: DesignProblem, values: np.ndarray) -> Row:
    """The best feasible run so far, as a share of the way from a median run to the true optimum."""
    shares = problem.share(np.maximum.accumulate(values)).clip(min=0)
    return {"objective": problem.objective, "share": shares.round(4).tolist()}


def _search_summary(rows: list[Row]) -> Row:
    shares = np.array([row["share"] for row in rows])
    counts = range(10, shares.shape[1] + 1, 10)
    return {f"mean share after {count} runs": float(shares[:, count - 1].mean()) for count in counts}


MEASUREMENTS: dict[str, tuple[Callable[[int], Row], Callable[[list[Row]], Row], range]] = {
    "problems": (_problem, _problems_summary, range(20)),
    "botorch": (_peer, _search_summary, range(0, 16, 2)),
    "loop": (_loop, _search_summary, range(0, 16, 2)),
    "odds": (design_shots.odds_series, design_shots.odds_summary, range(20)),
    "informative": (design_shots.informative_series, design_shots.informative_summary, range(20)),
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
    if name == "odds":
        curves = {key: value for key, value in summary.items() if isinstance(value, dict)}
        reliability_diagram(curves).savefig(Path(folder) / "odds.png", dpi=110)
    return summary


if __name__ == "__main__":
    print(json.dumps(measure_design(sys.argv[1], map(int, sys.argv[2:])), indent=1))
