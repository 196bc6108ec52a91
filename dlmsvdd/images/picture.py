"""Decoded pixels, with what their source said about them."""

from dataclasses import dataclass

import numpy as np

from dlmsvdd.findings import Finding, blocking, warning

# A Pillow image's owner may be going through its frames, so that one only warns.
UNREAD_FRAMES = blocking(
    "unread_frames", "frames: the file has more pages or frames, which were not inspected; send each as its own image"
)
ONE_FRAME = warning("one_frame", "frames: the Pillow image has several, and only the current one was inspected")
FULL_RANGE = 65535


@dataclass(frozen=True, eq=False)
class Picture:
    """An upright image. `pixels` is (H, W, 1 or 3) uint8, uint16 or float32, and may be a view of the source."""

    pixels: np.ndarray
    declared: int | None = None  # the white that a file of 9 to 15 bits declared. Its pixels are stretched to 16 bits
    orientation: int = 1  # as in EXIF. It has been applied
    doubts: tuple[Finding, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]
