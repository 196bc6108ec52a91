"""The allowance: how much higher good cells score in one place than elsewhere, as on a dirty edge or a changing print.

Without it the threshold would rest on such places alone, and a faint defect in a quiet place would pass.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dlmsvdd.arrays import namespace
from dlmsvdd.arrays.resampling import resize
from dlmsvdd.functions.bank_distance import BankDistance, less_allowance
from dlmsvdd.functions.protocol import ScoreFunction
from dlmsvdd.stats.calibration import robust_spread
from dlmsvdd.training.training_set import TrainingSet

QUANTILE = 0.9  # of the good images' scores at a place. A higher one would let a few hidden defects blind that place
BLUR = 1.0  # cells
MIN_IMAGES = 8
MAX_WIDENING = 0.15  # of the spread of the good images' scores. Where the part stays put, it is mostly under 0.1


class HeldOutFit(NamedTuple):
    function: ScoreFunction  # fitted on all the images
    without: dict[int, ScoreFunction]  # for each fold, a fit that never saw it
    cells: dict[int, np.ndarray]  # each image's cell scores, from the fit without its fold
    note: str | None = None  # for the record


def fit_allowance(maps: Sequence[np.ndarray]) -> np.ndarray:
    """From good images' held-out cell scores, on the commonest of their grids. The quieter half of it is 0."""
    (((rows, columns), _),) = Counter(each.shape for each in maps).most_common(1)
    stacked = np.concatenate([resize(each[None, None], (rows, columns), "bilinear")[0] for each in maps])
    high = ndimage.gaussian_filter(np.quantile(stacked, QUANTILE, axis=0), BLUR, mode="nearest")
    return np.asarray((high - np.median(high)).clip(min=0), np.float32)


def with_allowance(fit: HeldOutFit, data: TrainingSet) -> HeldOutFit:
    """Give a memory bank of patches its allowance. Each fold's comes from the other folds, so its scores are fair.

    A part that wanders over a plain background would be forgiven only where it usually lies. Its score would then
    follow its position, which shows as a wider spread of the good images' scores. Such a bank gets no allowance.
    """
    good = [index for index in fit.cells if data.good[index]]
    if not isinstance(fit.function, BankDistance) or len(good) < MIN_IMAGES:
        return fit
    by_fold = {fold: fit_allowance([fit.cells[i] for i in good if data.folds[i] != fold]) for fold in fit.without}
    cells = {index: less_allowance(each, by_fold[data.folds[index]]) for index, each in fit.cells.items()}
    before, after = (robust_spread(np.array([data.pooling(each[i]) for i in good])) for each in (fit.cells, cells))
    if (widening := after / before - 1) > MAX_WIDENING:
        reason = f"No place gets an allowance, because that would spread good images' scores {widening:.0%} wider."
        return fit._replace(note=f"{fit.note} {reason}")
    return fit._replace(
        function=_allowing(fit.function, fit_allowance([fit.cells[i] for i in good])),
        without={fold: _allowing(each, by_fold[fold]) for fold, each in fit.without.items()},
        cells=cells,
    )


def _allowing(function: ScoreFunction, allowance: np.ndarray) -> BankDistance:
    assert isinstance(function, BankDistance)
    return replace(function, allowance=namespace(function.points).like(allowance, function.points))
