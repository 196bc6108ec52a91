"""Pixels as crops are cut from them: NumPy arrays of (3, height, width), with black at 0 and white at 1."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from dlmsvdd.features.preprocess import Preprocessing

Place = tuple[int, int]  # a pixel's row and column
BUSY_SHARE, BUSY_STEP = 0.7, 4


def denormalised(inputs: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """In half precision, since training keeps many images."""
    return steps.colours(inputs).astype(np.float16)


def normalised(pixels: np.ndarray, steps: Preprocessing) -> np.ndarray:
    return np.asarray((pixels - _by_channel(steps.mean)) / _by_channel(steps.std))


def _by_channel(values: tuple[float, float, float]) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None]


def blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter(pixels, sigma, truncate=3, axes=(-2, -1)))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def window(pixels: np.ndarray, middle: Place, side: int) -> tuple[np.ndarray, Place]:
    """The square around a place, moved to lie inside the image, and its top left corner. A thin image is padded."""
    top, left = (max(0, min(at - side // 2, size - side)) for at, size in zip(middle, pixels.shape[1:], strict=True))
    cut = pixels[:, top : top + side, left : left + side].astype(np.float32)
    return np.pad(cut, ((0, 0), (0, side - cut.shape[1]), (0, side - cut.shape[2])), "edge"), (top, left)


def zoomed(layers: np.ndarray, place: Place, side: int, zoom: float, rng: np.random.Generator) -> np.ndarray:
    """A crop that holds a place off centre, enlarged or shrunk up to `zoom`-fold."""
    span = round(side * log_uniform(rng, 1 / zoom, zoom))
    row, column = place + rng.integers(-(span // 3), span // 3 + 1, 2)
    cut = torch.from_numpy(window(layers, (row, column), span)[0])
    return F.interpolate(cut[None], (side, side), mode="bilinear", antialias=True)[0].numpy()


class Places:
    """Draws places at random, in proportion to weights that each stand for a square of `step` pixels."""

    def __init__(self, weights: np.ndarray, step: int = 1) -> None:
        self.cells, self.width, self.step = np.flatnonzero(weights), weights.shape[1], step
        self.totals = np.cumsum(weights.ravel()[self.cells], dtype=np.float64)

    def draw(self, rng: np.random.Generator) -> Place:
        row, column = divmod(int(self.cells[np.searchsorted(self.totals, rng.random() * self.totals[-1])]), self.width)
        return row * self.step + self.step // 2, column * self.step + self.step // 2


def busy_places(pixels: np.ndarray) -> Places:
    """Most draws fall where there are edges or texture: on the part, however little of the frame it fills."""
    edges = ndimage.gaussian_gradient_magnitude(pixels.mean(0, dtype=np.float32), 1.5)
    edges = ndimage.uniform_filter(edges, 9)[BUSY_STEP // 2 :: BUSY_STEP, BUSY_STEP // 2 :: BUSY_STEP]
    return Places(BUSY_SHARE * edges / max(edges.mean(), 1e-6) + 1 - BUSY_SHARE, BUSY_STEP)
