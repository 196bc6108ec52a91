"""The one image decoder, for training and scoring alike."""

import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from dlmsvdd.errors import ImageError
from dlmsvdd.images import limits
from dlmsvdd.images.formats import heif, jpeg2000, pillow, png, pnm, signatures, tiff
from dlmsvdd.images.masks import marked_pixels, resize_mask
from dlmsvdd.images.raster import Raster, check_size

ImageSource = str | os.PathLike | bytes | Image.Image | np.ndarray

_READERS: dict[str, Callable[[bytes], Raster]] = {
    "JPEG": pillow.read_jpeg,
    "PNG": png.read_png,
    "TIFF": tiff.read_tiff,
    "BMP": pillow.read_bmp,
    "WebP": pillow.read_webp,
    "GIF": pillow.read_gif,
    "PNM": pnm.read_pnm,
    "JPEG 2000": jpeg2000.read_jpeg2000,
    "AVIF": heif.read_avif,
    "HEIC": heif.read_heic,
}

_CUT_BY_PILLOW = {"PNG", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF"}  # formats that can be deeper than it loads them
_CALLERS_IMAGES = threading.Lock()  # a lazy Pillow image has one file position, and may be in a batch twice


def decode(source: ImageSource) -> np.ndarray:
    """Read a path, a file's bytes, a Pillow image or an (H, W) or (H, W, C) array.

    Returns a new upright array of shape (H, W, 1) or (H, W, 3) and type uint8, uint16 or float32. Values are in the
    source's own units, and transparency is laid over black. Raises ``ImageError``, whose message names no file.
    """
    with _refusing("the image"):
        pixels = _read(source).picture()
    return pixels.copy() if isinstance(source, np.ndarray) and np.may_share_memory(pixels, source) else pixels


def decode_mask(source: ImageSource, size: tuple[int, int]) -> np.ndarray:
    """Read the mask of an image of ``size`` (height, width) as a bool array of that shape, true on the defect."""
    with _refusing("the mask"):
        return resize_mask(marked_pixels(_read(source)), size)


@contextmanager
def _refusing(subject: str) -> Iterator[None]:
    """Codecs report bad data with every kind of exception."""
    try:
        yield
    except ImageError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise ImageError(f"{subject} is too large to decode") from error
    except Exception as error:
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise ImageError(f"{subject} is damaged, truncated or of an unsupported kind: {detail}") from error


def _read(source: ImageSource) -> Raster:
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        return _from_callers_image(source)
    if isinstance(source, str | os.PathLike):
        return _from_bytes(_file_bytes(Path(os.fsdecode(source))))
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source))
    raise ImageError(f"expected a path, bytes, a Pillow image or a NumPy array, not {type(source).__name__}")


def _from_bytes(data: bytes) -> Raster:
    name = _allowed_format(data[: signatures.HEAD_BYTES], len(data))
    with _refusing(f"the {name} file"):
        return _READERS[name](data)


def _allowed_format(head: bytes, size: int) -> str:
    if size > limits.MAX_IMAGE_BYTES:
        raise ImageError(f"the file is too large: {limits.over_limit(size, limits.MAX_IMAGE_BYTES)}")
    name = signatures.identify(head)
    if name is None:
        raise ImageError(signatures.why_not_allowed(head))
    return name


def _file_bytes(path: Path) -> bytes:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):  # opening a pipe would wait for ever
            raise ImageError("it is a folder, not an image" if stat.S_ISDIR(mode) else "it is not a regular file")
        with path.open("rb") as file:
            return _stream_bytes(file)
    except FileNotFoundError as error:
        raise ImageError("the file does not exist") from error
    except OSError as error:
        raise ImageError(f"the file cannot be read: {error.strerror}") from error


def _stream_bytes(stream: IO[bytes]) -> bytes:
    stream.seek(0, os.SEEK_END)
    size = stream.tell()
    stream.seek(0)
    _allowed_format(stream.read(signatures.HEAD_BYTES), size)
    stream.seek(0)
    return stream.read(size)


def _from_callers_image(image: Image.Image) -> Raster:
    with _CALLERS_IMAGES:
        if not (isinstance(image, ImageFile.ImageFile) and image.tile):  # its pixels are in memory
            return pillow.from_pillow(image)
        if image.fp is None or getattr(image.fp, "closed", False):
            raise ImageError("the Pillow image was closed before it was loaded")
        if image.format not in _CUT_BY_PILLOW or image.tell() != 0:
            return pillow.from_pillow(image)
        position = image.fp.tell()
        try:
            data = _stream_bytes(image.fp)
        finally:
            image.fp.seek(position)
    return _from_bytes(data)


def _from_array(array: np.ndarray) -> Raster:
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        raise ImageError(f"an array of shape {array.shape} has its channels first; pass array.transpose(1, 2, 0)")
    if array.ndim not in (2, 3) or (array.ndim == 3 and not 1 <= array.shape[2] <= 4):
        raise ImageError(f"an array must have shape (H, W) or (H, W, C) with 1 to 4 channels, not {array.shape}")
    check_size(array.shape[1], array.shape[0])
    return Raster(np.asarray(array))
