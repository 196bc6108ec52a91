"""Which gamma and nu to try, and how to choose among them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlmsvdd.boundary.fit import Settings
from dlmsvdd.stats.ranking import clear_gain

NARROW = 16.0  # gamma without labels, as a multiple of the median heuristic
WIDE = 2.0  # and with them
MAX_NU = 30.0
MIN_TO_COMPARE = 4  # anomalies; with fewer, cross-validation is noise


def usual_settings(anomalies: int) -> tuple[float, float]:
    """Gamma, as a multiple of the median heuristic, and nu. The more anomalies are known, the more weight they bear."""
    return WIDE if anomalies else NARROW, min(MAX_NU, 1 + 0.6 * anomalies)


def candidates(base: Settings, usual: tuple[float, float], gamma: float | str, nu: float | str) -> list[Settings]:
    """The `usual` settings first, then their neighbours. `base.gamma` is the median heuristic.

    `gamma` is a number, "median" or "auto"; `nu` is a number or "auto". Only "auto" is varied, and nothing is when
    the usual nu is 1, which means that there are no anomalies to compare on.
    """
    width = base.gamma * usual[0] if gamma == "auto" else base.gamma if gamma == "median" else float(gamma)
    if usual[1] == 1:
        return [replace(base, gamma=width, nu=1.0)]
    first = replace(base, gamma=width, nu=usual[1] if nu == "auto" else float(nu))
    gammas = [replace(first, gamma=width * factor) for factor in (0.5, 2)] if gamma == "auto" else []
    nus = [replace(first, nu=1 + (first.nu - 1) / 4)] if nu == "auto" else []
    return [first, *gammas, *nus]


def choose(held_out: Sequence[np.ndarray], anomalous: np.ndarray) -> int:
    """The first candidate, unless another's held-out AUROC is higher by more than its standard error."""
    if anomalous.sum() < MIN_TO_COMPARE:
        return 0
    return int(np.argmax([0.0, *(clear_gain(scores, held_out[0], anomalous) for scores in held_out[1:])]))
