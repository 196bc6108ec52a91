"""AUROC and its uncertainty, by DeLong's placements."""

import math

import numpy as np


def placements(scores: np.ndarray, anomalous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each normal item, then each anomalous one, the share of the other class that it ranks correctly against."""

    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * len(others))

    good, bad = scores[~anomalous], scores[anomalous]
    return 1 - share_below(good, bad), share_below(bad, good)


def auroc(scores: np.ndarray, anomalous: np.ndarray) -> float:
    return float(placements(scores, anomalous)[1].mean())


def auroc_interval(scores: np.ndarray, anomalous: np.ndarray) -> tuple[float, float]:
    """A 95% interval, formed on the logit scale so that it stays inside [0, 1]."""
    good, bad = placements(scores, anomalous)
    area, error = float(bad.mean()), _standard_error(good, bad)
    if not 0 < error < math.inf or not 0 < area < 1:
        # No spread to measure: bound the share of the smaller class that could be misranked and go unseen.
        slack = 1 - 0.05 ** (1 / min(len(good), len(bad)))
        return max(0.0, area - slack), min(1.0, area + slack)
    odds, factor = area / (1 - area), math.exp(1.96 * error / (area * (1 - area)))
    return odds / (odds + factor), odds / (odds + 1 / factor)


def clear_gain(scores: np.ndarray, rival: np.ndarray, anomalous: np.ndarray) -> float:
    """How much higher the AUROC of `scores` is than the rival's on the same items, less one standard error."""
    pairs = zip(placements(scores, anomalous), placements(rival, anomalous), strict=True)
    good, bad = (ours - theirs for ours, theirs in pairs)
    return float(bad.mean()) - _standard_error(good, bad)


def _standard_error(good: np.ndarray, bad: np.ndarray) -> float:
    if min(len(good), len(bad)) < 2:
        return math.inf
    return math.sqrt(good.var(ddof=1) / len(good) + bad.var(ddof=1) / len(bad))
