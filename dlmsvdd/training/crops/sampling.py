"""Drawing the crops that the network trains on: good ones, and ones with a known or a synthetic defect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dlmsvdd.training.crops.defects import KnownDefect, move_defect
from dlmsvdd.training.crops.pixels import Place, busy_places, window, zoomed
from dlmsvdd.training.crops.synthetic import add_defect

HARD_SHARE = 0.5  # of the good crops, once hard places are known
KNOWN_SHARE = 0.7  # of the faulty crops, where there are known defects
WIDE_SHARE = 0.3  # of a wide defect's turns. The rest go to synthetic ones, or the network stops seeing small faults
MOVED_SHARE, HOSTS = 0.4, 4  # of the known defects; and the good crops to choose a host from
ZOOM, MOVED_ZOOM = 1.3, 1.65
ATTEMPTS = 10  # at a synthetic defect that shows
BRIGHTNESS, CONTRAST = 0.15, 0.075  # standard deviations of their logarithms


class Crop(NamedTuple):
    pixels: np.ndarray  # (3, side, side)
    mask: np.ndarray  # (side, side): how much of each pixel is faulty
    rest_is_good: bool = True


class GoodImage:
    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels, self.places = pixels, busy_places(pixels)


@dataclass
class CropSampler:
    good: Sequence[GoodImage]
    side: int
    defects: list[KnownDefect] = field(default_factory=list)  # each entry is drawn equally often
    hard: list[tuple[int, int, int]] = field(default_factory=list)  # image, row and column of high-scoring good places

    def batch(self, count: int, rng: np.random.Generator) -> list[Crop]:
        """`count` faulty crops, then as many good ones, all flipped and relit at random."""
        return [_varied(draw(rng), rng) for draw in (self._faulty, self._good) for _ in range(count)]

    def _good(self, rng: np.random.Generator) -> Crop:
        if self.hard and rng.random() < HARD_SHARE:
            number, row, column = self.hard[rng.integers(len(self.hard))]
            image, place = self.good[number], (row, column)
        else:
            image, place = self._any_place(rng)
        # Resizing blurs, and a defect without a mask brings no good cells that are blurred as it is. Unless some good
        # crops are resized too, the network learns to look for the blur.
        if not all(each.masked for each in self.defects) and rng.random() < KNOWN_SHARE:
            pixels = zoomed(image.pixels, place, self.side, ZOOM, rng)
        else:
            pixels, _ = self._around(image, place, rng)
        return Crop(pixels, np.zeros_like(pixels[0]))

    def _faulty(self, rng: np.random.Generator) -> Crop:
        if self.defects and rng.random() < KNOWN_SHARE:
            defect = self.defects[rng.integers(len(self.defects))]
            if defect.wide and rng.random() > WIDE_SHARE:
                return self._synthetic(rng)
            if rng.random() >= MOVED_SHARE:
                return Crop(*defect.cut(self.side, ZOOM, rng), defect.masked)
            turns, hosts = int(rng.integers(4)), [self._anywhere(rng)[0] for _ in range(HOSTS)]
            pixels, mask = (np.rot90(each, turns, (-2, -1)) for each in defect.cut(self.side, MOVED_ZOOM, rng))
            if moved := move_defect(pixels, mask, hosts, rng):
                return Crop(*moved)
        return self._synthetic(rng)

    def _synthetic(self, rng: np.random.Generator) -> Crop:
        """A crop with one defect, and often a second, which costs the network nothing more."""
        for _ in range(ATTEMPTS):
            pixels, place = self._anywhere(rng)
            if first := add_defect(pixels, place, self._anywhere(rng)[0], rng):
                second = add_defect(first[0], busy_places(pixels).draw(rng), self._anywhere(rng)[0], rng)
                return Crop(second[0], np.maximum(first[1], second[1])) if second else Crop(*first)
        return Crop(pixels, np.zeros_like(pixels[0]))

    def _anywhere(self, rng: np.random.Generator) -> tuple[np.ndarray, Place]:
        return self._around(*self._any_place(rng), rng)

    def _any_place(self, rng: np.random.Generator) -> tuple[GoodImage, Place]:
        image = self.good[int(rng.integers(len(self.good)))]
        return image, image.places.draw(rng)

    def _around(self, image: GoodImage, place: Place, rng: np.random.Generator) -> tuple[np.ndarray, Place]:
        """A crop that holds a place off centre, and where that place is in it."""
        row, column = place + rng.integers(-(self.side // 3), self.side // 3 + 1, 2)
        pixels, (top, left) = window(image.pixels, (row, column), self.side)
        return pixels, (place[0] - top, place[1] - left)


def _varied(crop: Crop, rng: np.random.Generator) -> Crop:
    """Flips do no harm where direction matters, since the label-free scorers never see them."""
    axes = tuple(axis for axis in (-2, -1) if rng.random() < 0.5)
    pixels, mean = np.flip(crop.pixels, axes), crop.pixels.mean()
    relit = ((pixels - mean) * math.exp(rng.normal(0, CONTRAST)) + mean) * math.exp(rng.normal(0, BRIGHTNESS))
    saturated = relit.clip(min(0, pixels.min()), max(1, pixels.max()))
    return Crop(saturated, np.flip(crop.mask, axes), crop.rest_is_good)
