"""Test pictures, and writers for the files that no library here makes."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

HEIGHT, WIDTH = 48, 80


def scene() -> np.ndarray:
    """Smooth uint8 RGB with no symmetry, so that a flip, a turn or swapped channels shows."""
    y, x = np.mgrid[0 : 1 : HEIGHT * 1j, 0 : 1 : WIDTH * 1j]
    return np.rint(255 * np.dstack([x, y, 0.5 + 0.4 * np.sin(5 * x + 3 * y)])).astype(np.uint8)


def twelve_bit(channels: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 4096, (HEIGHT, WIDTH, channels), dtype=np.uint16)


def saved(image: Image.Image | np.ndarray, format: str, **options) -> bytes:
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, format, **options)
    return buffer.getvalue()


def tiff(array: np.ndarray, **options) -> bytes:
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def heic(array: np.ndarray, mode: str, **options) -> bytes:
    buffer = io.BytesIO()
    pillow_heif.encode(mode, array.shape[1::-1], array.tobytes(), buffer, quality=95, chroma=444, **options)
    return buffer.getvalue()


def png_chunks(width, height, depth, colour_type, rows: bytes, **extra: bytes) -> bytes:
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = {"IHDR": header, **extra, "IDAT": zlib.compress(rows), "IEND": b""}
    tagged = [name.encode() + body for name, body in chunks.items()]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in tagged)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png16(array: np.ndarray, **extra: bytes) -> bytes:
    height, width, channels = array.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    return png_chunks(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], rows, **extra)


def pnm(array: np.ndarray, white: int) -> bytes:
    height, width, channels = array.shape
    header = f"P{5 if channels == 1 else 6}\n# a comment\n{width} {height}\n{white}\n"
    return header.encode() + array.astype(">u2" if white > 255 else "u1").tobytes()


def orientation_exif(orientation: int) -> bytes:
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def distance(pixels: np.ndarray, expected: np.ndarray) -> float:
    """Mean difference in 8-bit grey levels between two pictures that each fill their type's range."""
    assert pixels.shape == expected.shape
    first, second = (array * (255 / np.iinfo(array.dtype).max) for array in (pixels, expected))
    return float(np.abs(first - second).mean())
