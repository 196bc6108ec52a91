"""Lessons: cells that a user has shown to be good, or faulty, after training.

A lesson acts only on cells that look like its own, so the rest of the model stays as it was. An export traces this.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.runtimes.tensors import Tensors, flatten, group


@dataclass(frozen=True)
class Exemplars:
    """Cells in the coordinates of a memory bank."""

    points: Tensor  # (exemplars, dimensions)
    origins: Tensor  # likewise: the bank's nearest point to each
    limits: Tensor  # (exemplars,): the likeness above which each one acts

    def likeness(self, cells: Tensor) -> Tensor:
        """(cells, exemplars): 1 where a cell leaves the bank just as the exemplar does, and 0 at the bank."""
        norms = cells.square().sum(1, keepdim=True)
        to_point, to_origin = (
            norms - 2 * cells @ each.T + each.square().sum(1) for each in (self.points, self.origins)
        )
        return 1 - to_point / (to_origin + (self.points - self.origins).square().sum(1)).clamp_min(1e-6)

    def strength(self, cells: Tensor) -> Tensor:
        """For each cell, from the exemplar that acts most: 0 at its limit, and 1 for the exemplar itself."""
        return ((self.likeness(cells) - self.limits) / (1 - self.limits)).amax(1)

    def joined(self, earlier: "Exemplars | None") -> Self:
        if earlier is None:
            return self
        return type(self)(**{name: torch.cat([vars(earlier)[name], each]) for name, each in vars(self).items()})

    def select(self, kept: Tensor) -> Self | None:
        return type(self)(**{name: each[kept] for name, each in vars(self).items()}) if kept.any() else None


@dataclass(frozen=True)
class Pardons:
    """Good cells. Those like them are lowered, in every head that reads the same scope."""

    exemplars: Exemplars
    levels: Tensor  # (heads,): the cell score that they are lowered to
    full: Tensor  # the strength from which they are lowered all the way

    def __call__(self, cells: Tensor, grid: tuple[int, ...], scores: dict[int, Tensor]) -> dict[int, Tensor]:
        """`scores` has each head's cell scores, by its number."""
        share = (self.exemplars.strength(cells) / self.full).clamp(0.0, 1.0).view(1, 1, *grid)
        return {i: lowered(each, share, self.levels[i]) for i, each in scores.items()}


def lowered(cells: Tensor, share: Tensor, level: Tensor) -> Tensor:
    """Take cell scores a share of the way down to a level. `share` is (1, 1, rows, columns), on a grid of any size."""
    return cells - F.interpolate(share, cells.shape)[0, 0].to(cells) * (cells - level.to(cells)).relu()


@dataclass(frozen=True)
class Alarms:
    """Faulty cells. Those like them score over the threshold."""

    exemplars: Exemplars
    level: Tensor  # the least that such a cell scores

    def __call__(self, cells: Tensor, grid: tuple[int, ...]) -> Tensor:
        """Each cell's least score, which is minus infinity where no exemplar acts."""
        strength = self.exemplars.strength(cells).view(grid)
        return (self.level + strength).where(strength > 0, -torch.inf)


@dataclass(frozen=True)
class Lessons:
    """What was taught about the cells of one label-free head."""

    pardons: Pardons | None = None
    alarms: Alarms | None = None

    def tensors(self) -> Tensors:
        parts = {name: dict(vars(part)) for name, part in vars(self).items() if part}
        exemplars = {f"{name}_cells": vars(part.pop("exemplars")) for name, part in parts.items()}
        return flatten(parts | exemplars)

    @classmethod
    def load(cls, tensors: Tensors) -> Self:
        def exemplars(name: str) -> Exemplars:
            return Exemplars(**group(tensors, f"{name}_cells"))

        pardons, alarms = group(tensors, "pardons"), group(tensors, "alarms")
        return cls(
            Pardons(exemplars("pardons"), **pardons) if pardons else None,
            Alarms(exemplars("alarms"), **alarms) if alarms else None,
        )
