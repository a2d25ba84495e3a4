import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import icflib
from icflib.data import locks

KILLED_HOLDER = """
import os, pathlib, socket, sys
from icflib.data import locks
locks.LEASE, locks.HEARTBEAT = 0.6, 0.1
if sys.argv[2] == "elsewhere":
    socket.gethostname = lambda: "another-node"
with locks.locked(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def a_short_lease_and_no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if os.name == "posix":
        monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "LEASE", 0.6)
    monkeypatch.setattr(locks, "HEARTBEAT", 0.1)


@pytest.mark.parametrize("node", ["here", "elsewhere"])
def test_a_killed_holder_locks_nobody_out(tmp_path, node):
    subprocess.run([sys.executable, "-c", KILLED_HOLDER, tmp_path / "job", node], check=True)
    assert os.listdir(tmp_path) == ["job.lease"]
    start = time.monotonic()
    with locks.locked(tmp_path / "job", "busy") as confirm:
        confirm()
        assert node == "here" or time.monotonic() - start >= locks.LEASE
    assert os.listdir(tmp_path) == []


def test_a_live_holder_keeps_the_lock_beyond_its_lease(tmp_path):
    with locks.locked(tmp_path / "job") as confirm:
        time.sleep(locks.LEASE)
        with pytest.raises(icflib.InputError, match="busy"), locks.locked(tmp_path / "job", "busy"):
            pass
        confirm()


def test_writers_take_turns(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add(_):
        with locks.locked(count):
            value = int(count.read_text())
            time.sleep(0.002)
            count.write_text(str(value + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    assert count.read_text() == "20"


def test_a_holder_learns_that_it_lost_the_lock(tmp_path):
    with locks.locked(tmp_path / "job") as confirm:
        (tmp_path / "job.lease").unlink()
        with locks.locked(tmp_path / "job"), pytest.raises(icflib.InputError, match="Another process"):
            confirm()
