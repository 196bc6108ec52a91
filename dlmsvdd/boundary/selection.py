"""Which gamma and nu to try, and how to choose among them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlmsvdd.boundary.fit import Settings
from dlmsvdd.ranking import clear_gain

NARROW = 16.0  # gamma without labels, as a multiple of the median heuristic
WIDE = 2.0  # and with them
MAX_NU = 30.0
FEWEST_TO_COMPARE = 4  # anomalies; with fewer, cross-validation is noise


def usual_margin_weight(anomalies: int) -> float:
    """The more anomalies are known, the more weight they can bear."""
    return min(MAX_NU, 1 + 0.6 * anomalies)


def candidates(
    base: Settings, anomalies: int, gamma: float | str, nu: float | str, *, width: float = WIDE
) -> list[Settings]:
    """The usual settings first, then their neighbours. `base.gamma` is the median heuristic.

    `gamma` is a number, "median" or "auto"; `nu` is a number or "auto". Only "auto" is varied.
    """
    factors = [width, width / 2, width * 2] if anomalies else [NARROW]
    if gamma == "auto":
        gammas = [base.gamma * factor for factor in factors]
    else:
        gammas = [base.gamma if gamma == "median" else float(gamma)]
    if not anomalies:
        return [replace(base, gamma=gammas[0], nu=1.0)]
    usual = usual_margin_weight(anomalies)
    nus = [usual, 1 + (usual - 1) / 4] if nu == "auto" else [float(nu)]
    return [replace(base, gamma=value, nu=weight) for weight in nus for value in gammas]


def choose(held_out: Sequence[np.ndarray], anomalous: np.ndarray) -> int:
    """The first candidate, unless another's held-out AUROC is higher by more than its standard error."""
    if anomalous.sum() < FEWEST_TO_COMPARE:
        return 0
    return int(np.argmax([0.0, *(clear_gain(scores, held_out[0], anomalous) for scores in held_out[1:])]))
