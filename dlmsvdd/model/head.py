"""One boundary over one view, and the scores that it gives to an image's cells."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from dlmsvdd.features.backbone import Source
from dlmsvdd.kernels.gaussian import LOWEST_EXPONENT, by_blocks
from dlmsvdd.kernels.protocol import Centre


@dataclass(frozen=True)
class Projection:
    """From a view's vectors to the points that the kernel compares."""

    mean: Tensor
    matrix: Tensor | None = None  # (width, dimensions)
    span: Tensor | None = None  # with it, a cell's row and column are two more coordinates, from -span to span

    def __call__(self, vectors: Tensor, places: Tensor | None = None) -> Tensor:
        points = vectors.to(self.mean.dtype) - self.mean
        if self.matrix is not None:
            points = points @ self.matrix
        return points if self.span is None or places is None else torch.cat([points, self.span * places], 1)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Remoteness:
    """x -> -log sum_i weights_i k(points_i, x), over the spacing of the points near x.

    It orders points as d(x) does, but keeps growing where the kernel underflows. The spacing forgives a distance
    in a part of the space where good patches are far from each other too.
    """

    points: Tensor
    weights: Tensor
    gamma: Tensor
    spacing: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        gamma = float(self.gamma)
        bias = self.weights.log() - gamma * self.points.square().sum(1)

        def score(block: Tensor) -> Tensor:
            exponents = torch.addmm(bias, block, self.points.T, alpha=2 * gamma)  # lacks -gamma |x|^2, added below
            top = exponents.amax(1, keepdim=True)
            terms = exponents.sub_(top).clamp_min_(LOWEST_EXPONENT).exp_()
            total = terms.sum(1)
            return (gamma * block.square().sum(1) - top[:, 0] - total.log()) * total / (terms @ self.spacing)

        return by_blocks(score, x, len(self.points))

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))


@dataclass(frozen=True)
class Head:
    source: Source
    projection: Projection
    function: Centre  # the boundary's centre if it was fitted with known defects, and otherwise a Remoteness

    @property
    def labelled(self) -> bool:
        return not isinstance(self.function, Remoteness)

    def cells(self, grid: Tensor) -> Tensor:
        """(rows, columns, width) -> (rows, columns). Higher is more anomalous."""
        points = self.projection(grid.flatten(0, 1), places_of(grid))
        values = self.function(points.to(self.function.tensors()["weights"].dtype))
        return (-2 * values if self.labelled else values).reshape(grid.shape[:2])  # d(x), less a constant


def places_of(grid: Tensor) -> Tensor:
    """The centre of each cell of a grid, row by row, with the image's edges at -1 and 1: (cells, 2)."""
    return (_places.__wrapped__ if torch.jit.is_tracing() else _places)(grid.shape[0], grid.shape[1], grid.device)


@lru_cache(256)
def _places(rows: int, columns: int, device: torch.device) -> Tensor:
    down, across = ((2 * torch.arange(count, device=device) + 1) / count - 1 for count in (rows, columns))
    return torch.stack([down[:, None].expand(rows, columns), across.expand(rows, columns)], 2).reshape(-1, 2)
