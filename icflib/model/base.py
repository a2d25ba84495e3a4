"""The one interface of surrogates, adapted models and emulators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self, get_args, get_origin, get_type_hints

import torch
from torch import Tensor

from icflib.data import files
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.matmul_precision import fast_products
from icflib.model.prediction import Prediction, Spread
from icflib.model.random_functions import smooth_errors
from icflib.runtime import MAX_WORKERS, cores, in_order

ERROR_LENGTH = 0.15  # over which a model's errors are taken to be correlated, in diagonals of the unit cube
OWN = "own:"  # in a file, this marks a class that the user wrote
BUILT_IN = {
    "Surrogate": "icflib.surrogate.surrogate",
    "Emulator": "icflib.emulator.emulator",
    "AdaptedModel": "icflib.transfer.finetune.adapted",
    "Calibration": "icflib.transfer.calibrate.calibrated",
    "CalibratedModel": "icflib.transfer.calibrate.version1",
    "NetworkModel": "icflib.sampling.paper",
    "CorrectedModel": "icflib.analysis.design.corrected",
}
_CLASSES: dict[str, type[Model]] = {}


class Model(ABC):
    """A map from named inputs to named outputs. A subclass works in scaled units only."""

    scaling: Scaling
    device: torch.device
    spread: dict[str, Spread]  # by field, on the CPU; override `spread_at` if it varies from point to point
    batch_size = 256

    def __init_subclass__(cls) -> None:
        _CLASSES[cls._stored_name()] = cls

    @abstractmethod
    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """At least these fields, as `(N, *shape)`, from scaled inputs `u` (float64, on the device)."""

    def state(self) -> dict[str, Any]:
        """Everything that `from_state` needs: nested mappings and lists of arrays, numbers and text."""
        raise InputError(f"To save a {type(self).__name__}, give it the methods `state` and `from_state`.")

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        """Rebuild a model. Tensors of the state arrive as arrays."""
        raise InputError(f"To load a {cls.__name__}, give it the class method `from_state`.")

    def spread_at(self, u: Tensor, fields: Sequence[str]) -> dict[str, Spread]:
        """The uncertainty of these fields at all the scaled inputs `u`, on the CPU.

        A field with no entry in `spread` is exact, as a formula is.
        """
        known = getattr(self, "spread", {})
        return {name: known.get(name) or Spread.exact(self.scaling.fields[name].shape) for name in fields}

    def disagreement(self, u: Tensor, scalars: Sequence[str]) -> Tensor:
        """How far apart equally good fits are: a scaled standard deviation `(N, scalars)`, on the CPU."""
        return torch.zeros(len(u), len(scalars), dtype=torch.float64)

    def coordinates(self, u: Tensor) -> Tensor:
        """Coordinates `(N, any)` in which the model's errors are correlated over a distance of about 1."""
        return u / (ERROR_LENGTH * max(1, u.shape[1]) ** 0.5)

    @torch.no_grad()
    def error_draws(self, u: Tensor, fields: Sequence[str], count: int, seed: int) -> dict[str, Tensor]:
        """Draws `(count, N, *shape)` of the model's own error, in scaled units and on the CPU.

        Each draw is one whole function of every output, so a seed gives the same functions at any points.
        """
        spread = self.spread_at(u[:1], list(self.scaling.fields)) | self.spread_at(u, fields)
        return smooth_errors(self.coordinates(u).cpu(), spread, fields, count, seed)

    @property
    def inputs(self) -> list[str]:
        return self.scaling.input_names

    @property
    def outputs(self) -> list[str]:
        return self.scaling.outputs

    def forward(self, x: Any, outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        """Differentiable outputs, in physical units, from a mapping of tensors.

        Where every input is a number, `x` may be one tensor `(N, inputs)`, in the order of `self.inputs`.
        """
        x, fields = x if isinstance(x, Tensor) else self.scaling.input_matrix(x), self._fields(outputs)
        scaled = self.scaled(self.scaling.scale_inputs(x.to(self.device, torch.float64)), fields)
        return self.scaling.physical({name: scaled[name] for name in fields})

    __call__ = forward

    def predict(self, inputs: Any, outputs: Sequence[str] | None = None) -> Prediction:
        """Predict at the points of a mapping, DataFrame or Dataset. Naming `outputs` saves time."""
        u, fields = self.scaled_inputs(inputs), self._fields(outputs)
        return Prediction(self, u, *self.predicted(u, fields), self.scaling.outside(inputs))

    @torch.no_grad()
    def predicted(self, u: Tensor, fields: Sequence[str]) -> tuple[dict[str, Tensor], dict[str, Spread]]:
        """`centre` and `spread_at`. Override it if they share work."""
        return self.centre(u, fields), self.spread_at(u, fields)

    def scaled_inputs(self, inputs: Any) -> Tensor:
        """Checked and scaled inputs, on the device."""
        return self.scaling.scale_inputs(self.scaling.input_matrix(inputs)).to(self.device)

    def prepared(self, count: int) -> Callable[[Tensor, Sequence[str]], dict[str, Tensor]]:
        """`scaled`, or a function without gradients that does the same for `count` points in less time."""
        return self.scaled

    @fast_products()
    def centre(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """`scaled`, in batches, gathered on the CPU."""
        size = self.batch_size * (32 if self.device.type == "cuda" else 1)
        centre = {name: torch.empty(0, *self.scaling.fields[name].shape) for name in fields}
        batches = [slice(start, start + size) for start in range(0, len(u), size)]
        evaluate = self.prepared(len(u))
        work = torch.no_grad()(lambda rows: evaluate(u[rows], fields))
        with cores(self.device, len(batches) // 4) as pool:
            for rows, scaled in in_order(work, batches, pool, 2 * MAX_WORKERS):
                for name in fields:
                    if rows.start == 0:
                        centre[name] = torch.empty(len(u), *scaled[name].shape[1:], dtype=scaled[name].dtype)
                    centre[name][rows] = scaled[name]
        return centre

    def save(self, path: str | Path, made_from: Mapping[str, Any] | None = None) -> None:
        """Write an HDF5 file that `icflib.load` opens."""
        files.write(path, "model", self.nested_state(), made_from)

    def nested_state(self) -> dict[str, Any]:
        """The state with the name of the class, which `restore` turns back into a model."""
        return {"class": self._stored_name(), **self.state()}

    @classmethod
    def _stored_name(cls) -> str:
        return cls.__name__ if cls.__module__.startswith("icflib.") else OWN + cls.__name__

    def _fields(self, outputs: Sequence[str] | None) -> list[str]:
        return self.scaling.fields_of(
            [outputs] if isinstance(outputs, str) else list(outputs or self.outputs)
        )


def restore(state: Mapping[str, Any], device: torch.device) -> Model:
    """The model of a `nested_state`. A file names only classes that are built in or already defined."""
    name = state["class"]
    if name in BUILT_IN:
        import_module(BUILT_IN[name])
    if name not in _CLASSES:
        fix = "Define or import that class first." if name.startswith(OWN) else "Upgrade icflib."
        raise InputError(
            f"the model is of the class {name.removeprefix(OWN)!r}, which is not known here. {fix}"
        )
    return _CLASSES[name].from_state({key: part for key, part in state.items() if key != "class"}, device)


def spread_state(spread: Mapping[str, Spread]) -> dict[str, Any]:
    """Spreads as a tree for a model's `state`."""
    return {name: vars(s) for name, s in spread.items()}


def tensors(tree: Any, device: torch.device | str = "cpu") -> Any:
    """Turn the arrays in nested mappings back into tensors."""
    if isinstance(tree, Mapping):
        return {key: tensors(value, device) for key, value in tree.items()}
    return torch.as_tensor(tree, device=device) if hasattr(tree, "dtype") else tree


def rebuild(kind: Any, tree: Any) -> Any:
    """Undo `dataclasses.asdict` and a file's round trip, by the type annotations of `kind`."""
    origin, inner = get_origin(kind), get_args(kind)
    if is_dataclass(kind) and isinstance(tree, Mapping):
        types = get_type_hints(kind)
        return kind(**{name: rebuild(types[name], part) for name, part in tree.items()})  # type: ignore[operator]
    if origin is dict:
        return {name: rebuild(inner[1], part) for name, part in tree.items()}
    if origin in (list, tuple):
        return origin(rebuild(inner[0], part) for part in tree)
    return torch.as_tensor(tree) if kind is Tensor else tree


def spread_from_state(state: Mapping[str, Any]) -> dict[str, Spread]:
    return {name: Spread(**parts) for name, parts in tensors(state).items()}
