"""Views: the ways to turn a network's levels into a feature map, (batch, rows, columns, width).

A feature map has a vector for each cell of a grid over the image. Saved thresholds rest on a view's arithmetic, so a
released view never changes: add another, under a new name.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.config import ViewScope
from dlmsvdd.features.spec import Taps
from dlmsvdd.images.geometry import Size


@dataclass(frozen=True)
class View:
    name: str
    scope: ViewScope  # a "patch" view has a cell for each stride of the input; an "image" view has one cell
    levels: Callable[[Taps], tuple[int, ...]]  # those that it reads, in rising order
    pool: Callable[[Sequence[Tensor], Size], Tensor]  # from those levels, and the rows and columns of the patch grid

    def __str__(self) -> str:
        return self.name


def _image_embedding(levels: Sequence[Tensor], grid: Size) -> Tensor:
    """One unit vector: the class token if there is one, and otherwise the mean over positions."""
    (level,) = levels
    if level.ndim == 4:
        pooled = level.mean((2, 3))
    else:
        pooled = level[:, 0] if level.shape[1] > grid[0] * grid[1] else level.mean(1)
    return F.normalize(pooled)[:, None, None]


def _patch_features(levels: Sequence[Tensor], grid: Size) -> Tensor:
    """Each level's vectors at unit length, side by side. Unnormalised, the level with the largest values would rule."""
    parts = []
    for level in levels:
        if level.ndim == 3:  # tokens, with any class and register tokens first
            level = level[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2)
        level = F.normalize(level)
        if level.shape[2:] != grid:
            smoothed = F.avg_pool2d(level, 3, 1, 1, count_include_pad=False)
            step = int(level.shape[2] // grid[0])
            even = level.shape[2:] == (step * grid[0], step * grid[1])  # a plain pool can be exported for any size
            level = F.normalize(F.avg_pool2d(smoothed, step) if even else F.adaptive_avg_pool2d(smoothed, grid))
        parts.append(level.permute(0, 2, 3, 1))
    return torch.cat(parts, 3) / math.sqrt(len(parts))


def _image_levels(taps: Taps) -> tuple[int, ...]:
    return (taps.image,)


IMAGE = View("image", "image", _image_levels, _image_embedding)
PATCH = View("patch", "patch", attrgetter("patch"), _patch_features)
