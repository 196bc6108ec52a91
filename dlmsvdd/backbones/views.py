"""Views: the ways to turn a network's levels into a feature map, (batch, rows, columns, width).

A feature map has a vector for each cell of a grid over the image. Saved thresholds rest on a view's arithmetic, so a
released view never changes: add another, under a new name.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dlmsvdd.arrays import Array, namespace
from dlmsvdd.config import ViewScope
from dlmsvdd.images.geometry import Size


@dataclass(frozen=True)
class View:
    name: str
    scope: ViewScope  # a "patch" view has a grid of cells over the input; an "image" view has one cell
    pool: Callable[[Sequence[Array], Size], Array]  # from some levels, and the rows and columns of the patch grid


def _image_embedding(levels: Sequence[Array], grid: Size) -> Array:
    """One unit vector: the class token if there is one, and otherwise the mean over positions."""
    (level,) = levels
    if level.ndim == 4:
        pooled = level.mean((2, 3))
    else:
        pooled = level[:, 0] if level.shape[1] > grid[0] * grid[1] else level.mean(1)
    return namespace(level).unit(pooled, 1)[:, None, None]


def _contrast_features(levels: Sequence[Array], grid: Size) -> Array:
    """Each level's vectors with one more coordinate that is the same all over the image, scaled to unit length.

    At their own length, the busiest good cells would score highest. At unit length alone, contrast would be lost, and
    noise on a plain background would look like structure. The added coordinate ends up large where contrast is low.
    """
    xp, parts = namespace(levels[0]), []
    for level in levels:
        cells = on_grid(as_map(level, grid), grid)
        lengths = xp.length(cells, 1)
        usual = xp.broadcast_to(0.7 * lengths.mean((2, 3))[:, :, None, None], lengths.shape)
        parts.append(xp.concatenate([cells, usual], 1))
    return side_by_side(parts)


def _paired_blocks(levels: Sequence[Array], grid: Size) -> Array:
    """The sum of each pair of a transformer's blocks, once every token is centred and of unit length."""
    xp, maps = namespace(levels[0]), [as_map(level, grid) for level in levels]
    maps = [xp.unit(each - each.mean(1)[:, None], 1) for each in maps]
    return side_by_side([first + second for first, second in zip(maps[::2], maps[1::2], strict=True)])


def _fine_features(levels: Sequence[Array], grid: Size) -> Array:
    """Each level's vectors at unit length, on the first level's grid, which may be finer than the stride."""
    maps = [as_map(level, grid) for level in levels]
    step = max(1, int(maps[0].shape[2] // grid[0]))
    size = step * grid[0], step * grid[1]
    resize = namespace(maps[0]).resize
    return side_by_side([each if each.shape[2:] == size else resize(each, size, "bilinear") for each in maps])


def side_by_side(maps: Sequence[Array]) -> Array:
    """Join (batch, width, rows, columns) maps as one feature map, in which each has the same share of a unit length."""
    xp = namespace(maps[0])
    joined = xp.concatenate([xp.unit(xp.transpose(each, (0, 2, 3, 1)), 3) for each in maps], 3)
    joined /= math.sqrt(len(maps))
    return joined


def as_map(level: Array, grid: Size) -> Array:
    """(batch, width, rows, columns), from that or from tokens, which have any class and register tokens first."""
    if level.ndim == 4:
        return level
    tokens = level[:, -grid[0] * grid[1] :].reshape(level.shape[0], *grid, level.shape[2])
    return namespace(level).transpose(tokens, (0, 3, 1, 2))


def on_grid(level: Array, grid: Size) -> Array:
    """Smooth a finer level, and average it down to the grid."""
    return level if level.shape[2:] == grid else namespace(level).smooth_average(level, 3, grid)


IMAGE = View("image", "image", _image_embedding)
CONTRAST = View("contrast", "patch", _contrast_features)
BLOCKS = View("blocks", "patch", _paired_blocks)
FINE = View("fine", "patch", _fine_features)  # read through stages that were trained on crops
VIEWS = {view.name: view for view in (IMAGE, CONTRAST, BLOCKS, FINE)}
