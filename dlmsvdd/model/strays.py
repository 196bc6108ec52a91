"""Strays: a few images, labelled good, that would hold the threshold far above all the others."""

from collections.abc import Hashable, Sequence

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.data.vocabulary import listed
from dlmsvdd.stats.calibration import Calibration, calibrate, design_effect, robust_spread, without_stray

SUSPICIOUS = 2.5  # robust standard deviations past the 90th percentile. As far past the next score is a stray
MAX_STRAYS, MAX_SHARE = 3, 0.1
FEW = 5  # at most one image in so many can stand apart from the others
COSTLY = 0.2  # of the known defects. Suspicious images are left out if they alone would let so many pass
_OPENING = "The threshold is far above most good images"


def calibrate_without_strays(
    names: Sequence[str], parts: Sequence[Hashable], scores: np.ndarray, defects: np.ndarray, config: Config
) -> tuple[Calibration, list[str]]:
    """Calibrate on good images' held-out scores. The warnings name strays that were left out, or that were not."""
    rate, order, alike = config.false_alarm_rate, np.argsort(-scores), design_effect(scores, parts)
    count = 0 if config.fit_suspects else _count_strays(scores[order], defects, rate, alike)
    kept = order[count:]
    calibration = calibrate(scores[kept] if config.fit_suspects or count else without_stray(scores, rate), alike)
    warnings = [
        f"The threshold leaves out {listed(names[i] for i in order[:count])}, which would hold it far above all other "
        "good images. If they are defects, remove them and train again, or defects like them may pass. If they are "
        f"good, false alarms may be {count / len(scores):.0%} higher: add more like them, or set fit_suspects to true."
    ] * bool(count)
    far = min(_suspicious_above(calibration.scores), _foot_of_a_gap(scores[kept]))
    high = [i for i in kept if scores[i] > far]
    if len({parts[i] for i in high}) <= MAX_STRAYS and calibration.threshold(rate) > far:
        warnings.append(
            f"{_OPENING}, so faint defects will pass. It is held there by {listed(names[i] for i in high)}. "
            "If production has no such images, remove them; if it has, add more like them."
        )
    return calibration, warnings


def _count_strays(descending: np.ndarray, defects: np.ndarray, rate: float, alike: float) -> int:
    """How many of the highest scores lie past a wide gap, or hide known defects, if the threshold is one of them."""
    most = int(np.clip(MAX_SHARE * len(descending), round(alike), round(MAX_STRAYS * alike)))
    most = min(most, max(1, len(descending) // FEW))
    gaps = np.flatnonzero(-np.diff(descending[: most + 1]) > SUSPICIOUS)
    count = int(gaps[-1]) + 1 if len(gaps) else 0
    high = min(most, int((descending > _suspicious_above(descending)).sum()))
    if len(defects) and high > count:
        now, without = (calibrate(descending[first:], alike).threshold(rate) for first in (count, high))
        count = high if np.mean((defects > without) & (defects <= now)) >= COSTLY else count
    return count if calibrate(descending, alike).threshold(rate) > descending[count] else 0


def _suspicious_above(scores: np.ndarray) -> float:
    return float(np.quantile(scores, 0.9, method="lower")) + SUSPICIOUS


def _foot_of_a_gap(descending: np.ndarray) -> float:
    """The highest score under a few that stand apart. Among few images, two strays widen the spread that hides them."""
    for count in range(min(MAX_STRAYS, len(descending) // FEW), 1, -1):
        rest = descending[count:]
        if descending[count - 1] - rest[0] > SUSPICIOUS * robust_spread(rest):
            return float(rest[0])
    return np.inf


def without_stray_warnings(warnings: Sequence[str]) -> list[str]:
    """For a threshold that those images no longer set."""
    return [each for each in warnings if not each.startswith(_OPENING)]
