"""An image's size, exposure and sharpness, and warnings for one that is unlike the training images in them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from dlmsvdd.images.geometry import Size


class ImageStatistics(NamedTuple):
    height: float
    width: float
    exposure: float  # mean brightness, with white at 1
    sharpness: float  # fine detail over contrast, so that exposure does not change it

    @classmethod
    def of(cls, grey: np.ndarray, size: Size) -> Self:
        """Measure an original of this `size` on its resized grey pixels, which have black at 0 and white at 1."""
        steps = np.sqrt(sum(np.square(np.diff(grey, axis=axis)).mean() for axis in (0, 1)))
        return cls(*size, float(grey.mean()), float(steps / max(grey.std(ddof=1), 1e-3)))


class UsualRange(BaseModel):
    """The range of the training images' statistics, and how far outside it an image may be without a warning."""

    low: ImageStatistics
    high: ImageStatistics
    size_slack: float = 1.25  # a factor, as are the next two
    exposure_slack: float = 1.3
    sharpness_slack: float = 1.6
    negligible: float = 0.01  # a difference

    @classmethod
    def of(cls, images: Sequence[ImageStatistics]) -> Self:
        """The range, less the outermost half percent at each end."""
        low = np.quantile(images, 0.005, axis=0, method="lower").tolist()
        high = np.quantile(images, 0.995, axis=0, method="higher").tolist()
        return cls(low=ImageStatistics(*low), high=ImageStatistics(*high))

    def warnings(self, image: ImageStatistics) -> list[str]:
        low, high, found = self.low, self.high, []
        if any(self._side(image[axis], low[axis], high[axis], self.size_slack) for axis in (0, 1)):
            ends = dict.fromkeys(f"{end.width:.0f}x{end.height:.0f}" for end in (low, high))
            found.append(
                f"size: it is {image.width:.0f}x{image.height:.0f}, and training images were {' to '.join(ends)}"
            )
        for name, slack, words in (
            ("exposure", self.exposure_slack, ("darker", "brighter")),
            ("sharpness", self.sharpness_slack, ("blurrier", "sharper or noisier")),
        ):
            value, least, most = (getattr(each, name) for each in (image, low, high))
            if side := self._side(value, least, most, slack):
                found.append(
                    f"{name}: it is much {words[side > 0]} than the training images "
                    f"({value:.2f}, against {least:.2f} to {most:.2f})"
                )
        return found

    def _side(self, value: float, low: float, high: float, slack: float) -> int:
        """-1 far below the range, 1 far above it, and otherwise 0."""
        below = low - abs(low) * (1 - 1 / slack) - self.negligible
        above = high + abs(high) * (slack - 1) + self.negligible
        return (value > above) - (value < below)
