import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from filelock import FileLock

from icflib import Campaign, InputError
from icflib.sampling.calls import attempt, find_function

HOLD = (
    "import sys, time, filelock\nwith filelock.FileLock(sys.argv[1]): open(sys.argv[2], 'w'); time.sleep(60)"
)


def test_a_function_with_no_module_runs_in_its_own_process():
    outputs, reason = attempt(lambda point: {"y": 2 * point["a"], "pid": os.getpid()}, {"a": 2.0}, 60)
    assert (outputs["y"], reason) == (4, "") and outputs["pid"] != os.getpid()


def test_a_crash_is_a_reason():
    assert attempt(lambda point: os._exit(7), {}, 60) == ({}, "the simulator's process ended with status 7")


def test_a_simulator_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="another process"):
        Campaign(None, {"a": (0, 1)}).run(lambda point: lock.locked(), 3, time_limit=60)


@pytest.mark.slow
def test_a_hung_run_is_killed_with_the_program_that_it_started(tmp_path):
    command = [sys.executable, "-c", HOLD, tmp_path / "lock", tmp_path / "started"]
    assert attempt(lambda point: subprocess.run(command), {}, 5) == ({}, "passed the time limit of 5 s")
    assert (tmp_path / "started").exists()
    with FileLock(tmp_path / "lock", timeout=5) as lock:
        assert lock.is_locked


@pytest.mark.slow
def test_a_run_ends_when_its_campaign_is_killed(tmp_path):
    script = (
        "import subprocess, sys\nfrom icflib.sampling.calls import attempt\ncommand = sys.argv[1:]\n"
        "attempt(lambda point: subprocess.run(command), {}, 60)"
    )
    command = [sys.executable, "-c", HOLD, tmp_path / "lock", tmp_path / "started"]
    settings = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script, *command], env=settings) as parent:
        while not (tmp_path / "started").exists() and parent.poll() is None:
            time.sleep(0.05)
        assert parent.poll() is None
        parent.kill()
    with FileLock(tmp_path / "lock", timeout=10) as lock:
        assert lock.is_locked


def test_runs_that_an_executor_loses_stay_pending():
    campaign = Campaign(None, {"a": (0, 1)})
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(InputError, match="lost 3 runs"):
        campaign.run(lambda point: 1.0, 3, executor=pool)
    assert repr(campaign) == "Campaign(0 done, 0 failed, 3 pending)"


def test_functions_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "mine.py").write_text("SCALE = 3\ndef triple(point):\n    return SCALE * point['a']\n")
    assert attempt(find_function(f"{tmp_path}/mine.py:triple"), {"a": 2}, 60)[0] == {"output": 6}
    assert find_function("math:sqrt")(4) == 2
    for name in ("sqrt", "math:pi", "no_such_module:f", f"{tmp_path}/absent.py:f"):
        with pytest.raises(InputError):
            find_function(name)
