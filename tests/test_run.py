"""The scheduler behind `make test`, and its check of a notebook's numbers."""

import runpy
from pathlib import Path

HERE = Path(__file__).parent
runner = runpy.run_path(str(HERE / "run.py"))
Job, run_all = runner["Job"], runner["run_all"]


def test_jobs_share_the_cores_and_wait_for_what_they_need(tmp_path, capsys):
    def meeting(mine, other):
        """Passes only if the other job runs at the same time."""
        code = f"""
import os, time
os.chdir({str(tmp_path)!r}), os.mkdir({mine!r})
assert any(os.path.exists({other!r}) or time.sleep(0.05) for _ in range(600))
print("2 passed, 1 skipped in 0.1s")"""
        return Job(["-c", code])

    after = Job(["-c", f"import os; assert len(os.listdir({str(tmp_path)!r})) == 2"], {"a", "b"})
    assert run_all({"after": after, "a": meeting("a", "b"), "b": meeting("b", "a")}, cores=2)
    assert capsys.readouterr().out.endswith("4 passed, 0 failed, 2 skipped\n")


def test_a_failure_fails_the_run_and_stops_only_the_jobs_that_need_it(capsys):
    jobs = {"bad": Job(["-c", "1/0"]), "next": Job(["-c", ""], {"bad"}), "other": Job(["-c", ""], alone=True)}
    assert not run_all(jobs, cores=2)
    shown = capsys.readouterr().out
    assert "ZeroDivisionError" in shown and "other: ok" in shown and "Not run because of that: next" in shown


def test_a_notebook_brings_those_that_it_reads():
    jobs = runner["notebook_jobs"]([3], "script", with_sources=True)
    assert list(jobs) == ["01_data_prep", "02_pretraining", "03_finetuning_sweep"]
    assert jobs["03_finetuning_sweep"].needs == {"01_data_prep", "02_pretraining"}


def test_every_wrong_or_missing_headline_is_named():
    mismatches = runpy.run_path(str(HERE / "notebooks/regression.py"))["mismatches"]
    found = {"near": 1.05, "far": 1.2, "undefined": float("nan"), "word": "a"}
    expected = dict.fromkeys(["near", "far", "undefined", "absent"], [1, 0.1]) | {"word": "b"}
    assert [line.split("'")[1] for line in mismatches(found, expected)] == [
        "far",
        "undefined",
        "absent",
        "word",
    ]
