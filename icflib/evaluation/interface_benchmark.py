"""Time each feature as a user meets it: in a new process, from Python, papermill and the command line."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from icflib.data.tables import write_table
from icflib.errors import InputError
from icflib.evaluation.network_benchmark import waves
from icflib.sampling.campaign import Campaign
from icflib.study.parameters import bundled, notebooks

COUNTS = {"sims": 5000, "shots": 10, "designs": 10_000, "runs": 50}  # the usual sizes
FEWEST = {"sims": 100, "shots": 5, "runs": 20}
WAYS = ("Python", "papermill", "command")
INPUTS, OUTPUTS = ["x0", "x1", "x2", "x3"], ["a", "b"]
GRID = {"losses": "L2", "rates": 1e-3, "epochs": [10, 50]}
STUDY: dict[str, object] = {
    "simulations": "sims.csv",
    "experiments": "shots.csv",
    "inputs": INPUTS,
    "outputs": OUTPUTS,
}
STUDY |= {"design_output": "a", "design_below": {"b": 3.5}}
PAPER = {"surrogate_method": "pretrain", "pretrain_epochs": 5, "sweep_grid": GRID, "output_dir": "paper"}
STUDIES = {"default": STUDY | {"output_dir": "default"}, "paper": STUDY | PAPER}
# A child's peak memory starts from its parent's, so a small process stands between.
WATCH = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
SIMS = f"sims = icflib.read('sims.csv', {INPUTS}, {OUTPUTS})"
SHOTS = "shots = icflib.read('shots.h5')"
TRANSFORMER, MODEL = "surrogate = icflib.load('surrogate.h5')", "model = icflib.load('model.h5')"
DESIGNS = f"designs = icflib.read('designs.csv', {INPUTS}, {OUTPUTS})"


class Feature(NamedTuple):
    """A script, and the notebook or command that does the same. It needs the features before it."""

    python: list[str]
    notebook: int | None = None
    command: str = ""
    study: str = "default"


READ = [SIMS, "icflib.read('shots.csv', like=sims).save('shots.h5')"]
SWEEP = f"sweep(surrogate, shots, protocols.folds(range(len(shots))), {GRID}, score_tests=True)"
FEATURES = {
    "read": Feature(READ, 1),
    "emulate": Feature([SIMS, "icflib.emulate(sims).save('emulator.h5')"], 2),
    "calibrate": Feature([SHOTS, "icflib.adapt(icflib.load('emulator.h5'), shots).save('model.h5')"], 9),
    "predict": Feature(
        [DESIGNS, MODEL, "model.predict(designs).std"], command="predict model.h5 designs.csv"
    ),
    "odds": Feature([DESIGNS, MODEL, "model.predict(designs).probability('a', above=3)"]),
    "analyse": Feature(
        [
            MODEL,
            SHOTS,
            "from icflib.parts import infer, sobol",
            "sobol(model), infer(model, shots[-1:], strict=False)",
        ],
        10,
    ),
    "design": Feature(
        [
            MODEL,
            "from icflib.parts import best_shot, informative_shots",
            "best_shot(model, 'a', below={'b': 3.5}), informative_shots(model, 3)",
        ],
        14,
    ),
    "ask": Feature(["icflib.Campaign('runs.h5').ask(25)"], command="ask runs.h5 -n 25 -o points.csv"),
    "aim": Feature(
        [MODEL, "icflib.Campaign('runs.h5').ask(25, aim=model)"],
        command="ask runs.h5 -n 25 --aim model.h5 -o aimed.csv",
    ),
    "pretrain": Feature([SIMS, "icflib.pretrain(sims, epochs=5).save('surrogate.h5')"], 2, study="paper"),
    "sweep": Feature(
        [TRANSFORMER, SHOTS, "from icflib.parts import protocols, sweep", SWEEP], 3, study="paper"
    ),
    "fine-tune": Feature(
        [TRANSFORMER, SHOTS, f"icflib.adapt(surrogate, shots, 'graph', grid={GRID})"], 4, study="paper"
    ),
}


@contextmanager
def busy_process() -> Iterator[None]:
    """Keep one core busy. The process also ends if this one is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def watched(arguments: Sequence[object], folder: Path, status: int = 0) -> tuple[float, float]:
    """Run Python with these arguments. Returns the seconds, and the peak GB of its largest process."""
    own = {name: value for name, value in os.environ.items() if name != "ICFLIB_STUDY"}
    command = [sys.executable, "-c", WATCH, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=own, capture_output=True, text=True, check=True)
    found, seconds, peak = map(float, done.stdout.split())
    if found != status:
        raise InputError(f"{command[3:]} ended with status {found:g}:\n{done.stderr[-2000:]}")
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def interfaces(
    folder: Path, scale: float, last: str = "fine-tune", only: Sequence[str] = WAYS
) -> dict[str, dict[str, tuple[float, float]]]:
    """What `watched` returns, by feature up to `last` and by interface, with `scale` × `COUNTS` rows."""
    if last not in FEATURES:
        raise InputError(f"There is no feature {last!r}; choose from {list(FEATURES)}.")
    folder.mkdir()
    for name, count in COUNTS.items():
        rows = max(round(scale * count), FEWEST.get(name, 1))
        data = waves(rows, len(INPUTS), dict.fromkeys(OUTPUTS, ()), 0.05 * (name == "shots"))
        write_table(folder / f"{name}.csv", data.inputs | data.outputs)
    Campaign(folder / "runs.h5", dict.fromkeys(INPUTS, (0, 1))).tell(data)
    for name, study in STUDIES.items():
        (folder / f"{name}.yaml").write_text(json.dumps(study))
    found = {}
    for name in list(FEATURES)[: list(FEATURES).index(last) + 1]:
        script, number, command, own = FEATURES[name]
        ways: dict[str, list[object]] = {"Python": ["-c", "\n".join(["import icflib", *script])]}
        if name == "pretrain" and "command" in only:
            watched(["-m", "icflib", "run", "paper.yaml", "-p", "notebooks", "[1]"], folder)
        if number:
            ways["papermill"] = [
                "-m",
                "papermill",
                notebooks(bundled())[number],
                "out.ipynb",
                "-f",
                f"{own}.yaml",
            ]
            command = f"run {own}.yaml -p notebooks [{number}]"
        if command:
            ways["command"] = ["-m", "icflib", *command.split()]
        found[name] = {way: _afresh(arguments, folder) for way, arguments in ways.items() if way in only}
    return found


def _afresh(arguments: Sequence[object], folder: Path) -> tuple[float, float]:
    """A checkpoint of the interface before would spare this one its work."""
    for name in STUDIES:
        shutil.rmtree(folder / name / "checkpoints", ignore_errors=True)
    return watched(arguments, folder)


def answers(folder: Path) -> dict[str, float]:
    """The seconds to print help, and to refuse a misspelt parameter."""
    wrong = ["run", bundled() / "params" / "quick.yaml", "-p", "sead", 1]
    return {
        "help": watched(["-m", "icflib", "--help"], folder)[0],
        "parameter error": watched(["-m", "icflib", *wrong], folder, status=1)[0],
    }


def overhead(study: Path, folder: Path) -> dict[str, float]:
    """Run a study into `folder`. Its computing is the time of the cells that do not import, wait or draw."""
    seconds, peak = watched(["-m", "icflib", "run", study, "-p", "output_dir", folder], folder.parent)
    computing = sum(
        cell["metadata"]["papermill"]["duration"]
        for path in folder.glob("*.ipynb")
        for cell in json.loads(path.read_bytes())["cells"]
        if "import icflib" not in (source := "".join(cell["source"])) and "from icflib" not in source
        if not any(tag.startswith(("parameters", "after-")) for tag in cell["metadata"].get("tags", ()))
        if not any("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
    )
    return {"seconds": seconds, "computing": computing, "ratio": seconds / computing, "GB": peak}
