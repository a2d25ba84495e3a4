"""Time the whole fine-tuning study of Olson et al. on this machine."""

import time
from collections.abc import Mapping
from typing import Any

import torch

from icflib.physics import gaps, implosion
from icflib.surrogate.pretraining import pretrain
from icflib.surrogate.transformer import Size
from icflib.transfer.comparison import compare
from icflib.transfer.finetune.finetuning import selected_models
from icflib.transfer.finetune.grid import Grid
from icflib.transfer.finetune.sweep import sweep
from icflib.transfer.protocols import leave_out

AnyGrid = str | Mapping[str, Any] | Grid


def paper_study(device: str = "auto", size: str | Size = "paper", grid: AnyGrid = "full") -> dict[str, Any]:
    """Time the paper's whole leave-one-out study on ten synthetic shots: scalars and images, swept,
    selected, refitted and scored. At the defaults it needs a GPU.
    """
    # The time does not depend on the weights, so one step of pretraining will do.
    surrogate = pretrain(
        implosion.simulations(40), size=size, epochs=1, batch_size=32, gammas=[1], device=device
    )
    shots, _ = gaps.experiments("campaign", 10)
    start, where = time.perf_counter(), surrogate.device
    found = sweep(surrogate, shots, leave_out(len(shots)), grid)
    compare(surrogate, shots, found.splits, {"graph": selected_models(surrogate, shots, found, "graph")})
    result = {"device": str(where), "settings": len(found.grid), "seconds": time.perf_counter() - start}
    if where.type == "cuda":
        result |= {
            "device": torch.cuda.get_device_name(where),
            "GB": torch.cuda.max_memory_allocated(where) / 1e9,
        }
    return result
