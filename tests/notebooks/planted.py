"""`planted.py BUG`: run a whole notebook with that bug in the library, and print what `expected/` refuses.

It fails if nothing is refused. With no argument it lists the bugs. The notebook works on a copy of any
`outputs/quick`, whose results 08 to 10 read, less the checkpoints that the bug would change.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import yaml
from regression import HERE, mismatches

ROOT = HERE.parents[1]
CHOOSE = "icflib.sampling.acquisition.choose"
OURS = ["default-chosen-*"]


def at_random(_):
    return lambda parts, candidates, *a: a[5].permutation(len(candidates))[: a[4]].tolist()


def narrowed(predicted):
    def spoilt(*args, **options):
        centre, spread = predicted(*args, **options)
        return centre, {k: replace(s, model=0.7 * s.model, noise=0.7 * s.noise) for k, s in spread.items()}

    return spoilt


BUGS = {  # a notebook, a function, what plants the bug in it, and the checkpoints to leave behind
    "06: the error estimate is 3 times too low": (
        6,
        "icflib.emulator.uncertainty.ErrorModel.mean_square",
        lambda f: lambda *a: f(*a) / 3,
        ["default-*"],
    ),
    "06: the acquisition ignores where the errors were": (
        6,
        "icflib.sampling.acquisition.ExpectedError.weight",
        lambda _: lambda self, u: u.new_ones(len(u)),
        OURS,
    ),
    "07: the points are chosen at random": (7, CHOOSE, at_random, OURS),
    "08: both rules take the worst setting": (
        8,
        "icflib.transfer.finetune.selection.best_index",
        lambda f: lambda errors, rule: f(1 / errors, rule),
        ["claims.h5"],
    ),
    "09: the intervals are 30% too narrow": (
        9,
        "icflib.transfer.calibrate.calibrated.CalibratedModel.predicted",
        narrowed,
        [],
    ),
    "10: the likelihood counts every value twice": (
        10,
        "icflib.analysis.likelihood.Likelihood.__call__",
        lambda f: lambda *a: 2 * f(*a),
        [],
    ),
    "13: the points are chosen at random": (13, CHOOSE, at_random, []),
    "13: the aim is ignored": (
        13,
        "icflib.sampling.proposal.Proposal.points",
        lambda f: lambda self, count, among, aim, rule: f(self, count, among, None, rule),
        [],
    ),
}


def refusals(bug, folder):
    number, function, spoil, stale = BUGS[bug]
    if (quick := ROOT / "outputs" / "quick").exists() and number != 13:
        shutil.copytree(quick, folder, ignore=shutil.ignore_patterns(*stale), dirs_exist_ok=True)
    (path,) = ROOT.glob(f"notebooks/{number:02d}_*.ipynb")
    names = {}
    with patch(function, spoil(resolve_name(function))), contextlib.redirect_stdout(io.StringIO()):
        for cell in json.loads(path.read_bytes())["cells"]:
            tags = cell["metadata"].get("tags", ())
            try:
                exec("".join(cell["source"]) if cell["cell_type"] == "code" else "", names)
            except AssertionError:
                yield f"an assertion in the cell that starts: {cell['source'][0].strip()}"
            names |= {"output_dir": folder} if "parameters" in tags else {}
    expected = yaml.safe_load((HERE / "expected" / f"{path.stem}.yaml").read_bytes())
    yield from mismatches(names["headline"], expected)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in BUGS:
        sys.exit("\n".join(["Name one of these bugs:", *BUGS]))
    with tempfile.TemporaryDirectory() as scratch:
        found = list(refusals(sys.argv[1], Path(scratch)))
    print(*found, sep="\n")
    sys.exit(0 if found else "The bug slipped through.")
