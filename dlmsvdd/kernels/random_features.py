"""What the random-feature backends share: sine and cosine pairs, so that |z(x)| = 1 exactly, and their sums."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dlmsvdd.kernels.gaussian import LOWEST_EXPONENT, by_blocks
from dlmsvdd.kernels.lowrank import LowRankGram


@dataclass(frozen=True)
class RandomFeatureSum:
    """x -> z(x)'weights, faded outside the ball that holds the data. A subclass gives the phases.

    Sines never decay, so unfaded they would leave a far outlier with a random score.
    The fade is the most that the true kernel can be at that distance from the ball.
    """

    weights: Tensor
    gamma: Tensor
    middle: Tensor
    reach: Tensor

    def phases(self, x: Tensor) -> Tensor:
        """(m, d) -> (m, pairs)."""
        raise NotImplementedError

    def features(self, x: Tensor) -> Tensor:
        """(m, d) -> (m, 2 * pairs)."""
        phases = self.phases(x)
        return torch.cat([phases.cos(), phases.sin()], dim=1) / math.sqrt(phases.shape[1])

    def __call__(self, x: Tensor) -> Tensor:
        weights = self.weights.to(x.dtype)
        sums = by_blocks(lambda block: self.features(block) @ weights, x, len(weights))
        outside = (torch.linalg.vector_norm(x - self.middle.to(x.dtype), dim=1) - self.reach).clamp_min(0)
        fade = (outside.square() * -self.gamma).clamp_min(LOWEST_EXPONENT).exp()
        return sums * (fade if sums.ndim == 1 else fade[:, None])

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))


def pairs_in(rank: int) -> int:
    return max(1, rank // 2)


def random_feature_gram(
    kind: Callable[..., RandomFeatureSum], points: Tensor, gamma: float, rank: int, **draws: Tensor
) -> LowRankGram:
    """`draws` are the fields that `kind` adds to RandomFeatureSum."""
    middle = points.mean(0)
    reach = by_blocks(lambda block: torch.linalg.vector_norm(block - middle, dim=1), points, points.shape[1]).max()
    draws = {name: draw.to(points.device) for name, draw in draws.items()}

    def lift(weights: Tensor) -> RandomFeatureSum:
        return kind(weights, points.new_tensor(gamma), middle, reach, **draws)

    return LowRankGram(by_blocks(lift(points.new_empty(0)).features, points, rank), lift)
