"""Random Fourier features, in sine and cosine pairs so that |z(x)| = 1 exactly."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import LOWEST_EXPONENT, by_blocks
from dlmsvdd.kernels.lowrank import LowRankGram


def fourier_features(x: Tensor, frequencies: Tensor) -> Tensor:
    """(m, d), (d, pairs) -> (m, 2 * pairs)."""
    phases = x @ frequencies
    return torch.cat([phases.cos(), phases.sin()], dim=1) / math.sqrt(frequencies.shape[1])


@dataclass(frozen=True)
class FourierSum:
    """x -> z(x)'weights, faded outside the ball that holds the data.

    Waves never decay, so unfaded they would leave a far outlier with a random score.
    The fade is the most that the true kernel can be at that distance from the ball.
    """

    frequencies: Tensor
    weights: Tensor
    gamma: Tensor
    middle: Tensor
    reach: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        frequencies, weights = self.frequencies.to(x.dtype), self.weights.to(x.dtype)
        waves = by_blocks(lambda block: fourier_features(block, frequencies) @ weights, x, len(weights))
        outside = (torch.linalg.vector_norm(x - self.middle.to(x.dtype), dim=1) - self.reach).clamp_min(0)
        return waves * (outside.square() * -self.gamma).clamp_min(LOWEST_EXPONENT).exp()

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))


def rff(points: Tensor, gamma: float, rank: int, generator: Generator) -> LowRankGram:
    draws = torch.randn(points.shape[1], max(1, rank // 2), generator=generator, dtype=points.dtype, device="cpu")
    frequencies = draws.to(points.device) * math.sqrt(2 * gamma)
    middle = points.mean(0)
    reach = torch.linalg.vector_norm(points - middle, dim=1).max()
    factor = by_blocks(lambda block: fourier_features(block, frequencies), points, rank)
    return LowRankGram(factor, lambda w: FourierSum(frequencies, w, points.new_tensor(gamma), middle, reach))
