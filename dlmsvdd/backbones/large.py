"""Preparing a large image a strip at a time. It gives what `Preprocessing` gives, with no copy of it all as floats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dlmsvdd.alignment.search import Search, sketch_of
from dlmsvdd.alignment.warp import centres, places
from dlmsvdd.arrays.resampling import PADDING, resize, sample
from dlmsvdd.backbones.preprocess import Prepared, Preprocessing
from dlmsvdd.images.geometry import Box, Size, box_size, strips
from dlmsvdd.images.intensity import between
from dlmsvdd.images.picture import Picture

WARPED_ROWS = 512  # at a time. A turned strip would reach across the whole image
Reader = Callable[[slice, slice], np.ndarray]  # of rows and columns, as `Preprocessing.planes` gives them


@dataclass(frozen=True)
class LargeImage:
    picture: Picture
    steps: Preprocessing

    def sketch(self, search: Search) -> np.ndarray:
        def read(rows: slice, columns: slice) -> np.ndarray:
            part = self.picture.pixels[
                min(rows.start, height - 1) : rows.stop, min(columns.start, width - 1) : columns.stop
            ]
            lacking = [
                (0, span.stop - span.start - side) for span, side in zip((rows, columns), part.shape, strict=False)
            ]
            return self._planes(np.pad(part, [*lacking, (0, 0)], "edge"))

        height, width = self.picture.size
        small = self._resized(read, search.window, search.shape, "bilinear")
        return np.asarray(sketch_of(small, search.model_copy(update={"window": None})))

    def prepared(self, ignored: np.ndarray | None, matrix: np.ndarray | None) -> Prepared:
        steps, original = self.steps, self.picture.size
        hidden = steps.hidden(ignored, original)

        def read(rows: slice, columns: slice) -> np.ndarray:
            unit = (
                self._planes(self.picture.pixels[rows, columns])
                if matrix is None
                else self._warped(matrix, rows, columns)
            )
            return (
                unit if hidden is None else np.where(hidden[..., rows, columns], np.float32(steps.ignored_grey), unit)
            )

        sizes = steps.input_sizes(box_size(steps.roi) if steps.roi else original)
        return steps.resized(lambda to: self._resized(read, steps.roi, to, "bicubic"), sizes, original, matrix)

    @cached_property
    def _levels(self) -> tuple[float, float]:
        return self.steps.intensity.levels_for(self.picture)

    def _planes(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(self.steps.planes(between(pixels, *self._levels), bounded=pixels.dtype == np.uint8))

    def _resized(self, read: Reader, box: Box | None, size: Size, mode: str) -> np.ndarray:
        """Resizing acts on one axis at a time, so strips of columns are shortened first."""
        x0, y0, x1, y1 = box or (0, 0, *self.picture.size[::-1])
        parts = (read(slice(y0, y1), slice(x0 + each.start, x0 + each.stop)) for each in strips(x1 - x0, y1 - y0))
        short = [resize(part, (size[0], part.shape[3]), mode, antialias=True) for part in parts]
        return resize(np.concatenate(short, 3), size, mode, antialias=True)

    def _warped(self, matrix: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        (height, width), blocks = self.picture.size, []
        down, across = centres(height, matrix)[rows], centres(width, matrix)[columns]
        for start in range(0, len(down), WARPED_ROWS):
            x, y = places(matrix, down[start : start + WARPED_ROWS], across)
            (x, read_x), (y, read_y) = self._reach(x, width), self._reach(y, height)
            block = self._planes(self.picture.pixels[np.ix_(read_y, read_x)])
            blocks.append(sample(block, x, y, "bicubic", self.steps.fill))
        return np.concatenate(blocks, 2)

    def _reach(self, at: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Along one axis: the places within the span that they read, and that span's pixels, with any fill."""
        at = (at * (side / 2) + (side - 1) / 2).clip(-side, 2 * side)
        first, last, margin = int(at.min()) - 3, int(at.max()) + 4, side + 4
        span = np.pad(np.arange(side), margin, PADDING[self.steps.fill])[first + margin : last + margin]
        return (at - first + 0.5) * (2 / len(span)) - 1, span
