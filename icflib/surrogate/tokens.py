"""Cut a run into tokens: one for each input or scalar, and one for each patch of a signal or image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, prod

import torch
from torch import Tensor
from torch.nn import functional as F

from icflib.data.scaling import Scaling
from icflib.errors import InputError

MAX_TOKENS = 512
IMAGE_GRID = 4  # patches along each side of an image
SIGNAL_GRID = 16  # patches along a signal, of at least SIGNAL_PATCH points each
SIGNAL_PATCH = 8
COLUMNS_A_TOKEN = 16  # an input that is a signal or a category has several columns


@dataclass(frozen=True)
class Patches:
    """The patch grid of one field, seen as `(channels, rows, columns)`. A signal has one row."""

    shape: tuple[int, ...]
    start: int  # its first token

    @property
    def image(self) -> tuple[int, ...]:
        return (1, 1, *self.shape)[-3:]

    @property
    def patch(self) -> tuple[int, int]:
        _, height, width = self.image
        if len(self.shape) == 1:
            return 1, max(ceil(width / SIGNAL_GRID), min(width, SIGNAL_PATCH))
        return ceil(height / IMAGE_GRID), ceil(width / IMAGE_GRID)

    @property
    def grid(self) -> tuple[int, int]:
        return ceil(self.image[1] / self.patch[0]), ceil(self.image[2] / self.patch[1])

    @property
    def size(self) -> int:
        """Numbers in a patch."""
        return self.image[0] * prod(self.patch)

    @property
    def tokens(self) -> slice:
        return slice(self.start, self.start + prod(self.grid))

    def cut(self, values: Tensor) -> Tensor:
        """(N, *shape) -> (N, patches, size). Edges are padded with NaN, which no loss counts."""
        (channels, height, width), (rows, columns), (h, w) = self.image, self.grid, self.patch
        values = values.reshape(-1, *self.image)
        if (rows * h, columns * w) != (height, width):
            values = F.pad(values, (0, columns * w - width, 0, rows * h - height), value=torch.nan)
        values = values.reshape(-1, channels, rows, h, columns, w).permute(0, 2, 4, 1, 3, 5)
        return values.reshape(-1, rows * columns, self.size)

    def join(self, patches: Tensor) -> Tensor:
        """(N, patches, size) -> (N, *shape)."""
        (channels, height, width), (rows, columns), (h, w) = self.image, self.grid, self.patch
        values = patches.reshape(-1, rows, columns, channels, h, w).permute(0, 3, 1, 4, 2, 5)
        values = values.reshape(-1, channels, rows * h, columns * w)
        return values[..., :height, :width].reshape(-1, *self.shape)

    def positions(self, width: int) -> Tensor:
        """Fixed 2-D sine positions, (patches, width)."""
        frequencies = 100 ** -torch.linspace(0, 1, width // 4) * 1.5
        angles = torch.cartesian_prod(*map(torch.arange, self.grid))[..., None] * frequencies
        return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1)


@cache  # a CUDA graph cannot record a copy from the CPU
def _index(slots: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(slots, device=device)


class Tokens:
    """The token order: inputs, scalar outputs, signals, images. Each kind is one unbroken slice.

    Values travel as a list of parts, each `(N, tokens, size)`: first the `numbers`, which are the inputs and
    the scalars, then each signal or image. The numbers' size is `width`: 1, unless an input has several
    columns. Those share a token, so that a mask hides them together, and other tokens are padded with NaN.
    """

    def __init__(self, scaling: Scaling) -> None:
        groups, every = scaling.groups(), range(len(scaling.inputs))
        columns = {name: every[scaling.columns(name)] for name in scaling.input_names}
        self.width = min(COLUMNS_A_TOKEN, max(map(len, columns.values())))
        self.scalars = groups.get("scalars", [])
        self.count, self.slices = 0, {}
        self.slots: list[int] = []  # the place of each column and scalar among the numbers, flattened
        for name, own in {**columns, **dict.fromkeys(self.scalars, [0])}.items():
            self.slots += range(self.count * self.width, self.count * self.width + len(own))
            self.slices[name] = slice(self.count, self.count + ceil(len(own) / self.width))
            self.count = self.slices[name].stop
        self.numbers, self.inputs, self.columns = self.count, self.count - len(self.scalars), len(every)
        self.patches: dict[str, Patches] = {}
        for name in groups.get("signals", []) + groups.get("images", []):
            self.patches[name] = Patches(scaling.fields[name].shape, self.count)
            self.slices[name] = self.patches[name].tokens
            self.count = self.slices[name].stop
        if self.count > MAX_TOKENS:
            raise InputError(
                f"The data makes {self.count} tokens and the limit is {MAX_TOKENS}: a number takes one, and "
                f"a signal or image up to {SIGNAL_GRID}. Leave outputs out, or stack scalars as a signal."
            )

    def span(self, fields: Sequence[str]) -> slice:
        """The shortest slice of tokens that holds these fields."""
        return slice(min(self.slices[f].start for f in fields), max(self.slices[f].stop for f in fields))

    def cut(self, u: Tensor, z: Mapping[str, Tensor]) -> list[Tensor]:
        """Scaled inputs and fields -> parts."""
        numbers = self.padded(torch.column_stack([u, *(z[name] for name in self.scalars)]), torch.nan)
        return [numbers, *(patches.cut(z[name]) for name, patches in self.patches.items())]

    def padded(self, values: Tensor, fill: float) -> Tensor:
        """Input columns (N, columns), and any scalars after them -> their tokens (N, tokens, width)."""
        if self.width == 1:
            return values[..., None]
        slots = self.slots[: values.shape[1]]
        numbers = values.new_full((len(values), (slots[-1] // self.width + 1) * self.width), fill)
        return numbers.index_copy(1, _index(tuple(slots), values.device), values).unflatten(
            1, (-1, self.width)
        )

    def inputs_of(self, numbers: Tensor) -> Tensor:
        """The first part -> scaled inputs (N, columns)."""
        if self.width == 1:
            return numbers[:, : self.inputs, 0]
        return numbers.flatten(1).index_select(1, _index(tuple(self.slots[: self.columns]), numbers.device))

    def join(self, parts: Sequence[Tensor], span: slice) -> dict[str, Tensor]:
        """The parts that the network reads out for a `span` of tokens -> the scaled outputs among them."""
        inside = range(self.count)[span]
        fields = {
            name: parts[0][:, self.slices[name].start - inside.start, 0]
            for name in self.scalars
            if self.slices[name].start in inside
        }
        arrays = [name for name, patches in self.patches.items() if patches.start in inside]
        rest = parts[len(parts) - len(arrays) :]
        return fields | {name: self.patches[name].join(part) for name, part in zip(arrays, rest)}

    def flat(self, z: Mapping[str, Tensor], fields: Sequence[str]) -> Tensor:
        """These fields as `(N, values)`, in the order of the network's flattened read-out."""
        columns = [self.patches[f].cut(z[f]).flatten(1) if f in self.patches else z[f] for f in fields]
        return torch.column_stack(columns)

    def unflat(self, values: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        """The inverse of `flat`."""
        if fields[0] not in self.patches:
            return dict(zip(fields, values.unbind(1)))
        sizes = [prod(self.patches[f].grid) * self.patches[f].size for f in fields]
        return {f: self.patches[f].join(part) for f, part in zip(fields, values.split(sizes, dim=1))}
