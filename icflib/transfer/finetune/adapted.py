"""A surrogate with one fine-tuned layer for each kind of output."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from icflib.model.base import Model, spread_from_state, spread_state, tensors
from icflib.model.prediction import Spread
from icflib.surrogate.surrogate import Surrogate
from icflib.surrogate.transformer import decode, flatten, through
from icflib.transfer.finetune.grid import Setting
from icflib.transfer.unmeasured import Unmeasured


@dataclass
class Tuned:
    """The new weights of the setting's layer, and the correction that follows it."""

    setting: Setting
    weights: dict[str, Tensor]
    gain: Tensor  # (P,)
    offset: Tensor

    def in_place_of(self, layer: nn.Module) -> nn.Module:
        """A copy of the pretrained layer with these weights."""
        layer = copy.deepcopy(layer)
        layer.load_state_dict(layer.state_dict() | self.weights, assign=True)
        return layer

    def state(self) -> dict[str, Any]:
        return {**vars(self), "setting": self.setting._asdict()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Tuned:
        return cls(**{**tensors(state, device), "setting": Setting(**state["setting"])})


@dataclass(eq=False, repr=False)
class AdaptedModel(Model):
    """`tuned` maps scalars, signals and images to their fine-tuning."""

    surrogate: Surrogate
    tuned: dict[str, Tuned]
    spread: dict[str, Spread] = field(default_factory=dict)
    unmeasured: Unmeasured = field(default_factory=Unmeasured)

    def __post_init__(self) -> None:
        self.scaling, self.device = self.unmeasured.hide(self.surrogate.scaling), self.surrogate.device
        self._layers: dict[str, list[nn.Module]] = {}
        for kind, tuned in self.tuned.items():
            layers = self._layers[kind] = self.surrogate.networks[tuned.setting.alpha].layers
            layers[tuned.setting.layer - 1] = tuned.in_place_of(layers[tuned.setting.layer - 1])

    def __repr__(self) -> str:
        held = f"; unmeasured inputs held at {self.unmeasured.nominal}" if self.unmeasured.nominal else ""
        return f"AdaptedModel({self.settings}{held})"

    @property
    def settings(self) -> dict[str, Setting]:
        return {kind: tuned.setting for kind, tuned in self.tuned.items()}

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        tokens, u = self.surrogate.tokens, self.unmeasured.pad(u, self.surrogate.scaling)
        scaled: dict[str, Tensor] = {}
        for kind, names in self.scaling.groups().items():
            if not set(names).isdisjoint(fields):
                tuned = self.tuned[kind]
                x = self.surrogate.networks[tuned.setting.alpha].from_inputs(u)
                guess = flatten(decode(self._layers[kind], x, tokens.span(names)))
                scaled |= tokens.unflat(tuned.gain * guess + tuned.offset, names)
        return scaled

    @torch.no_grad()
    def embeddings(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """The scalar tokens as they leave the last decoder block, pretrained and tuned: (N, scalars, D)."""
        network, tokens = self.surrogate.networks[self.tuned["scalars"].setting.alpha], self.surrogate.tokens
        x = network.from_inputs(self.unmeasured.pad(self.scaled_inputs(inputs), self.surrogate.scaling))
        versions = network.layers, self._layers["scalars"]
        before, after = (through(layers[:-1], x, tokens.span(tokens.scalars)).cpu() for layers in versions)
        return before, after

    def tuning_state(self) -> dict[str, Any]:
        """What fine-tuning added to the surrogate."""
        return {kind: tuned.state() for kind, tuned in self.tuned.items()}

    @classmethod
    def from_tuning(cls, surrogate: Surrogate, tuning: Mapping[str, Any]) -> Self:
        return cls(
            surrogate, {kind: Tuned.from_state(part, surrogate.device) for kind, part in tuning.items()}
        )

    def state(self) -> dict[str, Any]:
        return {
            "surrogate": self.surrogate.state(),
            "tuned": self.tuning_state(),
            "spread": spread_state(self.spread),
            "unmeasured": vars(self.unmeasured),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        model = cls.from_tuning(Surrogate.from_state(state["surrogate"], device), state["tuned"])
        return replace(
            model, spread=spread_from_state(state["spread"]), unmeasured=Unmeasured(**state["unmeasured"])
        )
