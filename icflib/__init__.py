"""Predictions from many biased simulations and a few experiments.

Names are imported on first use, so that `import icflib` and the command line start at once.
"""

from __future__ import annotations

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
    "pretrain": "icflib.surrogate.pretraining",
    "adapt": "icflib.transfer.adaptation",
    "Campaign": "icflib.sampling.campaign",
}
# The only classes that a model file can name.
_MODELS = {
    "Surrogate": "icflib.surrogate.surrogate",
    "AdaptedModel": "icflib.transfer.finetune.adapted",
    "CalibratedModel": "icflib.transfer.calibrate.calibrated",
    "Emulator": "icflib.emulator.emulator",
    "NetworkModel": "icflib.sampling.paper",
}

__all__ = [*_PUBLIC, "load"]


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
    from icflib.runtime import choose_device

    tree = files.load(path, "model")
    name = tree.pop("class")
    if name not in _MODELS:
        raise InputError(f"{path} holds a model of class {name!r}, which this icflib lacks. Upgrade it.")
    return getattr(import_module(_MODELS[name]), name).from_state(tree, choose_device(device))
