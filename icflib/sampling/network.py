"""The network of Chowdhury and Kasim (2019, their Figure 1): dense layers, six ResConv modules, attention.

The paper fixes 32 channels of length 4 at the start, 15 channels at the end, and the kernels. The dense
widths, the channels in between and the activation are ours. Its text gives the transposed convolutions a
stride of 1, which cannot grow a signal; a stride of 2 with its paddings gives 4 -> 64 -> 126 -> 250 points.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CHANNELS = (32, 32, 32, 32, 16, 16, 15)
PADDINGS = (0, 0, 0, 0, 1, 1)


class ResConv(nn.Module):
    """Double the length, then add a residual of two convolutions.

    Signals are images one pixel high, because torch's fast channels-last kernels are two-dimensional.
    """

    def __init__(self, before: int, after: int, padding: int) -> None:
        super().__init__()
        self.grow = nn.ConvTranspose2d(before, after, (1, 2), stride=(1, 2), padding=(0, padding))
        self.first = nn.Conv2d(after, after, (1, 3), padding=(0, 1))
        self.second = nn.Conv2d(after, after, (1, 3), padding=(0, 1))
        nn.init.normal_(self.grow.weight, std=before**-0.5)  # keeps the signal's size through six modules

    def forward(self, x: Tensor) -> Tensor:
        x = self.grow(x)
        return x + self.second(F.silu(self.first(x)))


class Attention(nn.Module):
    """beta h + alpha softmax(f^T g) h, where h is the first of 15 channels and f and g take seven each."""

    def __init__(self) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.zeros(()))
        self.beta = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:  # (N, 15, 1, L) -> (N, L)
        h, f, g = x.permute(0, 2, 3, 1).contiguous().split([1, 7, 7], dim=-1)
        # The fused kernel never stores the L x L map. It wants equal widths, and is fastest at 16.
        padded = [F.pad(part, (0, 16 - part.shape[-1])) for part in (f, g, h)]
        attended = F.scaled_dot_product_attention(padded[0], padded[1], padded[2], scale=1.0)
        return self.beta * h[:, 0, :, 0] + self.alpha * attended[:, 0, :, 0]


class SpectrumNetwork(nn.Module):
    """Points of the unit cube to signals of `length` values."""

    def __init__(self, inputs: int, length: int) -> None:
        super().__init__()
        self.length = length
        self.dense = nn.Sequential(
            nn.Linear(inputs, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 32 * 4)
        )
        self.resconvs = nn.Sequential(*map(ResConv, CHANNELS, CHANNELS[1:], PADDINGS))
        self.attention = Attention()

    def forward(self, unit: Tensor) -> Tensor:  # (N, inputs) -> (N, length)
        x = self.dense((unit - 0.5) * 12**0.5).view(-1, 1, 4, 32).permute(0, 3, 1, 2)
        x = self.resconvs(x)
        x = F.interpolate(x, (1, self.length), mode="bilinear", align_corners=True)
        return self.attention(x)
