"""From decoded pixels to the network's input. Nothing is padded, and only a region of interest is cut out."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from dlmsvdd.images.geometry import Box, Size
from dlmsvdd.images.intensity import IntensityScale


@dataclass(frozen=True)
class NetworkInput:
    """One image, resized and normalised."""

    whole: Tensor  # (3, height, width)
    detail: Tensor  # what tiles are cut from: `tiles` times as high and as wide; the same tensor without tiles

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

    def __call__(self, unit: Tensor, ignored: Tensor | None, size: Size | None = None) -> NetworkInput:
        """Prepare (height, width, 1 or 3) floats that have black at 0 and white at 1, and overwrite them on the way.

        `ignored` is a mask that is stretched over the image. `size` overrides `input_size`.
        """
        original = unit.shape[0], unit.shape[1]
        unit = unit.clamp_(-self.max_brightness, self.max_brightness).permute(2, 0, 1)[None]
        if ignored is not None:
            stretched = F.interpolate(ignored[None, None].to(torch.uint8), original, mode="nearest-exact")
            unit.masked_fill_(stretched.bool(), self.ignored_grey)
        if self.roi:  # by indices, which an export refuses to run out of bounds, where it would cut a slice short
            for axis, ends in (2, self.roi[1::2]), (3, self.roi[::2]):
                unit = unit.index_select(axis, torch.arange(*ends, device=unit.device))
        height, width = size or self.input_size((unit.shape[2], unit.shape[3]))
        mean, std = (unit.new_tensor(values)[:, None, None] for values in (self.mean, self.std))
        channels = torch.arange(3, device=unit.device) * (unit.shape[1] // 3)  # grey is repeated

        def resized(times: int) -> Tensor:
            pixels = F.interpolate(unit, (height * times, width * times), mode="bicubic", antialias=True)
            return (pixels[0].index_select(0, channels) - mean) / std

        whole = resized(1)
        return NetworkInput(whole, whole if self.tiles == 1 else resized(self.tiles))

    def grey(self, image: NetworkInput) -> Tensor:
        """The resized image in grey, with black at 0 and white at 1 again."""
        return torch.tensordot(image.whole.new_tensor(self.std), image.whole, 1).add_(sum(self.mean)).div_(3)
