"""The coordinates in which a kernel compares cells."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import median_gamma, sample_rows

COVARIANCE_SAMPLE = 8192
MAX_GAMMA = 1e4  # of unit vectors. Flat images have patches that differ by rounding error alone


@dataclass(frozen=True)
class Projection:
    """Centres feature vectors and, with a `matrix`, projects them onto fewer axes."""

    mean: Tensor  # (width,)
    matrix: Tensor | None = None  # (width, dimensions)
    span: Tensor | None = None  # with it, a cell's row and column are two more coordinates, from -span to span

    def __call__(self, vectors: Tensor, positions: Tensor | None = None) -> Tensor:
        points = vectors.to(self.mean.dtype) - self.mean
        if self.matrix is not None:
            points = points @ self.matrix
        return points if self.span is None or positions is None else torch.cat([points, self.span * positions], 1)


def cell_positions(features: Tensor) -> Tensor:
    """The centre of each cell of a feature map, row by row, with the image's edges at -1 and 1: (cells, 2)."""
    rows, columns = features.shape[:2]
    down, across = ((2 * torch.arange(count, device=features.device) + 1) / count - 1 for count in (rows, columns))
    return torch.stack([down[:, None].expand(rows, columns), across.expand(rows, columns)], 2).reshape(-1, 2)


def principal_axes(vectors: Tensor, dimensions: int, generator: Generator, *, whiten: bool) -> Projection:
    """Fit a projection onto the leading principal axes, scaled so that the median squared distance is 1.

    Whitening is partial: it shrinks only the axes that vary more than the average, and magnifies no noise.
    """
    sample = sample_rows(vectors, COVARIANCE_SAMPLE, generator)
    mean = sample.mean(0)
    centred = sample - mean
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(sample))
    matrix = axes[:, -dimensions:]
    if whiten:
        matrix = matrix * (1 + variances[-dimensions:].clamp_min(0) / variances.mean().clamp_min(1e-12)).rsqrt()
    gamma = min(MAX_GAMMA, median_gamma(sample_rows(centred, 512, generator) @ matrix.float(), generator))
    return Projection(mean, (matrix * gamma**0.5).float().contiguous())  # as it is once saved and loaded
