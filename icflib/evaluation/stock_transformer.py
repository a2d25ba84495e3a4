"""The same network and training, as PyTorch's tutorials would write them.

It defines what the network must compute, and is the baseline for its speed. Nothing else uses it.
"""

import copy

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from icflib.surrogate.examples import Examples
from icflib.surrogate.losses import Terms
from icflib.surrogate.training import Run, draw_terms, loss, rate_at
from icflib.surrogate.transformer import EVERY, Block, Transformer


class StockBlock(nn.Module):
    """An `nn.TransformerEncoderLayer` with the weights of one of our blocks."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        width, bias = block.query.in_features, block.query.bias
        with torch.random.fork_rng(devices=[]):
            self.layer = layer = nn.TransformerEncoderLayer(
                width, block.heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
        layer.norm1, layer.norm2, layer.linear1, layer.linear2 = (
            block.norm1,
            block.norm2,
            block.up,
            block.down,
        )
        attention = layer.self_attn
        attention.in_proj_weight = nn.Parameter(
            torch.cat([block.query.weight, block.key.weight, block.value.weight])
        )
        attention.in_proj_bias = nn.Parameter(torch.cat([bias, 0 * bias, 0 * bias]))
        attention.out_proj.weight, attention.out_proj.bias = block.mix.weight, block.mix.bias

    def forward(self, x: Tensor, span: slice = EVERY, valid: Tensor | None = None) -> Tensor:
        return self.layer(x, src_key_padding_mask=None if valid is None else ~valid)[:, span]


def stock(network: Transformer) -> Transformer:
    """A copy of `network` that is built from stock layers."""
    network = copy.deepcopy(network)
    for blocks in (network.encoder, network.decoder):
        for index, block in enumerate(blocks):
            assert isinstance(block, Block)
            blocks[index] = StockBlock(block)
    return network.requires_grad_()


def train(network: Transformer, examples: Examples, run: Run) -> None:
    """A DataLoader and Adam, with our losses and schedule."""
    rng, optimiser = (
        torch.Generator().manual_seed(run.seed),
        torch.optim.Adam(network.parameters(), betas=(0.9, 0.98)),
    )
    data = TensorDataset(*(part[examples.train] for part in (examples.present, *examples.parts)))
    loader = DataLoader(data, run.batch_size, shuffle=True, drop_last=True, generator=rng)
    batches = (batch for _ in range(run.steps) for batch in loader)
    for step, (present, *parts) in zip(range(run.steps), batches):
        terms = draw_terms(examples, present, run, step)
        terms = terms and Terms._make(x if x is None else x.to(examples.device) for x in terms)
        optimiser.param_groups[0]["lr"] = rate_at(step, run)
        optimiser.zero_grad()
        loss(network, parts, terms, run).backward()
        optimiser.step()
