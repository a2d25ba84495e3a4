import os
import signal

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
