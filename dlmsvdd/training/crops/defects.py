"""Known defects as the crops use them: cut out at varied sizes, and moved onto good parts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from dlmsvdd.training.crops.pixels import Places, blur, denormalised, zoomed
from dlmsvdd.training.mining import Fault
from dlmsvdd.training.training_set import TrainingSet

FAINTEST = 0.6  # the lowest opacity of a moved defect
MIN_CHANGE, MIN_AREA = 6 / 255, 3
WIDE = 0.5  # a mask that fills more than this of a crop marks a wide defect


@dataclass(frozen=True)
class KnownDefect:
    image: int
    layers: np.ndarray  # the three channels, then how much of each pixel is faulty
    places: Places  # the faulty ones
    masked: bool  # whether the rest of the image is known to be good
    wide: bool = False

    @classmethod
    def read(cls, data: TrainingSet, fault: Fault, side: int) -> "KnownDefect":
        """Without a mask, the fault is the cells that the label-free scorer found.

        So it is with a wide one. Most of a stain or an uneven area looks good through a crop of this `side`.
        """
        steps, mask = data.extractor.preprocessing, data.mask(fault.image)
        pixels = denormalised(data.network_input(fault.image).detail, steps)
        share = _share(mask, pixels) if mask is not None and mask.any() else None  # an empty mask says nothing
        wide = share is not None and bool(ndimage.uniform_filter(share[0], side, mode="constant").max() > WIDE)
        masked = share is not None and not wide
        if share is None or wide:
            cells = np.zeros(np.floor_divide(pixels.shape[1:], steps.stride), bool)
            cells.flat[fault.cells.tolist()] = True
            share = _share(cells, pixels)
        return cls(fault.image, np.concatenate([pixels, share], dtype=np.float16), Places(share[0]), masked, wide)

    def cut(self, side: int, zoom: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A crop that holds some of the fault, enlarged or shrunk up to `zoom`-fold, and its mask."""
        layers = zoomed(self.layers, self.places.draw(rng), side, zoom, rng)
        return layers[:3], layers[3]


def move_defect(
    crop: np.ndarray, mask: np.ndarray, hosts: Sequence[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Lay a defect on the good crop that best matches its surroundings, at that crop's brightness.

    Returns the new crop and its mask, or None if the defect does not show there.
    """
    opacity = blur(ndimage.maximum_filter(mask, 5), 1.5)
    rim = blur(opacity, 4) * (1 - opacity)
    host = min(hosts, key=lambda each: float((np.abs(each - crop) * rim).sum()))
    if rim.sum() > 1:
        theirs, ours = ((each * rim).sum((1, 2), keepdims=True) / rim.sum() for each in (host, crop))
        crop = crop * np.clip((np.abs(theirs) + 0.05) / (np.abs(ours) + 0.05), 0.5, 2)
    change = opacity * rng.uniform(FAINTEST, 1) * (crop - host)
    mask = mask * (ndimage.maximum_filter(np.abs(change).max(0), 5) > MIN_CHANGE)
    return (host + change, mask) if mask.sum() > MIN_AREA else None


def _share(mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """How much of each pixel is faulty, from 0 to 1: (1, rows, columns)."""
    share = F.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), (pixels.shape[1], pixels.shape[2]))
    return (share / share.max()).numpy()
