"""Pixels as a file that decodes to the very same values."""

import io

import numpy as np
import tifffile
from PIL import Image


def encode(pixels: np.ndarray) -> tuple[bytes, str]:
    """Take (H, W) or (H, W, C) pixels. Returns the file's bytes and its suffix: a PNG for 8 bits, or else a TIFF."""
    buffer, flat = io.BytesIO(), pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype == np.uint8:
        Image.fromarray(flat).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue(), ".png"
    tifffile.imwrite(buffer, flat, photometric="rgb" if flat.ndim == 3 else "minisblack")
    return buffer.getvalue(), ".tif"
