"""Heat maps as pixels: resampled, cut into regions, and drawn over an image."""

import math

import numpy as np
from scipy import ndimage

from dlmsvdd.images.geometry import resample
from dlmsvdd.results import Region

FINENESS = 8  # regions are traced on a grid this many times finer than the heat map
CORE = 0.3  # a region's edge lies this far from the threshold to its peak, since a strong defect's halo is wide
FAINT = 1.0  # where the map barely reaches the level, or does not, a region is what lies this near its peak
MAX_REGIONS = 50


def find_regions(heat: np.ndarray, size: tuple[int, int], level: float, min_area: int) -> list[Region]:
    """The areas of an original of this size where `heat` is above `level`, highest first. The highest always counts."""
    fine = resample(heat, (min(size[0], FINENESS * heat.shape[0]), min(size[1], FINENESS * heat.shape[1])))
    fine = fine.astype(np.float64) - fine.max() + heat.max()  # resampling rounds the peak off
    level = min(level, fine.max() - FAINT)
    halos, count = ndimage.label(fine > level)
    peaks = np.array([math.inf, *ndimage.maximum(fine, halos, range(1, count + 1))])
    cores, _ = ndimage.label(fine >= level + CORE * (peaks[halos] - level))

    down, across = size[0] / fine.shape[0], size[1] / fine.shape[1]
    regions = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(cores), 1):
        inside = cores[rows, columns] == label
        box = (
            math.floor(columns.start * across),
            math.floor(rows.start * down),
            min(size[1], math.ceil(columns.stop * across)),
            min(size[0], math.ceil(rows.stop * down)),
        )
        area = max(1, round(inside.sum() * down * across))
        regions.append(Region(box=box, area=area, score=fine[rows, columns][inside].max()))
    regions.sort(key=lambda region: -region.score)
    return ([region for region in regions if region.area >= min_area] or regions[:1])[:MAX_REGIONS]
