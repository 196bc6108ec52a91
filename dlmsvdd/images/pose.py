"""Where a part lay in an image, and the way back from its usual pose to the image's own coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dlmsvdd.images.geometry import Box, Size, box_size


@dataclass(frozen=True)
class Pose:
    found: bool
    across: float  # the shift from the usual place, as a share of the side of what was searched
    down: float
    matrix: np.ndarray | None  # as in `features.align.Placement`; None if the image was left as it is


def put_back(grid: np.ndarray, roi: Box | None, size: Size, matrix: np.ndarray) -> tuple[np.ndarray, Box]:
    """Turn a grid over what was inspected into one over a box of the original. What was not inspected scores low."""
    half, box = np.array(size[::-1]) / 2, roi or (0, 0, size[1], size[0])
    linear = half[:, None] * matrix[:, :2] / half  # in pixels, on (x, y)
    shift = half * (matrix[:, 2] + 1) - linear @ half
    covered = box
    if roi:
        corners = np.array([(x, y) for x in roi[::2] for y in roi[1::2]]) @ linear.T + shift
        x0, y0 = np.floor(corners.min(0)).clip(0, 2 * half - 1).astype(int).tolist()
        x1, y1 = np.ceil(corners.max(0)).clip((x0 + 1, y0 + 1), 2 * half).astype(int).tolist()
        covered = x0, y0, x1, y1
    cell = np.divide(box_size(box), grid.shape)[::-1]
    counts = np.ceil(2 * np.array(box_size(covered)[::-1]) / cell)  # twice as fine, which keeps the peaks
    axes = (a + (np.arange(n) + 0.5) * (b - a) / n for a, b, n in zip(covered[:2], covered[2:], counts, strict=True))
    cells = ((np.stack(np.meshgrid(*axes), 2) - shift) @ np.linalg.inv(linear).T - box[:2]) / cell
    inspected = ((cells >= 0) & (cells <= grid.shape[::-1])).all(2)
    values = ndimage.map_coordinates(grid, (cells - 0.5).transpose(2, 0, 1)[::-1], order=1, mode="nearest")
    return np.where(inspected, values, min(0, grid.min())), covered
