"""Read PBM, PGM, PPM and PFM.

Only PBM is left to Pillow. It cuts deep colour to 8 bits, shifts the pixels after a header with Windows line ends,
refuses colour PFM, and takes a second for each megapixel of 12-bit grey. imagecodecs has no PNM codec.
"""

import re

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from dlmsvdd.images.formats.pillow import read_with
from dlmsvdd.images.raster import Raster, check_size, fill_range

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"P(.)" + _GAP + rb"(\d{1,10})" + _GAP + rb"(\d{1,10})" + _GAP + rb"([-+.\deE]{1,32})\s")


def read_pnm(data: bytes) -> Raster:
    if data[:2] in (b"P1", b"P4"):
        return read_with(PpmImageFile, data)
    header = _HEADER.match(data)
    if header is None:
        raise ValueError("the header is incomplete")
    magic = header[1]
    shape = int(header[3]), int(header[2]), 3 if magic in b"36F" else 1
    check_size(shape[1], shape[0])
    body = memoryview(data)[header.end() :]
    if b"\r\n" in header[0] and data.startswith(b"\r\n", header.end() - 1):  # a header written as Windows text
        body = body[1:]

    if magic in b"Ff":  # the sign of the scale gives the byte order, and rows run from the bottom
        return Raster(_binary(body, "<f4" if float(header[4]) < 0 else ">f4", shape)[::-1])
    white = int(header[4])
    if not 0 < white <= 65535:
        raise ValueError(f"its maximum value is {white}, outside 1 to 65535")
    samples = _text(body, shape) if magic in b"23" else _binary(body, "u1" if white <= 255 else ">u2", shape)
    if samples.max() > white or samples.min() < 0:
        raise ValueError(f"it holds values outside its declared range, 0 to {white}")
    more_frames = magic in b"56" and _HEADER.match(bytes(body[samples.nbytes :][:256]).lstrip()) is not None
    return Raster(fill_range(samples, white), white=white, more_frames=more_frames)


def _binary(body: memoryview, dtype: str, shape: tuple[int, int, int]) -> np.ndarray:
    size = shape[0] * shape[1] * shape[2] * np.dtype(dtype).itemsize
    if len(body) < size:
        raise EOFError(f"it holds {len(body):,} of {size:,} bytes of pixels")
    return np.frombuffer(body[:size], dtype).reshape(shape)


def _text(body: memoryview, shape: tuple[int, int, int]) -> np.ndarray:
    count = shape[0] * shape[1] * shape[2]
    samples = np.fromstring(re.sub(rb"#[^\r\n]*", b"", body).strip(), dtype=np.int32, sep=" ")
    if samples.size < count:
        raise EOFError(f"it holds {samples.size:,} of {count:,} values")
    return samples[:count].reshape(shape)
