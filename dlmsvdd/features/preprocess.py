"""From decoded pixels to a network's input. Nothing is cropped or padded."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from dlmsvdd.features.views import Size
from dlmsvdd.images.intensity import IntensityScale
from dlmsvdd.images.statistics import Look, look_at

SHORTEST_SIDE = 32  # most networks halve their input five times
BRIGHTEST = 100.0  # times white. Far brighter floats would overflow inside the network


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    intensity: IntensityScale
    size: int | tuple[int, int]
    stride: int
    tiles: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def input_size(self, original: Size) -> Size:
        """Whole cells: of the given size, or for a number, with its square's area and the original's aspect ratio."""
        if isinstance(self.size, tuple):
            rows, columns = (max(1, round(side / self.stride)) for side in self.size)
        else:
            cells, stretch = self.size / self.stride, math.sqrt(original[0] / original[1])
            fewest = math.ceil(SHORTEST_SIDE / self.stride)
            stretch = min(max(stretch, fewest / cells), max(1, cells / fewest))  # a thin strip is widened
            rows, columns = max(fewest, round(cells * stretch)), max(fewest, round(cells / stretch))
        return rows * self.stride, columns * self.stride


@dataclass(frozen=True)
class Frame:
    whole: Tensor  # (3, height, width)
    detail: Tensor  # `tiles` times as high and as wide; the same tensor without tiles
    size: Size  # of the original
    look: Look

    def flipped(self, axes: tuple[int, ...]) -> "Frame":
        whole = self.whole.flip(axes)
        return replace(self, whole=whole, detail=whole if self.detail is self.whole else self.detail.flip(axes))


def prepare(pixels: np.ndarray, settings: Preprocessing, ignored: Tensor | None) -> Frame:
    """`ignored` is a mask that is stretched over the image. What lies under it is painted grey."""
    size = pixels.shape[0], pixels.shape[1]
    unit = torch.from_numpy(settings.intensity.to_unit(pixels)).clamp_(-BRIGHTEST, BRIGHTEST).permute(2, 0, 1)[None]
    if ignored is not None:
        unit.masked_fill_(stretch_mask(ignored, size), 0.5)
    height, width = settings.input_size(size)
    whole = F.interpolate(unit, (height, width), mode="bicubic", antialias=True)[0]
    mean, std = (whole.new_tensor(values)[:, None, None] for values in (settings.mean, settings.std))
    detail = normalised = (whole - mean) / std
    if settings.tiles > 1:
        large = (height * settings.tiles, width * settings.tiles)
        detail = (F.interpolate(unit, large, mode="bicubic", antialias=True)[0] - mean) / std
    return Frame(normalised, detail, size, look_at(whole, size))


def stretch_mask(mask: Tensor, size: Size) -> Tensor:
    if mask.shape == size:
        return mask.bool()
    return F.interpolate(mask[None, None].to(torch.uint8), size, mode="nearest-exact")[0, 0].bool()
