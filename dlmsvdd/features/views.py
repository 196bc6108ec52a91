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
    scope: ViewScope  # a "patch" view has a grid of cells over the input; an "image" view has one cell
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


def _contrast_features(levels: Sequence[Tensor], grid: Size) -> Tensor:
    """Each level's vectors with one more coordinate that is the same all over the image, scaled to unit length.

    At their own length, the busiest good cells would score highest. At unit length alone, contrast would be lost, and
    noise on a plain background would look like structure. The added coordinate ends up large where contrast is low.
    """
    parts = []
    for level in levels:
        cells = _on_grid(_as_map(level, grid), grid).permute(0, 2, 3, 1)
        usual = torch.linalg.vector_norm(cells, dim=3, keepdim=True).mean((1, 2), keepdim=True)
        parts.append(F.normalize(torch.cat([cells, (0.7 * usual).expand(*cells.shape[:3], 1)], 3), dim=3))
    return torch.cat(parts, 3) / math.sqrt(len(parts))


def _unit_features(levels: Sequence[Tensor], grid: Size) -> Tensor:
    """Each level's vectors at unit length, side by side."""
    parts = [F.normalize(_on_grid(F.normalize(_as_map(level, grid)), grid)) for level in levels]
    return torch.cat([part.permute(0, 2, 3, 1) for part in parts], 3) / math.sqrt(len(parts))


def _fine_features(levels: Sequence[Tensor], grid: Size) -> Tensor:
    """Each level's vectors at unit length, on the first level's grid, which may be finer than the stride."""
    maps = [_as_map(level, grid) for level in levels]
    step = max(1, int(maps[0].shape[2] // grid[0]))
    size = step * grid[0], step * grid[1]
    parts = [each if each.shape[2:] == size else F.interpolate(each, size, mode="bilinear") for each in maps]
    return torch.cat([F.normalize(part.permute(0, 2, 3, 1), dim=3) for part in parts], 3) / math.sqrt(len(parts))


def _as_map(level: Tensor, grid: Size) -> Tensor:
    """(batch, width, rows, columns), from that or from tokens, which have any class and register tokens first."""
    return level if level.ndim == 4 else level[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2)


def _on_grid(level: Tensor, grid: Size) -> Tensor:
    """Smooth a finer level, and average it down to the grid."""
    if level.shape[2:] == grid:
        return level
    smoothed, step = F.avg_pool2d(level, 3, 1, 1, count_include_pad=False), int(level.shape[2] // grid[0])
    even = level.shape[2:] == (step * grid[0], step * grid[1])  # a plain pool can be exported for any size
    return F.avg_pool2d(smoothed, step) if even else F.adaptive_avg_pool2d(smoothed, grid)


def _image_levels(taps: Taps) -> tuple[int, ...]:
    return (taps.image,)


def _fine_levels(taps: Taps) -> tuple[int, ...]:
    return taps.patch[-2:]


IMAGE = View("image", "image", _image_levels, _image_embedding)
CONTRAST = View("contrast", "patch", attrgetter("patch"), _contrast_features)
SECOND = View("second", "patch", attrgetter("second"), _contrast_features)  # only where two networks are paired
FINE = View("fine", "patch", _fine_levels, _fine_features)  # read through stages that were trained on crops
UNIT = View("patch", "patch", attrgetter("patch"), _unit_features)  # only older models read it
