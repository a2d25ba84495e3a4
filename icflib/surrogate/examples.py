"""Simulations as batches of tokens: from the device's memory or, if they are too many, from disk."""

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.data.stored import Stored
from icflib.runtime import working_memory
from icflib.surrogate import masks
from icflib.surrogate.tokens import Tokens

WINDOW_BYTES, STRETCHES = 2**27, 256  # a window of streamed rows is read in this many random stretches


class Examples:
    """The rows to `train` on, and the token parts of those that `judge`. All are held on the device."""

    def __init__(
        self,
        sims: Dataset,
        scaling: Scaling,
        train: Tensor,
        judge: Tensor,
        mask: masks.Mask,
        device: torch.device,
    ) -> None:
        self.sims, self.scaling, self.tokens = sims, scaling, Tokens(scaling)
        self.train, self.mask, self.device = train, mask, device
        self.u = scaling.scale_inputs(scaling.input_matrix(sims))
        self.judging, self.judging_present = self._cut(sims[judge.numpy()], judge)
        self._prepare()

    def _cut(self, data: Dataset, rows: Tensor | slice) -> tuple[list[Tensor], Tensor]:
        """The parts of `data`, which is these rows, and which of its tokens were measured."""
        parts = self.tokens.cut(self.u[rows], self.scaling.scale_outputs(data))
        return [part.to(self.device, torch.float32) for part in parts], masks.present(parts)

    def _prepare(self) -> None:
        count, step = len(self.sims), max(1, WINDOW_BYTES // 8 // row_bytes(self.sims))
        self.parts = [part.new_empty(count, *part.shape[1:]) for part in self.judging]
        self.present = torch.empty(count, self.tokens.count, dtype=torch.bool)
        for rows in (slice(start, start + step) for start in range(0, count, step)):
            parts, self.present[rows] = self._cut(self.sims[rows], rows)
            for whole, part in zip(self.parts, parts):
                whole[rows] = part

    def order(self, rng: np.random.Generator, batch_size: int) -> Tensor:
        """The training rows of one epoch."""
        return self.train[torch.from_numpy(rng.permutation(len(self.train)))]

    def take(self, rows: Tensor) -> tuple[list[Tensor], Tensor]:
        """One batch of the latest `order`: its parts, and which tokens are present."""
        index = rows.to(self.device, non_blocking=True)
        return [part.index_select(0, index) for part in self.parts], self.present[rows]


class Streamed(Examples):
    """Holds one window of rows at a time, and shuffles within it."""

    def _prepare(self) -> None:
        self.window = np.zeros(0, int)

    def order(self, rng: np.random.Generator, batch_size: int) -> Tensor:
        size = batch_size * max(1, WINDOW_BYTES // row_bytes(self.sims) // batch_size)
        rows = np.sort(self.train.numpy())
        stretch = rng.permutation(len(rows))[np.arange(len(rows)) // max(1, size // STRETCHES)]
        self.windows = np.split(rows[np.argsort(stretch, kind="stable")], range(size, len(rows), size))
        self.window_of = np.zeros(len(self.sims), int)
        for index, window in enumerate(self.windows):
            self.window_of[window] = index
        return torch.from_numpy(np.concatenate([rng.permutation(window) for window in self.windows]))

    def take(self, rows: Tensor) -> tuple[list[Tensor], Tensor]:
        if (window := self.windows[self.window_of[rows[0]]]) is not self.window:
            self.window, self.held = window, np.sort(window)
            self.data = self.sims[self.held]
        return self._cut(self.data[np.searchsorted(self.held, rows.numpy())], rows)


def row_bytes(sims: Dataset) -> int:
    """The size of one simulation's outputs."""
    return sum(values.nbytes for values in sims.outputs.values()) // len(sims)


def streams(sims: Dataset, device: torch.device) -> bool:
    """Whether to leave the simulations on disk: if they are there, and no GPU has room for them."""
    on_disk = any(isinstance(values, Stored) for values in sims.outputs.values())
    return on_disk and row_bytes(sims) * len(sims) > working_memory(device)
