"""The two views of an image. Each is a grid of unit vectors, (batch, rows, columns, width); the image view's is 1x1."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]  # height, width


def image_view(level: Tensor, grid: Size) -> Tensor:
    """The class token if there is one, and otherwise the mean over positions."""
    if level.ndim == 4:
        pooled = level.mean((2, 3))
    else:
        pooled = level[:, 0] if level.shape[1] > grid[0] * grid[1] else level.mean(1)
    return F.normalize(pooled)[:, None, None]


def patch_view(levels: Sequence[Tensor], grid: Size) -> Tensor:
    """Each level's vectors at unit length, side by side. Unnormalised, the level with the largest values would rule."""
    parts = []
    for level in levels:
        if level.ndim == 3:  # tokens, with any class and register tokens first
            level = level[:, -grid[0] * grid[1] :].reshape(-1, *grid, level.shape[2]).permute(0, 3, 1, 2)
        level = F.normalize(level)
        if level.shape[2:] != grid:
            smoothed = F.avg_pool2d(level, 3, 1, 1, count_include_pad=False)
            step = int(level.shape[2]) // int(grid[0])
            even = level.shape[2:] == (step * grid[0], step * grid[1])  # a plain pool can be traced for any size
            level = F.normalize(F.avg_pool2d(smoothed, step) if even else F.adaptive_avg_pool2d(smoothed, grid))
        parts.append(level.permute(0, 2, 3, 1))
    return torch.cat(parts, 3) / math.sqrt(len(parts))
