"""The warning for a threshold that a few unusual good images hold far above all the others."""

from collections.abc import Sequence

import numpy as np

from dlmsvdd.data.labels import listed
from dlmsvdd.stats.calibration import Calibration

SUSPICIOUS = 2.5  # robust standard deviations
MAX_STRAYS = 3
_OPENING = "The threshold is far above most good images"


def stray_warnings(names: Sequence[str], scores: np.ndarray, calibration: Calibration, rate: float) -> list[str]:
    """`names` and `scores` are those of the good images."""
    far = np.quantile(calibration.scores, 0.9, method="lower") + SUSPICIOUS
    high = [name for name, score in zip(names, scores, strict=True) if score > far]
    if len(high) > MAX_STRAYS or calibration.threshold(rate) <= far:
        return []
    return [
        f"{_OPENING}, so faint defects will pass. It is held there by "
        f"{listed(high)}. If production has no such images, remove them; if it has, add more like them."
    ]


def without_stray_warnings(warnings: Sequence[str]) -> list[str]:
    """For a threshold that those images no longer set."""
    return [each for each in warnings if not each.startswith(_OPENING)]
