"""Branches, which say where a feature map comes from, and what a backbone must offer to compute them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dlmsvdd.arrays import Array
from dlmsvdd.features.spec import BackboneSpec, Taps
from dlmsvdd.features.views import IMAGE, View
from dlmsvdd.images.geometry import Size

MAX_BATCH = 64


@dataclass(frozen=True)
class Branch:
    """A view of the frozen network, or of `tail`, a fine-tuned copy of its end."""

    view: View
    tail: Any = None  # a torch `Network` or a `Graph`. Either reads the level `tail.start`

    def frozen_levels(self, taps: Taps) -> set[int]:
        """What the frozen network must compute for it."""
        levels = set(self.view.levels(taps))
        return levels if self.tail is None else {self.tail.start, *(each for each in levels if each < self.tail.start)}


FeatureMaps = dict[Branch, Array]  # of one image, each (rows, columns, width)
WHOLE_IMAGE = Branch(IMAGE)


class FeatureSource(Protocol):
    """A backbone: in torch, or as ONNX graphs."""

    spec: BackboneSpec
    taps: Taps
    max_batch: int

    @property
    def precision(self) -> str: ...

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that it runs on."""

    def features(self, pixels: Array, branches: Collection[Branch]) -> dict[Branch, Array]:
        """From normalised pixels, (batch, 3, height, width), to each branch's feature maps."""


def pooled(view: View, levels: Mapping[int, Array], taps: Taps, size: Size) -> Array:
    """Turn the levels of inputs of this size into a view's feature maps."""
    return view.pool([levels[level] for level in view.levels(taps)], (size[0] // taps.stride, size[1] // taps.stride))


def probe_pixels(spec: BackboneSpec, taps: Taps) -> np.ndarray:
    """A fixed pattern. A saved model keeps its features, to notice a library or a CPU that computes otherwise."""
    size = (7 * taps.stride, 12 * taps.stride) if taps.any_size else spec.usual_size
    return (np.arange(3 * size[0] * size[1]).reshape(1, 3, *size) % 251 / 125 - 1).astype(np.float32)
