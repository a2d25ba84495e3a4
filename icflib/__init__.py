"""Predictions from many biased simulations and a few experiments.

Names are imported on first use, so that `import icflib` and the command line start at once.
"""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from icflib.model.base import Model

_PUBLIC = {
    "InputError": "icflib.errors",
    "Dataset": "icflib.data.dataset",
    "read": "icflib.data.readers.read",
    "Model": "icflib.model.base",
    "Prediction": "icflib.model.prediction",
    "Scaling": "icflib.data.scaling",
    "emulate": "icflib.emulator.fitting",
    "pretrain": "icflib.surrogate.pretraining",
    "adapt": "icflib.transfer.adaptation",
    "Campaign": "icflib.sampling.campaign",
}

__all__ = [*_PUBLIC, "load"]

if "IPython" in sys.modules:
    import_module("icflib.study.copies").refuse_outdated_cell()


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'icflib' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return __all__


def load(path: str | Path, device: str = "auto") -> Model:
    """Open a file written by any model's `save`."""
    from icflib.data import files
    from icflib.errors import InputError
    from icflib.model.base import restore
    from icflib.runtime import choose_device

    tree, where = files.load(path, "model"), choose_device(device)
    try:
        return restore(tree, where)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
