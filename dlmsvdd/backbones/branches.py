"""Branches, which say where a feature map comes from, and what a backbone must offer to compute them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dlmsvdd.arrays import Array
from dlmsvdd.backbones.spec import BackboneSpec, Taps
from dlmsvdd.backbones.views import BLOCKS, CONTRAST, View
from dlmsvdd.images.geometry import Size

MAX_BATCH = 64


@dataclass(frozen=True)
class Branch:
    """A view of some levels of a frozen network, or of `tail`, a trained copy of its end."""

    view: View
    network: int  # its number among the model's backbones
    levels: tuple[int, ...]  # in rising order
    tail: Any = None  # a torch `Network` or a `Graph`. Either reads the level `tail.start`

    def __str__(self) -> str:
        return f"{self.view.name} {self.levels}"

    @property
    def frozen_levels(self) -> set[int]:
        """What the frozen network must compute for it."""
        if self.tail is None:
            return set(self.levels)
        return {self.tail.start, *(each for each in self.levels if each < self.tail.start)}

    def pool(self, levels: Mapping[int, Array], size: Size, stride: int) -> Array:
        """Turn the levels of inputs of this size into feature maps."""
        return self.view.pool([levels[level] for level in self.levels], (size[0] // stride, size[1] // stride))


FeatureMaps = dict[Branch, Array]  # of one image, each (rows, columns, width)


def patch_branch(taps: Taps, network: int) -> Branch:
    return Branch(BLOCKS if taps.tokens else CONTRAST, network, taps.patch)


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


def probe_pixels(spec: BackboneSpec, taps: Taps) -> np.ndarray:
    """A fixed pattern. A saved model keeps its features, to notice a library or a CPU that computes otherwise."""
    size = (7 * taps.stride, 12 * taps.stride) if taps.any_size else spec.usual_size
    return (np.arange(3 * size[0] * size[1]).reshape(1, 3, *size) % 251 / 125 - 1).astype(np.float32)
