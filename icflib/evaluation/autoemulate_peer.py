"""The default emulator against AutoEmulate, which is an optional extra.

`python -m icflib.evaluation.autoemulate_peer POOL.h5 RESULT.json` runs it alone. Times are CPU seconds.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from icflib.evaluation.sampling_comparison import signal_mse
from icflib.evaluation.sampling_problems import beryllium_pool, over_peak
from icflib.sampling.campaign import Campaign

EFFORTS = (0.03, 0.1, 0.3, 1.0, 3.0)
COMPONENTS = 16


def emulator_vs_peer(path: Path, runs: int = 350, **search: Any) -> dict[str, Any]:
    """Both learn the same random runs of the pool, from the same unit cube, and are scored on its test runs.

    Both have the same targets: the principal components of the spectra over their mean, which are divided
    by their peak afterwards. AutoEmulate makes its default search, unless `search` gives its options.
    Ours is fitted with ever more `effort` until it is as good, and all those fits are timed.
    """
    from autoemulate import AutoEmulate
    from autoemulate.transforms import PCATransform, StandardizeTransform

    pool, test = beryllium_pool(path)
    space, data = pool.space, pool.random(runs)
    x, new = (torch.tensor(space.to_unit(space.matrix(own)), dtype=torch.float32) for own in (data, test))
    spectra = torch.tensor(data.outputs["spectrum"], dtype=torch.float32)
    y, start = spectra / spectra.mean(1, keepdim=True), time.process_time()
    reduced = [[PCATransform(n_components=COMPONENTS), StandardizeTransform()]]
    options = {
        "y_transforms_list": reduced,
        "n_bootstraps": None,
        "random_seed": 0,
        "show_progress_bar": False,
    }
    best = AutoEmulate(x, y, **options, **search).best_result()
    peer_seconds = time.process_time() - start

    def peer_error() -> float:
        guess = torch.cat([best.model.predict_mean(part).detach() for part in new.split(50)])
        return float(np.mean((over_peak(guess.numpy()) - test.outputs["spectrum"]) ** 2))

    searched = peer_error()
    best.model.fit(x, y)  # its search holds a fifth of the runs back; the better of the two fits counts
    goal = min(searched, peer_error())

    campaign, seconds = Campaign(None, space.bounds, space.log, device="cpu"), 0.0
    campaign.tell(data)
    for effort in EFFORTS:
        start = time.process_time()
        emulator = campaign.fit(effort)
        seconds += time.process_time() - start
        if (error := signal_mse(emulator, test)) <= goal:
            break
    return {
        **{"peer's best": best.model_name, "peer MSE": goal, "peer seconds": peer_seconds},
        **{"effort": effort, "MSE": error, "seconds": seconds},
        "ratio": peer_seconds / seconds if error <= goal else np.nan,
        "MSE at the default effort": signal_mse(campaign.fit(), test),
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(emulator_vs_peer(Path(sys.argv[1])), indent=1) + "\n")
