"""A network as a chain of levels: level 0 is the pixels, and level i is what stage i gives."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

from torch import Tensor, nn

Levels = dict[int, Tensor]


class Staged(nn.Module):
    """Stages that can be run one at a time, so that the last few can be trained on stored activations."""

    def __init__(self, stages: Sequence[nn.Module], start: int = 0) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.start = start  # the level that it reads

    def forward(self, levels: Levels, upto: int | None = None) -> Levels:
        levels = dict(levels)
        for level, stage in enumerate(self.stages, self.start + 1):
            if upto is None or level <= upto:
                levels[level] = stage(levels[level - 1])
        return levels

    def tail(self, upto: int, depth: int | None) -> "Staged":
        """A copy of the `depth` stages that end at level `upto`; all of them for None."""
        start = 0 if depth is None else max(0, upto - depth)
        return Staged(copy.deepcopy(list(self.stages)[start:upto]), start)


class Unstaged(nn.Module):
    """A network whose insides are unknown. It gives every level in one pass, and can be trained only whole."""

    start = 0

    def __init__(self, model: nn.Module, read: Callable[[nn.Module, Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.model = model
        self.read = read

    def forward(self, levels: Levels, upto: int | None = None) -> Levels:
        return dict(enumerate([levels[0], *self.read(self.model, levels[0])]))

    def tail(self, upto: int, depth: int | None) -> Self:
        return copy.deepcopy(self)


Network = Staged | Unstaged
