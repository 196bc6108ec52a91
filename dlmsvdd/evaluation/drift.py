"""Whether a stream of p-values still looks like that of good images.

Without a change, p-values are uniform but for the luck of the calibration scores, which every image shares. So the
newest images and those scores are compared as two samples, by the widest gap between their distribution functions,
in standard errors (a weighted Kolmogorov-Smirnov statistic). It uses ranks alone, so one simulation gives its limit for
every model with that many calibration scores.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

WINDOWS = 50, 200  # a short one for a gross change, and a long one for a slight one
MIN_IMAGES = 25  # images, before which nothing is said
CUTS = 20
# Calibration scores come from fits on four fifths of the images, so new good images tend to score a little lower.
FALL_WEIGHT = 0.5
STREAM, FALSE_ALARMS, SIMULATIONS = 1000, 0.025, 1000


def drift_levels(p_values: ArrayLike, calibration: int) -> np.ndarray:
    """After each image, the statistic over its limit: above 1 is an alarm. `calibration` counts the model's scores."""
    ranks = np.rint(np.asarray(p_values, dtype=np.float64) * (calibration + 1))
    return _statistic(ranks, calibration) / _limit(calibration)


def _statistic(ranks: np.ndarray, calibration: int) -> np.ndarray:
    """Rank 1 is above every calibration score, and `calibration + 1` is below them all."""
    cuts = np.unique(np.rint(np.arange(1, CUTS) / CUTS * (calibration + 1)).clip(1, calibration))
    expected = (cuts / (calibration + 1)).astype(np.float32)
    seen = np.cumsum(ranks[:, None] <= cuts, axis=0, dtype=np.float32)  # (images, cuts)
    highest = np.zeros(len(ranks))
    for window in WINDOWS:
        sizes = np.minimum(np.arange(1, len(ranks) + 1, dtype=np.float32), window)
        recent = seen.copy()
        recent[window:] -= seen[:-window]
        excess = (recent / sizes[:, None] - expected) / np.sqrt(expected * (1 - expected))
        widest = np.maximum(excess.max(1), -FALL_WEIGHT * excess.min(1))
        highest = np.maximum(highest, widest / np.sqrt(1 / sizes + 1 / calibration))
    highest[: MIN_IMAGES - 1] = 0
    return highest


@lru_cache(maxsize=256)
def _limit(calibration: int) -> float:
    """What the statistic passes somewhere in a share FALSE_ALARMS of unchanged streams of STREAM images."""
    rng = np.random.default_rng(0)
    peaks = [
        _statistic(1 + np.searchsorted(np.sort(rng.random(calibration)), rng.random(STREAM)), calibration).max()
        for _ in range(SIMULATIONS)
    ]
    return float(np.quantile(peaks, 1 - FALSE_ALARMS))
