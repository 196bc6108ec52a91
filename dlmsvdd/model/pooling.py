"""Pooling: from the scores of an image's cells to one score for the image."""

import math
from bisect import bisect_left

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage
from torch import Tensor


class Pooling(BaseModel):
    """It is saved with the model, so the defaults apply to new models only."""

    tiles: int
    min_area: int  # in pixels of the original
    peak_share: float = 0.012  # the highest cells, this share of one tile's count, are an image's peak
    mean_weight: float = 0.25  # of the mean over all cells, beside the peak; it catches faint, wide faults
    area_weight: float = 0.5  # how much an e-fold wider defect adds to a score's excess over all good images
    filled_share: float = 0.125  # a cell is not scored if alignment made up this much of it and its surroundings

    def __call__(self, cells: Tensor, softness: float | None = None) -> Tensor:
        """(rows, columns) -> the image's score. With a `softness` it is the cells' soft maximum, and not their peak."""
        if softness is None:
            return self._blend(self._peak_sum(cells) / self.peak_count(cells), cells.mean())
        high = cells.max()
        return high + softness * ((cells - high) / softness).exp().sum().log()

    def as_peaks(self, cells: Tensor, background: float, softness: float | None) -> Tensor:
        """For each cell, the score of an image whose peak is made of such cells and whose other cells are good."""
        return self._blend(cells, background) if softness is None else cells + softness * self.peak_count(cells).log()

    def _blend(self, peak: Tensor, mean: Tensor | float) -> Tensor:
        return (peak + self.mean_weight * mean) / (1 + self.mean_weight)

    def peak_count(self, cells: Tensor) -> Tensor:
        """How many of these cells make the peak. It is a tensor so that an export works it out for each image."""
        count = torch.ones_like(cells, dtype=torch.float64).sum()
        return (count.new_tensor(self.peak_share) * count / self.tiles**2).round().clamp_min(1).to(cells.dtype)

    def suppress_small(self, cells: Tensor, original_area: int) -> Tensor:
        """Cap the cells at the highest level that a connected `min_area` of the original reaches."""
        if not self.min_area:
            return cells
        if (fewest := min(cells.numel(), math.ceil(cells.numel() * self.min_area / original_area))) <= 1:
            return cells

        def wide_enough(level: float) -> bool:
            areas, _ = ndimage.label(cells.numpy() >= level, np.ones((3, 3)))
            return bool(np.bincount(areas.ravel())[1:].max() >= fewest)

        levels = cells.flatten().sort(descending=True).values.tolist()
        return cells.clamp_max(levels[bisect_left(levels, True, key=wide_enough)])

    def with_area(self, score: Tensor, anomaly_map: Tensor, highest_good: float) -> Tensor:
        """Raise a score by its defect's area, since a cell's score levels off once the cell is all defect.

        Scores up to `highest_good` are left alone, and with them every threshold and p-value.
        """
        excess = (anomaly_map - highest_good).relu()
        extent = (excess.sum() / self._peak_sum(excess).clamp_min(1e-30)).clamp_min(1)
        return score + (score - highest_good).relu() * self.area_weight * extent.log()

    def _peak_sum(self, cells: Tensor) -> Tensor:
        ordered = cells.flatten().sort(descending=True).values
        return ordered.where(torch.arange(cells.numel(), device=cells.device) < self.peak_count(cells), 0).sum()
