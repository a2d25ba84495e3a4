"""The choices that `pretrain` makes when the caller leaves them open."""

from dataclasses import dataclass

import numpy as np
import torch

from icflib.errors import InputError
from icflib.surrogate.optimiser import OPTIMISERS
from icflib.surrogate.transformer import SIZES, Size

MIN_SIMULATIONS = 20
RATES = {"adam": 1e-3, "soap": 8e-3, "muon": 4e-3}  # the first is the paper's
SOAP_SHARE = 0.4  # of Adam's steps


@dataclass(frozen=True)
class Recipe:
    """The same for the network of each α, so that they can be compared."""

    size: Size
    steps: int
    batch_size: int
    held_out: int
    rate: float
    optimiser: str

    @classmethod
    def choose(
        cls,
        count: int,
        device: torch.device,
        size: str | Size = "auto",
        epochs: float | None = None,
        batch_size: int | None = None,
        held_out: int | None = None,
        rate: float | None = None,
        optimiser: str = "auto",
    ) -> Recipe:
        """Choose for `count` simulations. Only many of them, on a GPU, get more than the quick network."""
        if count < MIN_SIMULATIONS:
            raise InputError(f"Pretraining needs at least {MIN_SIMULATIONS} simulations; there are {count}.")
        if size == "auto":
            size = "small" if device.type == "cuda" and count >= 50_000 else "quick"
        if not isinstance(size, Size) and size not in SIZES:
            raise InputError(f"Unknown size {size!r}; use auto or one of {list(SIZES)}.")
        size = size if isinstance(size, Size) else SIZES[size]
        held_out = min(2000, max(4, count // 10)) if held_out is None else held_out
        if not 4 <= held_out <= count // 2:
            raise InputError(f"Hold out between 4 and half of the {count} simulations, not {held_out}.")
        count -= held_out
        if optimiser == "auto":
            optimiser = "adam" if size.large else "soap"
        if optimiser not in OPTIMISERS:
            raise InputError(f"Unknown optimiser {optimiser!r}; use auto or one of {list(OPTIMISERS)}.")
        batch_size = (256 if size.large and count >= 10_000 else 64) if batch_size is None else batch_size
        if batch_size < 1 or (epochs is not None and not 0 < epochs < np.inf):
            raise InputError(f"Epochs and batch size must be positive; got {epochs} and {batch_size}.")
        per_epoch = max(1, count // batch_size)
        usual = np.clip(100 * per_epoch, 2000, 40_000 if size.large else 6000)
        usual *= SOAP_SHARE if optimiser == "soap" else 1
        steps = int(usual if epochs is None else np.ceil(epochs * per_epoch))
        rate = RATES[optimiser] if rate is None else rate
        return cls(size, steps, batch_size, held_out, rate, optimiser)
