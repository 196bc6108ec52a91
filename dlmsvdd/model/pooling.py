"""From the scores of an image's cells to one score."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

PEAK_SHARE = 0.012  # of one tile's cells make an image's peak
CONTEXT = 0.25  # the weight of the mean over all cells, beside the peak; it catches faint, wide faults
EXTENT = 0.5  # how much an e-fold wider defect adds to a score's excess over all good images


@dataclass(frozen=True)
class Pooling:
    tiles: int
    min_area: int  # in pixels of the original

    def peak_cells(self, cells: int) -> int:
        return max(1, round(PEAK_SHARE * cells / self.tiles**2))

    def __call__(self, cells: np.ndarray) -> float:
        return float(in_context(np.sort(cells, None)[-self.peak_cells(cells.size) :].mean(), float(cells.mean())))

    def sieve(self, cells: np.ndarray, pixels: int) -> np.ndarray:
        """The cells, cut down to the highest level that a connected `min_area` of the original's `pixels` reaches."""
        fewest = min(cells.size, math.ceil(cells.size * self.min_area / pixels))
        if fewest <= 1:
            return cells

        def wide_enough(level: float) -> bool:
            patches, _ = ndimage.label(cells >= level, np.ones((3, 3)))
            return bool(np.bincount(patches.ravel())[1:].max() >= fewest)

        levels = np.sort(cells, None)[::-1].tolist()
        return np.asarray(cells.clip(max=levels[bisect_left(levels, True, key=wide_enough)]))

    def with_extent(self, score: float, heat: np.ndarray, highest_good: float) -> float:
        """A cell's score levels off once the cell is all defect, so beyond every good image the area counts too.

        Scores up to `highest_good` are left alone, and with them every threshold and p-value.
        """
        excess = np.sort(heat - highest_good, None).clip(0)
        if score <= highest_good or not excess.any():
            return score
        width = excess.sum() / excess[-self.peak_cells(heat.size) :].sum()
        return highest_good + (score - highest_good) * (1 + EXTENT * math.log(width))


def in_context(peak: np.ndarray, mean: float) -> np.ndarray:
    return (peak + CONTEXT * mean) / (1 + CONTEXT)
