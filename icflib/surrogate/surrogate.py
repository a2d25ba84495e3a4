"""The pretrained model: one transformer for each α."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from icflib.data import files
from icflib.data.dataset import Dataset
from icflib.data.provenance import simulations_digest
from icflib.data.scaling import Scaling
from icflib.errors import InputError
from icflib.model.base import Model, spread_from_state, spread_state, tensors
from icflib.model.prediction import Spread
from icflib.runtime import one_thread
from icflib.surrogate import masks
from icflib.surrogate.folded import Folded
from icflib.surrogate.tokens import Tokens
from icflib.surrogate.transformer import EVERY, Size, Transformer, build, decode

PROBES = 1024
MANY = 512  # points, from which it pays to fold the network
BATCH_VALUES = 2**19  # in the tokens of a batch, so that its work stays in a CPU's cache


@dataclass(eq=False, repr=False)
class Surrogate(Model):
    """Predicts with the network of `alpha`, the one that did best on held-out simulations.

    `record` holds the recipe, the loss curves and the rows that were held out. `other_spreads` has the
    spreads of the networks that are not predicting.
    """

    scaling: Scaling
    size: Size
    networks: dict[float, Transformer]
    alpha: float
    spread: dict[str, Spread] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    other_spreads: dict[float, dict[str, Spread]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        network = self.networks[self.alpha]
        self.tokens, self.device = network.tokens, network.numbers.device
        values = self.tokens.inputs * self.size.encoder_width + self.tokens.count * self.size.decoder_width
        if self.device.type == "cpu":
            self.batch_size = min(max(BATCH_VALUES // values, 128), 1024)
        for network in self.networks.values():
            network.requires_grad_(False).eval()

    def __repr__(self) -> str:
        return f"Surrogate({self.size}; {self.tokens.count} tokens; α of {list(self.networks)})"

    def using(self, alpha: float) -> Surrogate:
        """The same surrogate, predicting with the network of another α, and with that network's spread."""
        if alpha not in self.networks:
            raise InputError(f"The surrogate has no network for α = {alpha}; it has {list(self.networks)}.")
        spreads = {**self.other_spreads, self.alpha: self.spread}
        other = replace(self, alpha=alpha, spread=spreads.pop(alpha, {}), other_spreads=spreads)
        other.spread = other.spread or self._spread_of(other)
        return other

    def _spread_of(self, other: Surrogate) -> dict[str, Spread]:
        """A version 1 file has the spread of the better network only. The other's error is that one's, plus
        their difference, which is taken at random points within the simulated ranges.
        """
        points = np.random.default_rng(0).random((PROBES, len(self.scaling.inputs)))
        u = self.scaling.scale_inputs(
            self.scaling.input_matrix(self.scaling.physical_inputs(torch.from_numpy(points)))
        )
        ours, theirs = (model.centre(u.to(self.device), list(self.spread)) for model in (self, other))
        spreads = {}
        for name, own in self.spread.items():
            gap = ours[name] - theirs[name]
            model = own.model.hypot(gap.double().square().mean(0, keepdim=True).sqrt())
            spreads[name] = replace(own, model=model, residuals=own.residuals + gap[: len(own.residuals)])
        return spreads

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        return self._through(self.networks[self.alpha], u, fields)

    def prepared(self, count: int) -> Callable[[Tensor, Sequence[str]], dict[str, Tensor]]:
        network = self.networks[self.alpha]
        if count < MANY or self.device.type != "cpu" or not Folded.suits(network):
            return self.scaled
        return partial(self._through, Folded(network))

    def _through(self, network: Callable, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        span = self.tokens.span(fields)
        scaled = self.tokens.join(network(u, span), span)
        return {name: z * 0 if self.scaling.fields[name].constant else z for name, z in scaled.items()}

    def held_out_spread(self, data: Dataset) -> dict[str, Spread]:
        """The spread of this model's errors on simulations that it never trained on."""
        actual, guess = (
            self.scaling.scale_outputs(data),
            self.centre(self.scaled_inputs(data), list(self.scaling.fields)),
        )
        return {name: Spread.from_residuals(actual[name] - guess[name]) for name in guess}

    @torch.no_grad()
    @one_thread()
    def reconstruct(
        self, data: Dataset, mask: str | masks.Mask = "random", seed: int = 0
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Fill in what `mask` hides, with the network that had the most masked training.

        Returns two mappings of inputs and outputs: what the encoder saw, and that completed. In the first,
        what it did not see is NaN, or empty text. Inputs and outputs that `data` lacks are filled in too.
        """
        network, tokens, scaling = self.networks[min(self.networks)], self.tokens, self.scaling
        u = torch.full((len(data), tokens.columns), torch.nan, dtype=torch.float64)
        given = scaling.without([name for name in scaling.input_names if name not in data.inputs])
        u[:, [column in given.inputs for column in scaling.inputs]] = given.scale_inputs(
            given.input_matrix(data)
        )
        parts = tokens.cut(u, scaling.scale_outputs(data))
        visible = masks.draw(
            masks.resolve(mask), tokens, masks.present(parts), torch.Generator().manual_seed(seed)
        )
        batches = zip(visible.split(self.batch_size), *(part.split(self.batch_size) for part in parts))
        decoded = [
            decode(network.layers, network.from_visible([part.to(network.numbers) for part in batch], shown))
            for shown, *batch in batches
        ]
        guesses = [torch.cat(pieces) for pieces in zip(*decoded)]
        shown = visible[..., None].split([p.shape[1] for p in parts], dim=1)
        seen = [torch.where(s, part, torch.nan) for s, part in zip(shown, parts)]
        filled = [torch.where(s.isnan(), guess.cpu(), s) for s, guess in zip(seen, guesses)]

        outputs = scaling.physical(tokens.join(filled, EVERY))
        whole = {
            name: np.asarray(values)
            for name, values in {**scaling.physical_inputs(tokens.inputs_of(filled[0])), **outputs}.items()
        }
        absent = tokens.inputs_of(seen[0]).isnan()
        gaps = {name: z.isnan() for name, z in tokens.join(seen, EVERY).items()}
        gaps |= {name: absent[:, scaling.columns(name)].any(1) for name in scaling.input_names}
        given_only = {name: values.copy() for name, values in whole.items()}
        for name, values in given_only.items():
            values[gaps[name].numpy()] = "" if values.dtype.kind == "U" else np.nan
        return given_only, whole

    def state(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling.state(),
            "size": vars(self.size),
            "networks": {alpha: network.state_dict() for alpha, network in self.networks.items()},
            "alpha": self.alpha,
            "spread": spread_state(self.spread),
            "record": self.record,
            "other_spreads": {alpha: spread_state(spread) for alpha, spread in self.other_spreads.items()},
            "network": self.networks[self.alpha].stored_name(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        scaling, size = Scaling.from_state(state["scaling"]), Size(**state["size"])
        networks, kind = {}, Transformer.named(state.get("network", ""))
        for alpha, weights in state["networks"].items():
            network = build(Tokens(scaling), size, 0, kind)
            network.load_state_dict(tensors(weights), assign=True)
            networks[float(alpha)] = network.to(device)
        record = {"optimiser": "adam", **state["record"]}  # a file that names none was trained by Adam
        others = {float(a): spread_from_state(own) for a, own in state.get("other_spreads", {}).items()}
        return cls(
            scaling, size, networks, state["alpha"], spread_from_state(state["spread"]), record, others
        )


def reuse(model: Model, sims: Dataset, source: object) -> Surrogate:
    """The surrogate in a stored model, provided that it was trained on these very simulations."""
    surrogate = getattr(model, "surrogate", model)
    if not isinstance(surrogate, Surrogate):
        raise InputError(f"{source} holds no pretrained surrogate.")
    if surrogate.record["simulations"] not in (
        simulations_digest(sims),
        files.digest([sims.inputs, sims.outputs]),
    ):
        raise InputError(
            f"{source} was trained on other simulations. Leave `surrogate` out to pretrain anew."
        )
    return surrogate
