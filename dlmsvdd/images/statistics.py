"""A frame's size, exposure and sharpness, and warnings for one that is unlike the training images in them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from dlmsvdd.images.geometry import Size

# How far outside the training range each may be, as a factor.
SIZE_SLACK = 1.25
EXPOSURE_SLACK = 1.3
SHARPNESS_SLACK = 1.6
NEGLIGIBLE = 0.01


class Look(NamedTuple):
    height: float
    width: float
    exposure: float  # mean brightness, with white at 1
    sharpness: float  # fine detail over contrast, so that exposure does not change it


def look_at(unit: Tensor, size: Size) -> Look:
    grey = unit.mean(0)
    steps = (grey.diff(dim=0).square().mean() + grey.diff(dim=1).square().mean()).sqrt()
    return Look(*size, float(grey.mean()), float(steps / grey.std().clamp_min(1e-3)))


class UsualLooks(BaseModel):
    low: Look
    high: Look

    @classmethod
    def of(cls, looks: Sequence[Look]) -> Self:
        """The range, less the outermost half percent at each end."""
        low = np.quantile(looks, 0.005, axis=0, method="lower").tolist()
        high = np.quantile(looks, 0.995, axis=0, method="higher").tolist()
        return cls(low=Look(*low), high=Look(*high))

    def warnings(self, look: Look) -> list[str]:
        low, high, found = self.low, self.high, []
        if any(_side(look[axis], low[axis], high[axis], SIZE_SLACK) for axis in (0, 1)):
            ends = dict.fromkeys(f"{end.width:.0f}x{end.height:.0f}" for end in (low, high))
            found.append(
                f"size: it is {look.width:.0f}x{look.height:.0f}, and training images were {' to '.join(ends)}"
            )
        for name, slack, words in (
            ("exposure", EXPOSURE_SLACK, ("darker", "brighter")),
            ("sharpness", SHARPNESS_SLACK, ("blurrier", "sharper or noisier")),
        ):
            value, least, most = (getattr(each, name) for each in (look, low, high))
            if side := _side(value, least, most, slack):
                found.append(
                    f"{name}: it is much {words[side > 0]} than the training images "
                    f"({value:.2f}, against {least:.2f} to {most:.2f})"
                )
        return found


def _side(value: float, low: float, high: float, slack: float) -> int:
    """-1 far below the range, 1 far above it, and otherwise 0."""
    below = low - abs(low) * (1 - 1 / slack) - NEGLIGIBLE
    above = high + abs(high) * (slack - 1) + NEGLIGIBLE
    return (value > above) - (value < below)
