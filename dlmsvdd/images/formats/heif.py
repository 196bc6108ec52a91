"""HEIC and AVIF, which share a container."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
from PIL.AvifImagePlugin import AvifImageFile

from dlmsvdd.images.formats import boxes
from dlmsvdd.images.formats.pillow import exif_orientation, from_pillow
from dlmsvdd.images.raster import Raster, check_size, fill_range


def read_heic(data: bytes) -> Raster:
    """The primary image. libheif applies the container's rotation, which the EXIF tag only repeats."""
    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    image = file[file.primary_index]
    check_size(*image.size)
    samples = np.array(image)[:, : image.size[0]]  # a copy, since libheif owns the buffer; rows may be padded
    white = 255 if samples.itemsize == 1 else 2 ** image.info["bit_depth"] - 1
    return Raster(fill_range(samples, white), premultiplied=image.premultiplied_alpha)


def read_avif(data: bytes) -> Raster:
    data = _merge_property_maps(data)
    with AvifImageFile(io.BytesIO(data)) as image:
        check_size(*image.size)
        bits = _av1_depth(data)
        # Pillow gives only 8 bits. imagecodecs gives all, but overruns its buffer when asked for one frame of many.
        if bits == 8 or image.n_frames > 1:
            return from_pillow(image)
        samples = imagecodecs.avif_decode(data, numthreads=1)
        white = 255 if samples.itemsize == 1 else 2**bits - 1
        return Raster(fill_range(samples, white), orientation=exif_orientation(image))


def _av1_depth(data: bytes) -> int:
    """The bit depth in the first codec configuration, which writers give to the colour image."""
    config = boxes.find(data, b"meta", b"iprp", b"ipco", b"av1C")
    flags = data[config.body + 2] if config else 0
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def _merge_property_maps(data: bytes) -> bytes:
    """Join the `ipma` boxes that early encoders wrote for each item, which libavif refuses.

    A `free` box takes up the bytes saved, so that every offset in the file stays true.
    """
    parent = boxes.find(data, b"meta", b"iprp")
    if parent is None or parent.end > len(data):
        return data
    inside = list(boxes.children(data, parent))
    maps = [box for box in inside if box.kind == b"ipma"]
    versions = {data[box.body : box.body + 4] for box in maps}
    if len(maps) < 2 or len(versions) > 1:
        return data
    count = sum(struct.unpack_from(">I", data, box.body + 4)[0] for box in maps)
    entries = b"".join(data[box.body + 8 : box.end] for box in maps)
    others = b"".join(data[box.start : box.end] for box in inside if box.kind != b"ipma")
    merged = _box(b"iprp", others + _box(b"ipma", versions.pop() + struct.pack(">I", count) + entries))
    padding = _box(b"free", bytes(parent.end - parent.start - len(merged) - 8))
    return data[: parent.start] + merged + padding + data[parent.end :]


def _box(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I4s", len(body) + 8, kind) + body
