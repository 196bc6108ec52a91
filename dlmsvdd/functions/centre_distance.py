"""The labelled score: a cell's distance from the centre of a large-margin boundary."""

from dataclasses import dataclass
from typing import Self

from dlmsvdd.arrays import Array, namespace
from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.functions.centres import load_centre
from dlmsvdd.functions.projection import Projection, cells_of
from dlmsvdd.functions.protocol import Centre


@dataclass(frozen=True)
class CentreDistance:
    """Scores a cell by its squared distance from the boundary's centre in the kernel's space, less a constant."""

    projection: Projection
    centre: Centre

    def __call__(self, features: Array) -> Array:
        cells = namespace(features).astype(self.projection(cells_of(features)), self.centre.tensors()["weights"].dtype)
        return -2 * self.centre(cells).reshape(features.shape[:2])

    def tensors(self) -> Tensors:
        return flatten({"projection": vars(self.projection), "function": self.centre.tensors()})

    @classmethod
    def load(cls, tensors: Tensors) -> Self:
        return cls(Projection(**group(tensors, "projection")), load_centre(group(tensors, "function")))
