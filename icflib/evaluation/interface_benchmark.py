"""Time each feature as a user meets it: in a new process, from Python, papermill and the command line."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from icflib.data.tables import write_table
from icflib.errors import InputError
from icflib.evaluation.network_benchmark import waves
from icflib.sampling.campaign import Campaign
from icflib.study.parameters import bundled, notebooks

COUNTS = {"sims": 5000, "shots": 10, "designs": 10_000, "runs": 50}  # the usual sizes
INPUTS, OUTPUTS = ["x0", "x1", "x2", "x3"], ["a", "b"]
GRID = {"losses": "L2", "rates": 1e-3, "epochs": [10, 50]}
STUDY: dict[str, object] = {
    "simulations": "sims.csv",
    "experiments": "shots.csv",
    "inputs": INPUTS,
    "outputs": OUTPUTS,
}
STUDY |= {"pretrain_epochs": 1, "sweep_grid": GRID, "analysis_spectra": 0}
# A child's peak memory starts from its parent's, so a small process stands between.
WATCH = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
SIMS = f"sims = icflib.read('sims.csv', {INPUTS}, {OUTPUTS})"
SHOTS = "surrogate, shots = icflib.load('surrogate.h5'), icflib.read('shots.h5')"


class Feature(NamedTuple):
    """A script, and the notebook or command that does the same. It needs the features before it."""

    python: list[str]
    notebook: int | None = None
    command: str = ""


FEATURES = {
    "read": Feature([SIMS, "icflib.read('shots.csv', like=sims).save('shots.h5')"], 1),
    "pretrain": Feature([SIMS, "icflib.pretrain(sims, epochs=1).save('surrogate.h5')"], 2),
    "sweep": Feature(
        [
            "from icflib.transfer import protocols\nfrom icflib.transfer.finetune import sweep",
            SHOTS,
            f"sweep.sweep(surrogate, shots, protocols.folds(range(len(shots))), {GRID}, score_tests=True)",
        ],
        3,
    ),
    "fine-tune": Feature([SHOTS, f"icflib.adapt(surrogate, shots, 'graph', grid={GRID})"], 4),
    "calibrate": Feature([SHOTS, "icflib.adapt(surrogate, shots).save('model.h5')"], 9),
    "analyse": Feature(
        [
            "from icflib.analysis import design, inference, sensitivity",
            "model, shots = icflib.load('model.h5'), icflib.read('shots.h5')",
            "sensitivity.sobol(model), inference.infer(model, shots[-1:], strict=False)",
            "design.best_shot(model, 'a'), design.informative_shots(model, done=shots)",
        ],
        10,
    ),
    "predict": Feature(
        [
            f"designs = icflib.read('designs.csv', {INPUTS}, {OUTPUTS})",
            "icflib.load('model.h5').predict(designs).std",
        ],
        command="predict model.h5 designs.csv",
    ),
    "ask": Feature(["icflib.Campaign('runs.h5').ask(25)"], command="ask runs.h5 -n 25 -o points.csv"),
}


def watched(arguments: Sequence[object], folder: Path, status: int = 0) -> tuple[float, float]:
    """Run Python with these arguments. Returns the seconds, and the peak GB of its largest process."""
    own = {name: value for name, value in os.environ.items() if name != "ICFLIB_STUDY"}
    command = [sys.executable, "-c", WATCH, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=own, capture_output=True, text=True, check=True)
    found, seconds, peak = map(float, done.stdout.split())
    if found != status:
        raise InputError(f"{command[3:]} ended with status {found:g}:\n{done.stderr[-2000:]}")
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def interfaces(folder: Path, scale: int, last: str = "ask") -> dict[str, dict[str, tuple[float, float]]]:
    """What `watched` returns, by feature up to `last` and by interface, with `scale` × `COUNTS` rows."""
    if last not in FEATURES:
        raise InputError(f"There is no feature {last!r}; choose from {list(FEATURES)}.")
    folder.mkdir()
    for name, count in COUNTS.items():
        data = waves(scale * count, len(INPUTS), dict.fromkeys(OUTPUTS, ()), 0.05 * (name == "shots"))
        write_table(folder / f"{name}.csv", data.inputs | data.outputs)
    Campaign(folder / "runs.h5", dict.fromkeys(INPUTS, (0, 1))).tell(data)
    (folder / "study.yaml").write_text(json.dumps(STUDY))
    found = {}
    for name in list(FEATURES)[: list(FEATURES).index(last) + 1]:
        script, number, command = FEATURES[name]
        ways: dict[str, list[object]] = {"Python": ["-c", "\n".join(["import icflib", *script])]}
        if number:
            ways["papermill"] = [
                "-m",
                "papermill",
                notebooks(bundled())[number],
                "out.ipynb",
                "-f",
                "study.yaml",
            ]
        ways["command"] = ["-m", "icflib", *(command or f"run study.yaml -p notebooks [{number}]").split()]
        found[name] = {way: watched(arguments, folder) for way, arguments in ways.items()}
    return found


def answers(folder: Path) -> dict[str, float]:
    """The seconds to print help, and to refuse a misspelt parameter."""
    wrong = ["run", bundled() / "params" / "quick.yaml", "-p", "sead", 1]
    return {
        "help": watched(["-m", "icflib", "--help"], folder)[0],
        "parameter error": watched(["-m", "icflib", *wrong], folder, status=1)[0],
    }


def overhead(study: Path, folder: Path) -> dict[str, float]:
    """Run a study into `folder`. Its computing is the time of the cells that neither import nor draw."""
    seconds, peak = watched(["-m", "icflib", "run", study, "-p", "output_dir", folder], folder.parent)
    computing = sum(
        cell["metadata"]["papermill"]["duration"]
        for path in folder.glob("*.ipynb")
        for cell in json.loads(path.read_bytes())["cells"]
        if "import icflib" not in (source := "".join(cell["source"])) and "from icflib" not in source
        if not any("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
    )
    return {"seconds": seconds, "computing": computing, "ratio": seconds / computing, "GB": peak}
