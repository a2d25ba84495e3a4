"""The notebooks' worked cases agree with the library, and disagree once a bug is planted in it."""

import json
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
    "CKA lacks its square": (5, "icflib.analysis.cka.cka", lambda f: lambda *a: f(*a) ** 0.5),
    "a shift's slope is halved": (
        9,
        "icflib.transfer.calibrate.evidence.Direct",
        lambda f: lambda jacobian, *a: f(jacobian / 2, *a),
    ),
}


def run_worked_case(number):
    (path,) = bundled().glob(f"notebooks/{number:02d}_*.ipynb")
    imports, *cells = [c for c in json.loads(path.read_bytes())["cells"] if c["cell_type"] == "code"]
    demos = [cell for cell in cells if "demo" in cell["metadata"].get("tags", ())]
    exec("\n".join("".join(cell["source"]) for cell in [imports, *demos]), {})


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_fails_a_worked_case(bug, monkeypatch):
    number, function, spoil = BUGS[bug]
    run_worked_case(number)
    monkeypatch.setattr(function, spoil(resolve_name(function)))
    with pytest.raises(AssertionError, match="not close|Not equal to tolerance"):
        run_worked_case(number)
