"""Read HEIC and AVIF, which share a container."""

import io

import imagecodecs
import numpy as np
import pillow_heif
from PIL.AvifImagePlugin import AvifImageFile

from dlmsvdd.images.formats.pillow import exif_orientation, from_pillow
from dlmsvdd.images.raster import Raster, check_size, fill_range


def read_heic(data: bytes) -> Raster:
    """Read the primary image. libheif applies the container's rotation, which the EXIF tag only repeats."""
    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    image = file[file.primary_index]
    check_size(*image.size)
    samples = np.array(image)[:, : image.size[0]]  # a copy, since libheif owns the buffer; rows may be padded
    white = 255 if samples.itemsize == 1 else 2 ** image.info["bit_depth"] - 1
    samples = fill_range(samples, white)
    return Raster(samples, premultiplied=image.premultiplied_alpha, white=white, more_frames=len(file) > 1)


def read_avif(data: bytes) -> Raster:
    with AvifImageFile(io.BytesIO(data)) as image:
        check_size(*image.size)
        # Pillow gives only 8 bits. imagecodecs gives all, but overruns its buffer when asked for one frame of many.
        bits = 8 if image.n_frames > 1 else pillow_heif.open_heif(io.BytesIO(data)).info["bit_depth"]
        if bits == 8:
            return from_pillow(image)
        samples = imagecodecs.avif_decode(data, numthreads=1)
        white = 255 if samples.itemsize == 1 else 2**bits - 1
        return Raster(fill_range(samples, white), orientation=exif_orientation(image), white=white)
