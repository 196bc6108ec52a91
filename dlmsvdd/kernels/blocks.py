"""For a narrow kernel, which no low rank can follow: exact within neighbourhoods, and zero between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.exact import ExactGram, exact
from dlmsvdd.kernels.gaussian import KernelSum, kernel_sum, sample_rows, squared_distances
from dlmsvdd.kernels.protocol import Approximation

SPLIT_SAMPLE, SPLIT_STEPS = 1000, 10


@dataclass(frozen=True)
class BlockGram:
    points: Tensor
    gamma: float
    blocks: Sequence[tuple[Tensor, ExactGram]]  # the rows of each, and their matrix

    def product(self, weights: Tensor) -> Tensor:
        result = torch.empty_like(weights)
        for rows, gram in self.blocks:
            result[rows] = gram.product(weights[rows])
        return result

    def row(self, index: int) -> Tensor:
        unit = self.points.new_zeros(len(self.points))
        for rows, gram in self.blocks:
            for place in (rows == index).nonzero().flatten().tolist():
                unit[rows] = gram.row(place)
        return unit

    def centre(self, weights: Tensor) -> KernelSum:
        return kernel_sum(self.points, weights, self.gamma)


def blocks(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> BlockGram:
    """No block has more than `wanted.rank` points."""
    waiting, done = [torch.arange(len(points), device=points.device)], []
    while waiting:
        if len(rows := waiting.pop()) <= wanted.rank:
            done.append((rows, exact(points[rows], gamma, wanted, generator)))
        else:
            waiting += [rows[half] for half in _halves(points[rows], generator)]
    return BlockGram(points, gamma, done)


def _halves(points: Tensor, generator: Generator) -> Sequence[Tensor]:
    """Positions on either side of the border that 2-means finds, moved so that each side has a quarter or more."""
    sample = sample_rows(points, SPLIT_SAMPLE, generator)
    means = sample_rows(sample, 2, generator)
    for _ in range(SPLIT_STEPS):
        members = torch.nn.functional.one_hot(squared_distances(sample, means).argmin(1), 2).to(sample)
        means = members.T @ sample / members.sum(0).clamp_min(1)[:, None]
    along, order = squared_distances(points, means).diff(dim=1).flatten().sort()
    least = max(1, len(points) // 4)
    return order.tensor_split([min(max(int((along < 0).sum()), least), len(points) - least)])
