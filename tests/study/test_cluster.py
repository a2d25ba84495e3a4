import os
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from icflib.evaluation.plain_finetuning import in_float64
from icflib.study import cluster
from icflib.transfer import protocols
from icflib.transfer.finetune.sweep import sweep


@pytest.mark.slow
def test_two_workers_give_the_single_process_sweep_even_if_one_is_killed(surrogate, ragged_shots):
    arguments = (
        in_float64(surrogate),
        ragged_shots,
        protocols.leave_out(5),
        {"epochs": [2, 4], "losses": "L2"},
    )
    alone = sweep(*arguments)
    with cluster.executor(2) as executor:
        victim, submit, submitted = executor.submit(os.getpid).result(), executor.submit, []

        def submit_and_kill(*job):
            submitted.append(submit(*job))
            if len(submitted) == 8:
                os.kill(victim, signal.SIGKILL)
            return submitted[-1]

        executor.submit = submit_and_kill
        shared = sweep(*arguments, executor=executor)
    assert len(submitted) > 8
    for kind, errors in alone.validation.items():
        np.testing.assert_allclose(shared.validation[kind], errors, rtol=1e-9)


def test_a_wait_for_workers_is_reported(monkeypatch):
    closed, lines = threading.Event(), []
    idle = SimpleNamespace(futures={"a": 1}, nthreads=dict, scheduler=SimpleNamespace(address="the address"))
    monkeypatch.setattr(cluster, "LOOK_EVERY", 0)
    monkeypatch.setattr(cluster, "report", lambda line: (lines.append(line), closed.set()))
    cluster._watch(idle, closed)
    assert lines == ["  Waiting for a worker: the Dask scheduler at the address has none."]
