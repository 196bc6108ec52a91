"""Whether a stream of images still looks like the good ones that set the threshold, and if not, what has moved.

Without a change, p-values are uniform but for the sampling error of the calibration scores, which every image shares.
So the newest images and those scores are compared as two samples, by the widest gap between their distribution
functions, in standard errors (a weighted Kolmogorov-Smirnov statistic). It uses ranks alone, so one simulation gives
its limit for every model with that many calibration scores. Exposure, sharpness, colour and position are compared in
the same way.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from dlmsvdd.calibration.conformal import even_ranks
from dlmsvdd.record import Baseline
from dlmsvdd.results import DriftCause

WINDOWS = 50, 200  # a short one for a gross change, and a long one for a slight one
MIN_IMAGES = 25  # images, before which nothing is said
# Calibration scores come from fits on four fifths of the images, so new good images tend to score a little lower.
FALL_WEIGHT = 0.5
STREAM, SIMULATIONS, TAIL = 1000, 1000, 0.05
# The shares of unchanged streams that may alarm: on scores alone, on scores beside the conditions, and on a condition.
ALONE, BESIDE, EACH_CONDITION = 0.025, 0.002, 0.0007
CONDITIONS: dict[DriftCause, tuple[str, ...]] = {
    "exposure": ("exposure",),
    "sharpness": ("sharpness",),
    "colour": ("red", "blue"),
    "position": ("across", "down"),
}


def drift_levels(p_values: ArrayLike, calibration: int, share: float = ALONE) -> np.ndarray:
    """After each image, the statistic over its limit: above 1 is an alarm. `calibration` counts the model's scores."""
    ranks, cuts = np.rint(np.asarray(p_values, dtype=np.float64) * (calibration + 1)), even_ranks(calibration)
    limit = _limit(calibration, FALL_WEIGHT, share)
    return np.asarray(_statistic(ranks[:, None] <= cuts, cuts, calibration, FALL_WEIGHT) / limit)


def levels_by_cause(
    p_values: ArrayLike,
    calibration: int,
    conditions: Sequence[Mapping[str, float]],
    baseline: Baseline | None,
    draws: ArrayLike,
) -> dict[DriftCause, np.ndarray]:
    """The levels of the scores and of each condition. `draws` has a random number from 0 to 1 for each image."""
    if baseline is None:
        return {"scores": drift_levels(p_values, calibration)}
    noise, limit = ndtri(np.asarray(draws).clip(1e-9, 1 - 1e-9)), _limit(baseline.count, 1.0, EACH_CONDITION)

    def levels(name: str) -> np.ndarray:
        spread = baseline.spreads[name]
        values = np.array([each[name] for each in conditions]) + spread.slack * noise
        return np.asarray(
            _statistic(values[:, None] > spread.cuts, np.array(baseline.ranks), baseline.count, 1) / limit
        )

    found = {cause: np.max([levels(name) for name in names], axis=0) for cause, names in CONDITIONS.items()}
    return {"scores": drift_levels(p_values, calibration, BESIDE), **found}


def _statistic(above: np.ndarray, cuts: np.ndarray, calibration: int, fall_weight: float) -> np.ndarray:
    """`above` says whether each image is over the calibration value at each cut, where cut 1 is the highest."""
    expected = (cuts / (calibration + 1)).astype(np.float32)
    seen = np.cumsum(above, axis=0, dtype=np.float32)  # (images, cuts)
    highest = np.zeros(len(above))
    for window in WINDOWS:
        sizes = np.minimum(np.arange(1, len(above) + 1, dtype=np.float32), window)
        recent = seen.copy()
        recent[window:] -= seen[:-window]
        excess = (recent / sizes[:, None] - expected) / np.sqrt(expected * (1 - expected))
        widest = np.maximum(excess.max(1), -fall_weight * excess.min(1))
        highest = np.maximum(highest, widest / np.sqrt(1 / sizes + 1 / calibration))
    highest[: MIN_IMAGES - 1] = 0
    return highest


def _limit(calibration: int, fall_weight: float, share: float) -> float:
    """What this share of unchanged streams pass. Few simulations get so far, so the tail is taken as exponential."""
    tail = np.sort(_peaks(calibration, fall_weight))[-round(TAIL * SIMULATIONS) :]
    return float(tail[0] + (tail - tail[0]).mean() * np.log(TAIL / share))


@lru_cache(maxsize=256)
def _peaks(calibration: int, fall_weight: float) -> np.ndarray:
    """The highest that the statistic gets in each of many unchanged streams of STREAM images."""
    rng, cuts = np.random.default_rng(0), even_ranks(calibration)
    streams = (rng.random((STREAM, 1)) > np.sort(rng.random(calibration))[-cuts] for _ in range(SIMULATIONS))
    return np.array([_statistic(above, cuts, calibration, fall_weight).max() for above in streams])
