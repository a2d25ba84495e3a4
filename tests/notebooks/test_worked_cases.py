"""The notebooks' worked cases agree with the library, and disagree once a bug is planted in it."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest

from icflib.study.parameters import bundled

ATTEND = "icflib.surrogate.transformer.attend"
BUGS = {  # a notebook, a function, and what plants the bug in it
    "attention ignores the mask": (2, ATTEND, lambda f: lambda *a: f(*a[:-1], None)),
    "attention is not scaled": (2, ATTEND, lambda f: lambda *a: f(*a[:4], 8**0.5 * a[4], a[5])),
    "the rate is 1% high": (
        3,
        "icflib.transfer.finetune.finetuning.FineTuningRun",
        lambda f: lambda rate, *a: f(1.01 * rate, *a),
    ),
    "smoothing wraps round": (4, "scipy.ndimage.correlate1d", lambda f: lambda *a, mode: f(*a, mode="wrap")),
    "the graph rule does not smooth": (
        4,
        "icflib.transfer.finetune.selection.best_index",
        lambda f: lambda errors, rule: f(errors, "minimum"),
    ),
    "CKA lacks its square": (5, "icflib.analysis.cka.cka", lambda f: lambda *a: f(*a) ** 0.5),
    "a batch's picks ignore each other": (
        6,
        "icflib.model.variance_reduction.Gains.take",
        lambda f: lambda *a: None,
    ),
    "Algorithm 1 asks two of its three networks": (
        6,
        "icflib.sampling.paper.BlockSampler.choose",
        lambda f: lambda self, networks, epoch: f(self, networks[:2], epoch),
    ),
    "a ratio loses its pairing": (8, "icflib.evaluation.trials.ratio", lambda f: lambda a, b: f(a, b[::-1])),
    "a verdict ignores p": (
        8,
        "icflib.evaluation.claims.verdict",
        lambda f: lambda low, high, p, direction: f(low, high, 0, direction),
    ),
    "a shift's slope is halved": (
        9,
        "icflib.transfer.calibrate.evidence.Direct",
        lambda f: lambda jacobian, *a: f(jacobian / 2, *a),
    ),
    "a 90% interval is an 80% one": (
        9,
        "icflib.model.prediction.Prediction.interval",
        lambda f: lambda self, name: f(self, name, 0.8),
    ),
    "a total index leaves out interactions": (
        10,
        "icflib.analysis.sensitivity.sobol",
        lambda f: lambda model: replace(found := f(model), total=found.first),
    ),
    "the likelihood counts every value twice": (
        10,
        "icflib.analysis.likelihood.Likelihood.__call__",
        lambda f: lambda *a: 2 * f(*a),
    ),
}


def run_worked_case(number):
    (path,) = bundled().glob(f"notebooks/{number:02d}_*.ipynb")
    imports, *cells = [c for c in json.loads(path.read_bytes())["cells"] if c["cell_type"] == "code"]
    cells = [c for c in cells if {"parameters", "demo", "worked"} & set(c["metadata"].get("tags", ()))]
    exec(compile("\n".join("".join(cell["source"]) for cell in [imports, *cells]), path.name, "exec"), {})


run_without_a_bug = cache(run_worked_case)


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_a_worked_case(bug, monkeypatch):
    number, function, spoil = BUGS[bug]
    run_without_a_bug(number)
    monkeypatch.setattr(function, spoil(resolve_name(function)))
    with pytest.raises(AssertionError) as caught:
        run_worked_case(number)
    assert not [entry for entry in caught.traceback if bundled() / "icflib" in Path(entry.path).parents]


@pytest.mark.slow
def test_a_planted_bug_moves_a_headline_out_of_its_tolerance():
    command = [sys.executable, Path(__file__).with_name("planted.py"), "13: the points are chosen at random"]
    assert "headline['error']['yield'] is" in subprocess.check_output(command, text=True)
