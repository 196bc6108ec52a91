"""From decoded pixels to the network's input. Nothing is padded, and only a region of interest is cut out."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from dlmsvdd.features.align import cut, filled_in, warp
from dlmsvdd.images.geometry import Box, Size
from dlmsvdd.images.intensity import IntensityScale
from dlmsvdd.images.pose import Pose


@dataclass(frozen=True)
class NetworkInput:
    """One image, resized and normalised."""

    whole: Tensor  # (3, height, width)
    detail: Tensor  # what tiles are cut from: `tiles` times as high and as wide; the same tensor without tiles
    filled: Tensor | None = None  # (1, height, width): 1 where alignment has mirrored pixels in
    pose: Pose | None = None  # where the part was, if the model aligns

    def flipped(self, axes: tuple[int, ...]) -> "NetworkInput":
        whole = self.whole.flip(axes)
        return replace(self, whole=whole, detail=whole if self.detail is self.whole else self.detail.flip(axes))


class Preprocessing(BaseModel):
    """How a model prepares its images. It is saved with the model, so the defaults apply to new models only."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    intensity: IntensityScale
    size: int | tuple[int, int]
    stride: int
    tiles: int
    roi: Box | None = None
    ignore_boxes: tuple[Box, ...] = ()
    fill: Literal["reflection", "border"] = "reflection"  # of what an aligned image lacks at its edges
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    min_side: int = 32  # most networks halve their input five times
    max_brightness: float = 100.0  # times white. Far brighter floats would overflow inside the network
    ignored_grey: float = 0.5  # what lies under the ignore mask is painted this
    tile_margin: int = 3  # cells dropped at a tile's inner edges, where the network saw padding and not its neighbour

    def input_size(self, original: Size) -> Size:
        """The size to resize an original to, in whole cells. A single number keeps the original's aspect ratio."""
        if isinstance(self.size, tuple):
            rows, columns = (max(1, round(side / self.stride)) for side in self.size)
        else:  # in tensors, so that an export works it out for each image
            cells, fewest = self.size / self.stride, math.ceil(self.min_side / self.stride)
            height, width, side = (torch.full((), n, dtype=torch.float64, device="cpu") for n in (*original, cells))
            stretch = (height / width).sqrt().clamp(fewest / cells, max(1, cells / fewest))  # a thin strip is widened
            rows, columns = torch.stack([side * stretch, side / stretch]).round().clamp(min=fewest).long().tolist()
            for count in rows, columns:
                torch._check(count >= fewest)  # which the exporter cannot see for itself
        return rows * self.stride, columns * self.stride

    def planes(self, unit: Tensor) -> Tensor:
        """(height, width, 1 or 3) floats with black at 0 and white at 1 -> (1, channels, height, width), in place."""
        return unit.clamp_(-self.max_brightness, self.max_brightness).permute(2, 0, 1)[None]

    def hidden(self, ignored: Tensor | None, original: Size) -> Tensor | None:
        """What the ignore mask and the ignored boxes cover of an original, if anything: (1, 1, height, width)."""
        masks = []
        if ignored is not None:
            masks.append(F.interpolate(ignored[None, None].to(torch.uint8), original, mode="nearest-exact").bool())
        for x0, y0, x1, y1 in self.ignore_boxes:
            y, x = (torch.arange(side, device="cpu") for side in original)
            masks.append(((y >= y0) & (y < y1))[None, None, :, None] & ((x >= x0) & (x < x1)))
        return reduce(torch.logical_or, masks) if masks else None

    def __call__(
        self, unit: Tensor, ignored: Tensor | None, size: Size | None = None, matrix: Tensor | None = None
    ) -> NetworkInput:
        """Prepare what `planes` gave, and overwrite it on the way.

        `matrix` moves the part to its usual pose. `ignored` is a mask that is stretched over the image in that pose.
        `size` overrides `input_size`.
        """
        original = unit.shape[2], unit.shape[3]
        unit = cut(unit, self.roi) if matrix is None else warp(unit, matrix, self.roi, fill=self.fill)
        if (hidden := self.hidden(ignored, original)) is not None:
            unit.masked_fill_(cut(hidden, self.roi), self.ignored_grey)
        height, width = size or self.input_size((unit.shape[2], unit.shape[3]))
        mean, std = (unit.new_tensor(values)[:, None, None] for values in (self.mean, self.std))
        channels = torch.arange(3, device=unit.device) * (unit.shape[1] // 3)  # grey is repeated

        def resized(times: int) -> Tensor:
            pixels = F.interpolate(unit, (height * times, width * times), mode="bicubic", antialias=True)
            return (pixels[0].index_select(0, channels) - mean) / std

        whole = resized(1)
        filled = None
        if matrix is not None and self.fill == "reflection":  # the other fill is in all the training images too
            filled = filled_in(matrix, self.roi, original, (height, width))
        return NetworkInput(whole, whole if self.tiles == 1 else resized(self.tiles), filled)

    def colours(self, image: NetworkInput) -> Tensor:
        """The resized image with black at 0 and white at 1 again."""
        mean, std = (image.whole.new_tensor(values)[:, None, None] for values in (self.mean, self.std))
        return torch.addcmul(mean, image.whole, std)
