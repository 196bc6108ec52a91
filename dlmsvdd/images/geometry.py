"""Image sizes, and resizing of grids such as anomaly maps."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

Size = tuple[int, int]  # height, width


def resample(values: ArrayLike, size: Size) -> np.ndarray:
    """Stretch a 2-D grid to another size, by bilinear interpolation. The result is float32."""
    grid = Image.fromarray(np.asarray(values, dtype=np.float32))
    return np.array(grid.resize(size[::-1], Image.Resampling.BILINEAR))
