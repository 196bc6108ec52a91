"""The Gram matrix that every low-rank backend returns."""

from collections.abc import Callable

import torch
from torch import Tensor

from dlmsvdd.functions.protocol import Centre


class LowRankGram:
    """Z Z' + diag(1 - |z_i|^2), held as Z alone.

    The diagonal term restores k(x, x) = 1. Without it a far outlier, whose z is near zero, would look central.
    """

    def __init__(self, factor: Tensor, lift: Callable[[Tensor], Centre]) -> None:
        """`factor` is Z, (n, rank). `lift` turns a vector w in Z's space into the function x -> z(x)'w."""
        self.factor = factor
        self.lift = lift
        self.residual = (1 - torch.linalg.vector_norm(factor, dim=1).square()).clamp_min(0)

    def product(self, weights: Tensor) -> Tensor:
        return self.factor @ (weights @ self.factor) + self.residual * weights

    def row(self, index: int) -> Tensor:
        row = self.factor @ self.factor[index]
        row[index] += self.residual[index]
        return row

    def centre(self, weights: Tensor) -> Centre:
        return self.lift(self.factor.T @ weights)
