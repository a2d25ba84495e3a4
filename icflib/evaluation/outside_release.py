"""Score version 0.2.0's default on the outside tasks. It runs as a file, with that version on the path:

mkdir old && git archive dcf3c59 icflib | tar -x -C old
PYTHONPATH=old python icflib/evaluation/outside_release.py TASKS outputs/tasks/version-0.2.0.json
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import icflib

COMPONENTS = 8  # of a pulse, which that version cannot take whole


def _score(folder: Path) -> dict[str, Any]:
    task = import_module("outside_data").load_task(folder, COMPONENTS)  # today's, from beside this file
    surrogate, found = icflib.pretrain(task.sims, size="quick", alphas=[1]), {}
    for count in (9, 3):
        rows = []
        for train, test in (task.split(count, seed) for seed in range(10)):
            model = icflib.adapt(surrogate, task.shots[train], validate=False)
            rows.append(task.scores(model.predict(task.shots[test]), test))
        found[f"{count} shots"] = {key: [float(f"{row[key]:.4g}") for row in rows] for key in rows[0]}
    return found


if __name__ == "__main__":
    folders = sorted(path.parent for path in Path(sys.argv[1]).glob("*/sims.npz"))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        tasks = dict(zip([folder.name for folder in folders], pool.map(_score, folders)))
    Path(sys.argv[2]).write_text(json.dumps(tasks) + "\n")
