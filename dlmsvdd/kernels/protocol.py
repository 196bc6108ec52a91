"""What the solver and the scorers need from a kernel backend."""

from typing import Protocol

from torch import Generator, Tensor


class Centre(Protocol):
    """The sphere's centre C, as the function x -> <phi(x), C>. It tends to zero far from the data."""

    def __call__(self, x: Tensor) -> Tensor:
        """(m, d) -> (m,), differentiable in x."""

    def tensors(self) -> dict[str, Tensor]:
        """The keyword arguments that rebuild it."""


class Gram(Protocol):
    """The float64 kernel matrix of n points, or an approximation to it. Its diagonal is exactly 1."""

    def product(self, weights: Tensor) -> Tensor:
        """K @ weights."""

    def row(self, index: int) -> Tensor:
        """K[index], which the caller must not change."""

    def centre(self, weights: Tensor) -> Centre:
        """The point sum_i weights_i phi(x_i)."""


class Backend(Protocol):
    def __call__(self, points: Tensor, gamma: float, rank: int, generator: Generator) -> Gram:
        """Prepare the Gram matrix of float64 `points`. The generator is on the CPU, so devices draw alike."""
