"""One score from the scores of several boundaries."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import logsumexp

SHARPNESS = 1.0  # of the soft maximum: near 0 it is a mean, and far above 1 a maximum
GUARD = 4.0  # standard deviations past which a label-free boundary counts whatever its weight
NORMAL_RANGE = 2.563  # from the 10th to the 90th percentile of a normal distribution, in standard deviations
MIN_SPREAD = 1e-3  # nearly identical training images would otherwise turn rounding error into scores


class Scale(BaseModel):
    """Where good images' held-out scores lie, and how widely. Neither is moved by a few hidden defects."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    middle: float
    spread: float

    @classmethod
    def of(cls, scores: np.ndarray) -> Self:
        low, middle, high = np.nanquantile(scores, [0.1, 0.5, 0.9])
        return cls(middle=middle, spread=max((high - low) / NORMAL_RANGE, MIN_SPREAD))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.middle) / self.spread


class Fusion(BaseModel):
    """Each list has an entry for each boundary."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    scales: list[Scale]
    weights: list[float]
    labelled: list[bool]

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """(boundaries, images) -> (images,)."""
        standard = np.stack([scale(scores) for scale, scores in zip(self.scales, raw, strict=True)])
        labelled = np.array(self.labelled)
        # The guard catches what is unlike all training data. It grows slowly, so as not to reorder real defects.
        novelty = standard[~labelled].max(0)
        guard = np.minimum(novelty - GUARD, 2 * np.log(np.maximum(novelty, GUARD) / 2))
        return np.asarray(np.maximum(combine(standard, np.array(self.weights), labelled), guard))


def combine(standard: np.ndarray, weights: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The soft maximum of the label-free boundaries' mean and the labelled ones' mean, over the first axis.

    Either can raise an alarm alone. Under a plain mean, the labelled ones would talk down a kind of defect that they
    have never seen.
    """
    kinds = [kind for kind in (~labelled, labelled) if weights[kind].sum() > 0]
    means = np.stack([np.average(standard[kind], 0, weights[kind]) for kind in kinds], -1)
    shares = np.array([weights[kind].sum() for kind in kinds]) / weights.sum()
    return np.asarray(logsumexp(SHARPNESS * means + np.log(shares), -1) / SHARPNESS)
