"""Time the main jobs on a GPU: `python -m icflib.evaluation.gpu_benchmark FILE.json`."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import icflib
from icflib.evaluation import network_benchmark as networks
from icflib.evaluation import sweep_benchmark as sweeps
from icflib.model.metrics import r_squared
from icflib.physics import gaps, implosion
from icflib.runtime import choose_device, describe
from icflib.transfer.benchmark import paper_study


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def measurements(
    device: str, sizes: Sequence[str] = ("quick", "small", "paper")
) -> Iterator[tuple[str, Any]]:
    """Each name and its figures, on synthetic implosions."""
    sims, (shots, _) = implosion.simulations(20_000), gaps.experiments("campaign", 10)
    yield "machine", {"device": describe(device), "torch": torch.__version__}
    yield "product GFLOP/s", sweeps.product_rates(choose_device(device))
    for size in sizes:
        network = networks.untrained(sims, size, device)
        yield f"{size}: pretraining step", networks.training_step_vs_plain(sims[:5000], size, 40, device)
        yield f"{size}: sweep step", sweeps.step_vs_plain(network, shots)
        yield f"{size}: prediction", networks.predict_vs_plain(network, sims, 100_000)
    surrogate, seconds = timed(lambda: icflib.pretrain(sims, device=device))
    test = sims[surrogate.record["test_rows"]]
    least = {
        f"least R², α = {a:g}": min(r_squared(surrogate.using(a).predict(test), test).values())
        for a in surrogate.networks
    }
    yield "pretrain", {"seconds": seconds, **least}
    for method in ("graph", "auto"):
        yield f"adapt, {method}", {"seconds": timed(partial(icflib.adapt, surrogate, shots[:9], method))[1]}
    yield "the paper's study", paper_study(device, sizes[-1])


if __name__ == "__main__":
    found = {}
    for name, figures in measurements("cuda"):
        found[name] = figures
        print(name, figures, flush=True)
    Path(sys.argv[1]).write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
