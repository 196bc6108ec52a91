"""Turn a drawn mask into true and false."""

import numpy as np
from PIL import Image

from dlmsvdd.errors import ImageError
from dlmsvdd.images.raster import Raster

_LAST_CLASS_ID = 32  # a mask no brighter than this holds class numbers, not shades
_JPEG_NOISE = 16  # grey levels


def marked_pixels(raster: Raster) -> np.ndarray:
    """(H, W) bool: where the mask is not black."""
    values = raster.picture().max(axis=2)
    alpha = raster.planes()[1]
    if alpha is not None and not values.any() and alpha.min() < alpha.max():  # black strokes on a clear layer
        values = alpha[..., 0]
    peak = float(values.max())
    if raster.lossy:
        return values > max(peak / 2, _JPEG_NOISE)
    if peak <= _LAST_CLASS_ID and np.array_equal(values, np.rint(values)):
        return values > 0
    return (values > peak / 2) | np.isin(values, _dim_classes(values, peak))


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mask at ``size`` (height, width), if it has that shape at another resolution."""
    (height, width), (mask_height, mask_width) = size, mask.shape
    if (mask_height, mask_width) == (height, width):
        return mask
    # The sides of the coarser one may each have been rounded by up to a pixel.
    if abs(mask_height * width - mask_width * height) > max(height, width, mask_height, mask_width):
        raise ImageError(
            f"the mask is {mask_width} x {mask_height}, which is not the shape of its image, {width} x {height}"
        )
    cover = np.asarray(Image.fromarray(mask * np.uint8(255)).resize((width, height), Image.Resampling.BOX))
    resized = cover >= 128
    return resized if resized.any() else cover > 0  # a hairline must not vanish


def _dim_classes(values: np.ndarray, peak: float) -> np.ndarray:
    """Dark levels that fill areas. The shades of a soft edge or of noise seldom lie beside their equals."""
    dim = (values > 0) & (values <= peak / 2)
    corner = values[:-1, :-1]
    flat = dim[:-1, :-1] & (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    levels, totals = np.unique(values[dim], return_counts=True)
    flats = np.bincount(np.searchsorted(levels, corner[flat]), minlength=len(levels))
    near_black_background = (levels < peak / 16) & (totals > np.count_nonzero(values == 0))
    return levels[(flats >= 0.4 * totals) & ~near_black_background]
