"""`conditions`: the guard on the frame itself. A blank, unlit, cut or recoloured picture is never normal."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from dlmsvdd import recipe
from dlmsvdd.arrays import Array, namespace
from dlmsvdd.backbones.frame import MEASURES
from dlmsvdd.findings import Finding, blocking

_CUT = blocking("cut_frame", "frame: lines of it are missing or flat; check the camera's connection")
FINDINGS = {
    "exposure": blocking("wrong_exposure", "frame: it is far darker or brighter than any good image; check the light"),
    "contrast": blocking("blank_frame", "frame: it is blank beside the good images; check the part and the lens"),
    "colour": blocking("wrong_colour", "frame: its colours are unlike those of any good image"),
    "seam": _CUT,
    "flat": _CUT,
}
UNLIMITED = 1e9


class Guard(BaseModel):
    """The limits of each of `frame_measures`."""

    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, good: np.ndarray, numbers: recipe.Conditions) -> Self:
        """Well outside the range of these images' measures, (images, measures)."""
        lows, highs = [], []
        for name, low, high in zip(MEASURES, good.min(0).tolist(), good.max(0).tolist(), strict=True):
            if name in ("exposure", "contrast"):
                below, above = abs(low) * (1 - 1 / numbers.factor) + 1e-4, abs(high) * (numbers.factor - 1) + 0.01
            else:
                difference, share = getattr(numbers, name)
                below = above = difference + share * (high - low)
            lows.append(-UNLIMITED if name in ("seam", "flat") else low - below)
            highs.append(UNLIMITED if name == "contrast" else high + above)
        return cls(low=lows, high=highs)

    def outside(self, measures: Array) -> Array:
        xp = namespace(measures)
        return (measures < xp.like(self.low, measures)) | (measures > xp.like(self.high, measures))

    def objection(self, measures: np.ndarray) -> Finding | None:
        """The first cause alone, since an unlit frame also has no contrast or colour."""
        causes = [name for name, outside in zip(MEASURES, self.outside(measures), strict=True) if outside]
        return next((finding for name, finding in FINDINGS.items() if name in causes), None)


def unfit_frames(
    measures: np.ndarray, variants: Sequence[str | None], most: float, numbers: recipe.Conditions
) -> np.ndarray:
    """Mark the training images that are blank, or that the other images of their variant would reject.

    A share of up to `most` can stand apart in that way. More are taken for another look of the product.
    """
    unfit, contrast = np.zeros(len(measures), bool), measures[:, MEASURES.index("contrast")]
    for variant in set(variants):
        members = np.array([each == variant for each in variants])
        unfit |= members & (contrast < numbers.blank * np.quantile(contrast[members], 0.75))
        rest = np.flatnonzero(members & ~unfit)
        for column in range(len(MEASURES)):
            rising = rest[np.argsort(measures[rest, column])]
            for order in rising, rising[::-1]:
                for count in range(1, int(most * len(rest)) + 1):
                    others, own = measures[order[count:]], measures[order[count - 1]]
                    gap, spread = abs(own - others[0])[column], np.ptp(others[:, column])
                    if gap > numbers.apart * spread and Guard.of(others, numbers).outside(own)[column]:
                        unfit[order[:count]] = True
    return unfit
