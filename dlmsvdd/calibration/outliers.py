"""Gross outliers: a few images, labelled good, that score far above all the others."""

from collections.abc import Hashable, Sequence

import numpy as np

from dlmsvdd.data.vocabulary import listed
from dlmsvdd.findings import Finding, warning
from dlmsvdd.recipe import Outliers


def find_outliers(scores: np.ndarray, parts: Sequence[Hashable], numbers: Outliers) -> np.ndarray:
    """Mark the highest parts, if each lies several times as far over the median as any of the others.

    One hidden defect would otherwise hold the threshold over the real ones. The gap is a ratio, and must be wider where
    the other scores are skewed, so that a long tail of good scores is seldom cut. Several that stand apart together
    need less of a gap, since chance seldom does that.
    """
    highest: dict[Hashable, float] = {}
    for part, score in zip(parts, scores.tolist(), strict=True):
        highest[part] = max(score, highest.get(part, score))
    falling = np.sort(list(highest.values()))[::-1]
    low, middle = np.quantile(falling, [0.1, 0.5])
    counts = np.arange(1, int(numbers.share * len(falling)) + 1)
    others = (falling[counts] - middle).clip(min=1)  # scores are in spreads
    factors = (numbers.factor * (others / max(middle - low, 0.1)).clip(1, numbers.skew)) ** (1 / np.sqrt(counts))
    gaps = np.flatnonzero(falling[counts - 1] - middle > factors * others)
    return np.asarray(scores >= falling[gaps[-1]]) if len(gaps) else np.zeros(len(scores), bool)


def outlier_findings(names: Sequence[str]) -> list[Finding]:
    message = (
        f"These images are labelled good but score far above all the others, so they may be mislabelled, and were "
        f"left out: {listed(names, most=20)}. If they are good, add more like them, or set fit_suspects to true."
    )
    return [warning("outliers", message)] if names else []
