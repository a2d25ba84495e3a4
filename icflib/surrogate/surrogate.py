"""The pretrained model: one transformer for each α."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from icflib.data import files
from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.base import Model, spread_from_state, spread_state, tensors
from icflib.model.prediction import Spread
from icflib.surrogate import masks
from icflib.surrogate.tokens import Tokens
from icflib.surrogate.transformer import EVERY, Size, Transformer, build, decode


@dataclass(eq=False, repr=False)
class Surrogate(Model):
    """Predicts with the network of `alpha`, the one that did best on held-out simulations.

    `record` holds the recipe, the loss curves and the rows that were held out.
    """

    scaling: Scaling
    size: Size
    networks: dict[float, Transformer]
    alpha: float
    spread: dict[str, Spread] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        network = self.networks[self.alpha]
        self.tokens, self.device = network.tokens, network.numbers.device
        for network in self.networks.values():
            network.requires_grad_(False)

    def __repr__(self) -> str:
        return f"Surrogate({self.size}; {self.tokens.count} tokens; α of {list(self.networks)})"

    def using(self, alpha: float) -> Surrogate:
        """The same surrogate, predicting with the network of another α."""
        if alpha not in self.networks:
            raise InputError(f"The surrogate has no network for α = {alpha}; it has {list(self.networks)}.")
        return replace(self, alpha=alpha)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        span = self.tokens.span(fields)
        scaled = self.tokens.join(self.networks[self.alpha](u, span), span)
        return {name: z * 0 if self.scaling.fields[name].constant else z for name, z in scaled.items()}

    def held_out_spread(self, data: Dataset) -> dict[str, Spread]:
        """The spread of this model's errors on simulations that it never trained on."""
        actual, guess = (
            self.scaling.scale_outputs(data),
            self.centre(self.scaled_inputs(data), list(self.scaling.fields)),
        )
        return {name: Spread.from_residuals(actual[name] - guess[name]) for name in guess}

    @torch.no_grad()
    def reconstruct(
        self, data: Dataset, mask: str | masks.Mask = "random", seed: int = 0
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Fill in what `mask` hides, with the network that had the most masked training.

        Returns two mappings of inputs and outputs: what the encoder saw (NaN elsewhere), and that completed.
        """
        network, tokens = self.networks[min(self.networks)], self.tokens
        parts = tokens.cut(self.scaled_inputs(data).cpu(), self.scaling.scale_outputs(data))
        visible = masks.draw(
            masks.resolve(mask), tokens, masks.present(parts), torch.Generator().manual_seed(seed)
        )
        guesses = decode(
            network.layers, network.from_visible([p.to(network.numbers) for p in parts], visible)
        )
        shown = visible[..., None].split([p.shape[1] for p in parts], dim=1)
        seen = [torch.where(s, part, torch.nan) for s, part in zip(shown, parts)]
        filled = [torch.where(s.isnan(), guess.cpu(), s) for s, guess in zip(seen, guesses)]

        def physical(parts: list[Tensor]) -> dict[str, np.ndarray]:
            z = tokens.join(parts, EVERY)
            inputs = {name: f.unscale(z.pop(name)) for name, f in self.scaling.inputs.items()}
            return {name: v.numpy() for name, v in {**inputs, **self.scaling.physical(z)}.items()}

        whole, gaps = physical(filled), tokens.join(seen, EVERY)
        return {name: np.where(gaps[name].isnan(), np.nan, v) for name, v in whole.items()}, whole

    def state(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling.state(),
            "size": vars(self.size),
            "networks": {alpha: network.state_dict() for alpha, network in self.networks.items()},
            "alpha": self.alpha,
            "spread": spread_state(self.spread),
            "record": self.record,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        scaling, size = Scaling.from_state(state["scaling"]), Size(**state["size"])
        networks = {}
        for alpha, weights in state["networks"].items():
            network = build(Tokens(scaling), size, seed=0)
            network.load_state_dict(tensors(weights), assign=True)
            networks[float(alpha)] = network.to(device)
        record = {"optimiser": "adam", **state["record"]}  # a file that names none was trained by Adam
        return cls(scaling, size, networks, state["alpha"], spread_from_state(state["spread"]), record)


def reuse(model: Model, sims: Dataset, source: object) -> Surrogate:
    """The surrogate in a stored model, provided that it was trained on these very simulations."""
    surrogate = getattr(model, "surrogate", model)
    if not isinstance(surrogate, Surrogate):
        raise InputError(f"{source} holds no pretrained surrogate.")
    if surrogate.record["simulations"] != files.digest([sims.inputs, sims.outputs]):
        raise InputError(
            f"{source} was trained on other simulations. Leave `surrogate` out to pretrain anew."
        )
    return surrogate
