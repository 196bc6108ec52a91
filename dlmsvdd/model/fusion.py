"""One score from the scores of several boundaries."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

GUARD = 3.0  # how far the score may fall below that of a label-free boundary
NORMAL_RANGE = 2.563  # from the 10th to the 90th percentile of a normal distribution, in standard deviations
LEAST_SPREAD = 1e-3  # nearly identical training images would otherwise turn rounding error into scores


class Scale(BaseModel):
    """Where good images' held-out scores lie, and how widely. Neither is moved by a few hidden defects."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    middle: float
    spread: float

    @classmethod
    def of(cls, scores: np.ndarray) -> Self:
        low, middle, high = np.nanquantile(scores, [0.1, 0.5, 0.9])
        return cls(middle=middle, spread=max((high - low) / NORMAL_RANGE, LEAST_SPREAD))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.middle) / self.spread


class Fusion(BaseModel):
    """Each list has an entry for each boundary."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    scales: list[Scale]
    weights: list[float]
    labelled: list[bool]

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """(boundaries, images) -> (images,).

        A labelled boundary can be at ease with something unlike all training data, so it cannot outvote the others.
        """
        standard = np.stack([scale(scores) for scale, scores in zip(self.scales, raw, strict=True)])
        return np.maximum(np.array(self.weights) @ standard, standard[~np.array(self.labelled)].max(0) - GUARD)
