"""Thresholds and p-values, from the scores of normal items that the fit never saw."""

import math
from dataclasses import dataclass

import numpy as np

FEWEST_FOR_A_TAIL = 25
ROUNDING = 1e-9  # 0.29 * 100 falls just short of 29


@dataclass(frozen=True)
class Calibration:
    scores: np.ndarray  # ascending

    def p_value(self, score: float) -> float:
        """The chance that a normal item scores at least this high."""
        count = len(self.scores)
        return (1 + count - int(np.searchsorted(self.scores, score))) / (count + 1)

    def threshold(self, rate: float) -> float:
        """Scores above this have a p-value of at most `rate`. For too low a rate it is the highest score."""
        allowed = math.floor(rate * (len(self.scores) + 1) + ROUNDING)
        return float(self.scores[-min(max(1, allowed), len(self.scores))])

    def shortfall(self, rate: float) -> str | None:
        """What to tell a user whose rate is lower than these scores can promise."""
        count, needed = len(self.scores), scores_needed(rate)
        if count >= needed:
            return None
        return (
            f"A false-alarm rate of {100 * rate:g}% needs {needed} good examples to calibrate on, and there are "
            f"{count}: add {needed - count} more. Until then the threshold promises {1 / (count + 1):.1%}."
        )


def calibrate(normal_scores: np.ndarray) -> Calibration:
    return Calibration(np.sort(np.asarray(normal_scores, dtype=np.float64)))


def without_stray(scores: np.ndarray) -> np.ndarray:
    """The scores in order, less the highest if it is too far out for an exponential tail through the others.

    With few scores the threshold is the highest, so one hidden defect would let most others pass. Only one is ever
    dropped: if it was good after all, the false-alarm rate rises by 1 / (n + 1).
    """
    ordered = np.sort(scores)
    if len(ordered) < FEWEST_FOR_A_TAIL:
        return ordered
    middle, high = np.quantile(ordered[:-1], [0.5, 0.9])
    reach = high + (high - middle) * math.log(len(ordered), 5)  # such a tail passes this in one sample of ten
    return ordered[:-1] if ordered[-1] > reach else ordered


def scores_needed(rate: float) -> int:
    return math.ceil(min(1 / rate, 1e18) - ROUNDING) - 1
