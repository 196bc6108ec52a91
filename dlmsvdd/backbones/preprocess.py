"""From decoded pixels to the network's input. Nothing is padded, and only a region of interest is cut out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from dlmsvdd.alignment.warp import cut, filled_in, warp
from dlmsvdd.arrays import Array, in_numpy, namespace
from dlmsvdd.images.geometry import Box, Size
from dlmsvdd.images.intensity import IntensityScale


class NetworkInput(NamedTuple):
    """One image, resized and normalised for one network."""

    whole: Array  # (3, height, width)
    detail: Array  # what tiles are cut from: `tiles` times as high and as wide; the same array without tiles


@dataclass(frozen=True)
class Prepared:
    """One image, ready for the networks. It holds NumPy arrays, except while an export traces it."""

    inputs: list[NetworkInput]
    filled: Array | None = None  # (1, height, width): 1 where alignment has mirrored pixels in


class InputFormat(BaseModel):
    """What one network takes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: int | tuple[int, int]
    stride: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def normalised(self, colours: Array) -> Array:
        """From pixels with black at 0 and white at 1, (..., 3, height, width)."""
        mean, std = (namespace(colours).like(values, colours)[:, None, None] for values in (self.mean, self.std))
        return (colours - mean) / std

    def colours(self, pixels: Array) -> Array:
        """The reverse of `normalised`."""
        mean, std = (namespace(pixels).like(values, pixels)[:, None, None] for values in (self.mean, self.std))
        return pixels * std + mean


class Preprocessing(BaseModel):
    """How a model prepares its images. It is saved with the model, so the defaults apply to new models only."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    intensity: IntensityScale
    formats: list[InputFormat]  # one for each network
    tiles: int
    roi: Box | None = None
    ignore_boxes: tuple[Box, ...] = ()
    fill: Literal["reflection", "border"] = "reflection"  # of what an aligned image lacks at its edges
    min_side: int = 32  # most networks halve their input five times
    max_brightness: float = 100.0  # times white. Far brighter floats would overflow inside the network
    ignored_grey: float = 0.5  # what lies under the ignore mask is painted this
    tile_margin: int = 3  # cells dropped at a tile's inner edges, where the network saw padding and not its neighbour

    def input_sizes(self, original: Size, xp: Any = in_numpy) -> list[Size]:
        """The size that each network sees an original at, in whole cells. A single number keeps its aspect ratio."""
        sizes = []
        for each in self.formats:
            if isinstance(each.size, tuple):
                rows, columns = (max(1, round(side / each.stride)) for side in each.size)
            else:
                cells, fewest = each.size / each.stride, math.ceil(self.min_side / each.stride)
                height, width, side = map(xp.number, (*original, cells))
                stretch = xp.sqrt(height / width).clip(fewest / cells, max(1.0, cells / fewest))  # a strip is widened
                rows, columns = xp.counts(xp.stack([side * stretch, side / stretch]), fewest)
            sizes.append((rows * each.stride, columns * each.stride))
        return sizes

    def planes(self, unit: Array, bounded: bool = False) -> Array:
        """(height, width, 1 or 3) floats with black at 0 and white at 1 -> (1, channels, height, width).

        `bounded` says that no value is brighter than white, as in every 8-bit image.
        """
        unit = unit if bounded else unit.clip(-self.max_brightness, self.max_brightness)
        return namespace(unit).transpose(unit, (2, 0, 1))[None]

    def hidden(self, ignored: np.ndarray | None, original: Size, xp: Any = in_numpy) -> Array | None:
        """What the ignore mask and the ignored boxes cover of an original, if anything: (1, 1, height, width)."""
        found = None
        if ignored is not None:
            found = xp.resize(xp.asarray(ignored.astype(np.uint8))[None, None], original, "nearest-exact") > 0
        for x0, y0, x1, y1 in self.ignore_boxes:
            y, x = (xp.arange(side, device="cpu") for side in original)
            box = ((y >= y0) & (y < y1))[None, None, :, None] & ((x >= x0) & (x < x1))
            found = box if found is None else found | box
        return found

    def __call__(
        self, unit: Array, ignored: np.ndarray | None, sizes: Sequence[Size] | None = None, matrix: Array | None = None
    ) -> Prepared:
        """Prepare what `planes` gave.

        `matrix` moves the part to its usual pose. `ignored` is a mask that is stretched over the image in that pose.
        `sizes` overrides `input_sizes`.
        """
        xp, original = namespace(unit), (unit.shape[2], unit.shape[3])
        unit = cut(unit, self.roi) if matrix is None else warp(unit, matrix, self.roi, fill=self.fill)
        if (hidden := self.hidden(ignored, original, xp)) is not None:
            unit = xp.where(cut(hidden, self.roi), xp.like(self.ignored_grey, unit), unit)
        sizes = sizes or self.input_sizes((unit.shape[2], unit.shape[3]), xp)
        return self.resized(lambda to: xp.resize(unit, to, "bicubic", antialias=True), sizes, original, matrix)

    def resized(
        self, resize: Callable[[Size], Array], sizes: Sequence[Size], original: Size, matrix: Array | None
    ) -> Prepared:
        """The networks' inputs of these `sizes`, from a function that gives what is inspected at any size."""

        def at(times: int) -> list[Array]:
            # The last network sees the most detail, so the original is read only for that one.
            *others, last = ((height * times, width * times) for height, width in sizes)
            xp = namespace(largest := resize(last))
            images = [*(xp.resize(largest, size, "bicubic", antialias=True) for size in others), largest]
            channels = xp.arange(3, device="cpu") * (largest.shape[1] // 3)  # grey is repeated
            return [each.normalised(xp.select(x[0], 0, channels)) for each, x in zip(self.formats, images, strict=True)]

        wholes, filled = at(1), None
        if matrix is not None and self.fill == "reflection":  # the other fill is in all the training images too
            filled = filled_in(matrix, self.roi, original, sizes[0])
        return Prepared(list(map(NetworkInput, wholes, wholes if self.tiles == 1 else at(self.tiles))), filled)
