"""What a fitted function must provide. Each is a frozen dataclass, whose arrays `arrays.converted` can replace."""

from typing import Protocol, runtime_checkable

import numpy as np

from dlmsvdd.arrays import Array
from dlmsvdd.arrays.named import Tensors


class ScoreFunction(Protocol):
    """What a scorer learned from the training images."""

    def __call__(self, features: Array) -> Array:
        """Score each cell of a feature map: (rows, columns, width) -> (rows, columns). Higher is more anomalous.

        It runs on arrays and on tensors, and an export traces it, so it takes its functions from `arrays.namespace`.
        """

    def tensors(self) -> Tensors:
        """All that is needed to rebuild it. A score must not depend on a constant that is not in here."""


@runtime_checkable
class Teachable(Protocol):
    """A score function that can take in one more good image. An update pardons cells for those that cannot."""

    def with_good(self, features: Array, cells: np.ndarray) -> ScoreFunction:
        """`cells` has the positions, in the flattened feature map, of those that score highest."""


class Centre(Protocol):
    """The sphere's centre C, as the function x -> <phi(x), C>. It tends to zero far from the data."""

    def __call__(self, x: Array) -> Array:
        """(m, d) -> (m,), or (m, k) for k centres. Differentiable in x."""

    def tensors(self) -> Tensors:
        """The keyword arguments that rebuild it."""
