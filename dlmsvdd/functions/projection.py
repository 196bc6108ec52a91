"""The coordinates in which a kernel compares cells."""

from dataclasses import dataclass

from dlmsvdd.arrays import Array, namespace


@dataclass(frozen=True)
class Projection:
    """Centres feature vectors and, with a `matrix`, projects them onto fewer axes."""

    mean: Array  # (width,)
    matrix: Array | None = None  # (width, dimensions)
    span: Array | None = None  # with it, a cell's row and column are two more coordinates, from -span to span

    def __call__(self, vectors: Array, positions: Array | None = None) -> Array:
        xp = namespace(vectors)
        points = xp.astype(vectors, self.mean.dtype) - self.mean
        if self.matrix is not None:
            points = points @ self.matrix
        return points if self.span is None or positions is None else xp.concatenate([points, self.span * positions], 1)


def cells_of(features: Array) -> Array:
    """(rows, columns, width) -> (cells, width), row by row."""
    return features.reshape(-1, features.shape[2])


def cell_positions(features: Array) -> Array:
    """The centre of each cell of a feature map, row by row, with the image's edges at -1 and 1: (cells, 2)."""
    xp, grid = namespace(features), features.shape[:2]
    down, across = (centres(count, features) for count in grid)
    return xp.stack([xp.broadcast_to(down[:, None], grid), xp.broadcast_to(across, grid)], 2).reshape(-1, 2)


def centres(count: int, beside: Array) -> Array:
    """The middle of each step along an axis whose ends are at -1 and 1, as float32 on the device of `beside`."""
    xp = namespace(beside)
    return (2 * xp.astype(xp.arange(count, device=beside.device), xp.float32) + 1) / count - 1
