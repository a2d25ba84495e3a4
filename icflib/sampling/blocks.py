"""The block division of Chowdhury and Kasim (2019, section 2): each axis of the unit cube is halved."""

from collections import defaultdict

import numpy as np

Block = tuple[int, ...]  # which half of each axis


class Blocks:
    """The uncertainty that each point had when it was chosen, by block. Only visited blocks are stored."""

    def __init__(self, inputs: int, decay: float, rng: np.random.Generator) -> None:
        self.inputs, self.decay, self.rng = inputs, decay, rng
        self.stored: dict[Block, list[tuple[int, float]]] = defaultdict(list)

    def store(self, unit: np.ndarray, uncertainty: np.ndarray, epoch: int) -> None:
        """Record points. The starting points have an uncertainty of NaN."""
        for point, value in zip(unit, uncertainty):
            self.stored[tuple((point >= 0.5).astype(int).tolist())].append((epoch, float(value)))

    def uncertainty(self, block: Block, epoch: int) -> float:
        """The mean over a block's points, each reduced by `decay` for every epoch of its age."""
        values = [u * self.decay ** (epoch - when) for when, u in self.stored[block] if not np.isnan(u)]
        return float(np.mean(values)) if values else 0.0

    def most_uncertain(self, count: int, epoch: int) -> list[Block]:
        return sorted(self.stored, key=lambda block: -self.uncertainty(block, epoch))[:count]

    def random(self, count: int) -> list[Block]:
        return [tuple(block) for block in self.rng.integers(2, size=(count, self.inputs)).tolist()]

    def emptiest(self, count: int) -> list[Block]:
        """The blocks with the fewest points among 4,096 random ones, since there may be too many to list."""
        drawn = dict.fromkeys(self.random(4096))
        return sorted(drawn, key=lambda block: len(self.stored.get(block, ())))[:count]

    def points_in(self, blocks: list[Block], each: int) -> np.ndarray:
        """`each` random points of the unit cube in every one of these blocks."""
        corners = np.repeat(blocks, each, axis=0)
        return (corners + self.rng.random(corners.shape)) / 2
