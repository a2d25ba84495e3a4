"""Ctrl-C, SIGTERM and crashes in the middle of `run`."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import psutil
import pytest

from icflib import Campaign, InputError

BOUNDS = {"a": (0, 1)}
EXECUTORS = {
    "none": nullcontext,
    "threads": lambda: ThreadPoolExecutor(1),
    "processes": lambda: ProcessPoolExecutor(1, get_context("fork")),
}
pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="signals"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def second_run_hangs(point):
    """Starts a shell, which starts the program. Like a careless wrapper, it ignores how they end."""
    if os.path.exists("first"):
        subprocess.run("sleep 60 & echo $! >> part; cp part copy; mv copy pids; wait", shell=True)
    open("first", "w").close()
    return {"y": point["a"]}


def signal_when(path, number):
    def send():
        deadline = time.monotonic() + 30
        while not os.path.exists(path) and time.monotonic() < deadline:
            time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, number)

    threading.Thread(target=send, daemon=True).start()


@pytest.mark.parametrize(
    "where, number",
    [
        ("none", signal.SIGINT),
        ("none", signal.SIGTERM),
        ("threads", signal.SIGTERM),
        ("processes", signal.SIGINT),
    ],
)
def test_a_signal_keeps_finished_runs_and_leaves_no_program(tmp_path, where, number):
    campaign, start, handler = Campaign("c.h5", BOUNDS), time.monotonic(), signal.getsignal(number)
    signal_when("pids", number)
    with (
        pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit),
        EXECUTORS[where]() as pool,
    ):
        campaign.run(second_run_hangs, 6, executor=pool)
    (pid,) = map(int, (tmp_path / "part").read_text().split())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert repr(Campaign("c.h5")) == "Campaign(1 done, 0 failed, 5 pending)" and time.monotonic() < start + 30
    assert not any(campaign.store.read().starts) and signal.getsignal(number) == handler
    assert not list(tmp_path.glob(".c.h5*"))


def test_ctrl_c_ends_a_run_in_its_own_process():
    def simulator(point):
        open("started", "w").close()
        time.sleep(60)

    campaign, start = Campaign(None, BOUNDS), time.monotonic()
    signal_when("started", signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        campaign.run(simulator, 2, executor=pool, time_limit=100)
    assert len(campaign.pending.ids) == 2 and time.monotonic() < start + 30


def test_a_thread_that_cannot_be_stopped_keeps_its_result():
    def simulator(point):
        open("started", "w").close()
        return release.wait(30)

    campaign, release = Campaign(None, BOUNDS), threading.Event()
    signal_when("started", signal.SIGINT)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            campaign.run(simulator, 3, executor=pool)
        release.set()
    assert repr(campaign) == "Campaign(1 done, 0 failed, 2 pending)"


def test_what_a_simulator_returns_on_catching_the_interrupt_is_no_result():
    def simulator(point):
        try:
            signal.raise_signal(signal.SIGINT)
        except BaseException:
            return 0.0

    campaign = Campaign(None, BOUNDS)
    with pytest.raises(KeyboardInterrupt):
        campaign.run(simulator, 3)
    assert len(campaign.pending.ids) == 3


def crashes_low(point):
    return os._exit(9) if point["a"] < 0.5 else point["a"]


@pytest.mark.slow
@pytest.mark.parametrize("held, launches", [("None", 3), ("threading.Lock()", 4)])
def test_a_point_that_kills_the_interpreter_is_not_retried_for_ever(held, launches):
    """A simulator that holds a lock cannot be given a process of its own."""
    script = (
        f"import os, sys, threading, icflib\nheld = {held}\n"
        "def simulator(p):\n    return os._exit(9) if (held, p['a'] < 0.5)[1] else p['a']\n"
        "campaign = icflib.Campaign('c.h5', {'a': (0, 1)})\n"
        "while True:\n    if not (child := os.fork()): campaign.run(simulator, 2); os._exit(0)\n"
        "    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)\n"
        "    if status != 9: break"
    )
    preload = "import icflib.sampling.proposal, scipy.stats\n"
    printed = subprocess.run(
        [sys.executable, "-c", preload + script], capture_output=True, text=True, timeout=120
    )
    assert printed.stdout.split() == ["9"] * (launches - 1) + ["0"], printed.stderr
    campaign = Campaign("c.h5")
    assert len(campaign.data) == 1 and "process ended" in campaign.failures[0][1]


def test_runs_that_broke_a_pool_get_processes_of_their_own():
    campaign = Campaign(None, BOUNDS)
    with EXECUTORS["processes"]() as pool, pytest.raises(InputError, match="lost"):
        campaign.run(crashes_low, 2, executor=pool)
    assert min(campaign.store.read().starts[row] for row in campaign.store.read().rows("pending")) == 2
    campaign.run(lambda point: os._exit(9) if point["a"] < 0.5 else point["a"], 2, keep_runs=True)
    assert repr(campaign) == "Campaign(1 done, 1 failed, 0 pending)"
