"""Convert the samples that a file stores to an upright grey or RGB image."""

from dataclasses import dataclass

import numpy as np

from dlmsvdd.errors import ImageError
from dlmsvdd.findings import Finding
from dlmsvdd.images import limits
from dlmsvdd.images.geometry import strips
from dlmsvdd.images.picture import FULL_RANGE, UNREAD_FRAMES, Picture

LARGEST_VALUE = 1e30  # beyond this a float is a no-data marker, and sums of it overflow


@dataclass(frozen=True)
class Raster:
    """Samples as they are stored: (H, W) or (H, W, C), where C is grey, grey + alpha, RGB or RGBA."""

    samples: np.ndarray
    orientation: int = 1  # as in EXIF
    premultiplied: bool = False
    lossy: bool = False
    white: int | None = None  # that the file declared, before `fill_range`
    more_frames: bool = False

    def planes(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return upright colour (H, W, 1 or 3) as uint8, uint16 or float32, and alpha (H, W, 1) if there is any."""
        samples = upright(_working_type(np.atleast_3d(self.samples)), self.orientation)
        if samples.shape[2] in (2, 4):
            return samples[..., :-1], samples[..., -1:]
        return samples, None

    def picture(self, doubt: Finding = UNREAD_FRAMES) -> Picture:
        """Lay the colour planes over black, the only background with the same value at every bit depth.

        Alpha that is 0 throughout is a camera's padding. `doubt` is what to say if there are more frames.
        """
        colour, alpha = self.planes()
        if alpha is not None and not self.premultiplied and alpha.any():
            colour = _over_black(colour, alpha)
        stretched = colour.dtype == np.uint16 and self.white is not None and 255 < self.white < FULL_RANGE
        return Picture(colour, self.white if stretched else None, self.orientation, (doubt,) * self.more_frames)


def check_size(width: int, height: int, bytes_per_pixel: int = 1) -> None:
    """Refuse a size that a header declares, before memory is taken for it."""
    if width < 1 or height < 1:
        raise ImageError(f"the image has no pixels ({width} x {height})")
    if width * height > limits.MAX_PIXELS:
        raise ImageError(f"the image is too large: {width} x {height} is over {limits.MAX_PIXELS:,} pixels")
    if (size := width * height * bytes_per_pixel) > limits.MAX_IMAGE_BYTES:
        raise ImageError(f"the image is too large: it decodes to {limits.over_limit(size, limits.MAX_IMAGE_BYTES)}")


def fill_range(samples: np.ndarray, white: int) -> np.ndarray:
    """Map the range 0..white that a file declares onto all of uint8 or uint16, whichever holds it."""
    dtype, top = (np.uint8, 255) if white <= 255 else (np.uint16, 65535)
    if white == top:
        return samples.astype(dtype, copy=False)
    table = np.minimum(np.rint(np.arange(top + 1) * (top / white)), top).astype(dtype)
    return table[samples.astype(dtype, copy=False)]


def _working_type(samples: np.ndarray) -> np.ndarray:
    # By type alone: choosing by the values would give a dark frame other units than a bright one.
    if samples.dtype.kind == "b":
        return np.where(samples, np.uint8(255), np.uint8(0))
    if samples.dtype.kind == "u" and samples.itemsize <= 2:
        return samples.astype(samples.dtype.newbyteorder("="), copy=False)
    if samples.dtype.kind not in "uif":
        raise ImageError(f"pixels of type {samples.dtype} are not supported; use integers or floats")
    with np.errstate(over="ignore", invalid="ignore"):
        floats = samples.astype(np.float32, copy=False)
        if not -LARGEST_VALUE <= floats.min() <= floats.max() <= LARGEST_VALUE:
            count = np.count_nonzero(~(np.abs(floats) <= LARGEST_VALUE))
            raise ImageError(f"{count:,} of the image's values are NaN, infinite or beyond 1e30; fill them in first")
    return floats


def upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored samples, turned as an EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples


def _over_black(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if alpha.dtype == np.float32:
        peak = alpha.max()
        opaque = 1 if peak < 2 else 255 if peak < 256 else 65535
        return colour * np.clip(alpha / np.float32(opaque), 0, 1)
    opaque = np.iinfo(alpha.dtype).max
    if alpha.min() == opaque:
        return colour
    laid = np.empty(colour.shape, colour.dtype)
    for rows in strips(*colour.shape[:2]):
        laid[rows] = (colour[rows].astype(np.uint32) * alpha[rows] + opaque // 2) // opaque
    return laid
