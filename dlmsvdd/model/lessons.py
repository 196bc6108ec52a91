"""Lessons: cells that a user has shown to be good, or faulty, after training.

A lesson acts only on cells that look like its own, so the rest of the model stays as it was. An export traces this.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlmsvdd.arrays import Array, namespace
from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.functions.projection import cells_of


@dataclass(frozen=True)
class Exemplars:
    """Cells in the coordinates of a memory bank."""

    points: Array  # (exemplars, dimensions)
    origins: Array  # likewise: the bank's nearest point to each
    limits: Array  # (exemplars,): the likeness above which each one acts

    def likeness(self, cells: Array) -> Array:
        """(cells, exemplars): 1 where a cell leaves the bank just as the exemplar does, and 0 at the bank."""
        to_point, to_origin = (squared_distances(cells, each) for each in (self.points, self.origins))
        return 1 - to_point / (to_origin + ((self.points - self.origins) ** 2).sum(1)).clip(min=1e-6)

    def strength(self, cells: Array) -> Array:
        """(rows, columns), from the exemplar that acts most: 0 at its limit, and 1 for the exemplar itself."""
        each = (self.likeness(cells_of(cells)) - self.limits) / (1 - self.limits)
        return namespace(cells).amax(each, 1).reshape(cells.shape[:2])

    def joined(self, earlier: "Exemplars | None") -> Self:
        if earlier is None:
            return self
        return type(self)(**{name: np.concatenate([vars(earlier)[name], each]) for name, each in vars(self).items()})

    def select(self, kept: Array) -> Self | None:
        return type(self)(**{name: each[kept] for name, each in vars(self).items()}) if kept.any() else None


@dataclass(frozen=True)
class Pardons:
    """Good cells. Those like them are lowered, in every head that reads the same scope."""

    exemplars: Exemplars
    levels: Array  # (heads,): the cell score that they are lowered to
    full: Array  # the strength from which they are lowered all the way

    def __call__(self, cells: Array, scores: dict[int, Array]) -> dict[int, Array]:
        """`scores` has each head's cell scores, by its number."""
        share = (self.exemplars.strength(cells) / self.full).clip(0.0, 1.0)[None, None]
        return {i: lowered(each, share, self.levels[i]) for i, each in scores.items()}


def lowered(cells: Array, share: Array, level: Array) -> Array:
    """Take cell scores a share of the way down to a level. `share` is (1, 1, rows, columns), on a grid of any size."""
    return cells - namespace(cells).resize(share, cells.shape, "nearest")[0, 0] * (cells - level).clip(min=0.0)


@dataclass(frozen=True)
class Alarms:
    """Faulty cells. Those like them score over the threshold."""

    exemplars: Exemplars
    level: Array  # the least that such a cell scores

    def __call__(self, cells: Array) -> Array:
        """Each cell's least score, which is minus infinity where no exemplar acts."""
        strength = self.exemplars.strength(cells)
        return namespace(cells).where(strength > 0, self.level + strength, -math.inf)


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
