"""Work side by side, and what a log shows meanwhile."""

import os
import subprocess
import sys
import threading
import time

import pytest
import torch

import icflib
from icflib.runtime import one_thread, progress, reports, side_by_side, stop_if_cancelled
from icflib.surrogate.transformer import Size

pytestmark = pytest.mark.usefixtures("two_threads")


def test_pieces_get_one_thread_each_and_keep_their_order():
    both = threading.Barrier(2, timeout=20)

    def work(item):
        both.wait()
        return item, torch.get_num_threads()

    with one_thread():
        assert side_by_side(work, "abcd") == [(item, 1) for item in "abcd"]


def test_a_failure_ends_the_other_pieces():
    steps = []

    def work(fails):
        while not fails and len(steps) < 2000:
            stop_if_cancelled()
            steps.append(time.sleep(0.01))
        raise ValueError

    with pytest.raises(ValueError):
        side_by_side(work, [False, True])
    assert len(steps) < 2000


def test_a_log_has_lines_even_while_no_step_ends(monkeypatch):
    lines = threading.Semaphore(0)
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setenv("ICFLIB_BATCH", "1")
    monkeypatch.setattr(reports, "LONG", 0.01)
    monkeypatch.setattr(reports, "BETWEEN_LINES", 0.01)
    monkeypatch.setattr(reports, "report", lambda line: "Work: 50%" in line and lines.release())
    with progress(1000, "Work") as meter:
        meter.update(500)
        assert all(lines.acquire(timeout=20) for _ in range(3))


def test_torch_is_left_as_it_was_and_the_threads_change_no_result(toy):
    def settings():
        precisions = [
            backend.matmul.fp32_precision for backend in (torch.backends.mkldnn, torch.backends.cuda)
        ]
        return torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype(), precisions

    means = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        before = settings()
        surrogate = icflib.pretrain(toy(40, outputs=["level"]), size=Size(8, 1, 8, 1), epochs=3, device="cpu")
        grid = {"epochs": 2, "rates": 1e-3, "losses": "L2"}
        model = icflib.adapt(surrogate, toy(2, 1, 0.1, ["level"]), "graph", grid=grid)
        means.append(model.predict(toy(3)).mean["level"].tolist())
        assert settings() == before
    assert means[0] == means[1]


@pytest.mark.parametrize("watched", [False, True])
def test_a_progress_meter_starts_no_process_that_a_kernel_would_wait_for(watched):
    code = f"""import sys
from icflib.runtime import progress
sys.stderr.isatty = lambda: {watched}
progress(3, "Work").close()
assert "multiprocessing.resource_tracker" not in sys.modules or not (
    sys.modules["multiprocessing.resource_tracker"]._resource_tracker._pid
)"""
    quiet = ("TQDM_DISABLE", "ICFLIB_BATCH")
    env = {name: value for name, value in os.environ.items() if name not in quiet}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
