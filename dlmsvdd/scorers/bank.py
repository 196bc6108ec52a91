"""A bank of fixed size from any number of patches, and the coordinates in which they are compared."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import by_blocks, median_gamma, sample_rows, squared_distances
from dlmsvdd.model.head import Projection, places_of

POOL = 30_000  # cells from which a bank is chosen
COVARIANCE_SAMPLE = 8192
HIGHEST_GAMMA = 1e4  # of unit vectors. Flat images have patches that differ by rounding error alone
PER_ROUND, SHORTLIST = 50, 200
CACHED_WIDTH = 512  # gives blocks of rows that stay in a core's cache


def sample_cells(grids: Sequence[Tensor], count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """The vectors and places of about `count` cells at most, an equal share from each grid."""
    share = -(-count // len(grids))
    vectors, places = [], []
    for grid in grids:
        chosen = sample_rows(torch.arange(grid.shape[0] * grid.shape[1], device=grid.device), share, generator)
        vectors.append(grid.flatten(0, 1)[chosen])
        places.append(places_of(grid)[chosen])
    return torch.cat(vectors), torch.cat(places)


def principal_axes(vectors: Tensor, dimensions: int, generator: Generator, *, whiten: bool) -> Projection:
    """Onto the leading axes, scaled so that the median squared distance is 1.

    Whitening is partial: it shrinks only the axes that vary more than the average, and magnifies no noise.
    """
    sample = sample_rows(vectors, COVARIANCE_SAMPLE, generator)
    mean = sample.mean(0)
    centred = sample - mean
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(sample))
    matrix = axes[:, -dimensions:]
    if whiten:
        matrix = matrix * (1 + variances[-dimensions:].clamp_min(0) / variances.mean().clamp_min(1e-12)).rsqrt()
    gamma = min(HIGHEST_GAMMA, median_gamma(sample_rows(centred, 512, generator) @ matrix.float(), generator))
    return Projection(mean, (matrix * gamma**0.5).float())


def project(projection: Projection, vectors: Tensor, places: Tensor) -> Tensor:
    """In blocks, which spares a centred copy of them all."""
    rows = torch.arange(len(vectors), device=vectors.device)
    return by_blocks(lambda some: projection(vectors[some], places[some]), rows, CACHED_WIDTH)


def cover(points: Tensor, count: int) -> Tensor:
    """At most `count` points that leave none of `points` far away: greedy k-centre, then one step of k-means.

    Each round picks greedily among the farthest few, so that the pass over all points is a matrix product.
    """
    if len(points) <= count:
        return points
    norms = points.square().sum(1)
    chosen = [0]
    distance = squared_distances(points, points[:1])[:, 0]
    owner = torch.zeros(len(points), dtype=torch.long, device=points.device)
    while len(chosen) < count and distance.max() > 1e-6:
        gaps, shortlist = distance.topk(min(SHORTLIST, len(points)))
        between = squared_distances(points[shortlist], points[shortlist]).fill_diagonal_(0).cpu().numpy()
        left = gaps.cpu().numpy()
        picks: list[int] = []
        while len(picks) < min(PER_ROUND, count - len(chosen)) and left.max() > 1e-6:
            picks.append(int(left.argmax()))
            left = left.clip(max=between[picks[-1]])
        new = shortlist[picks]
        nearest = (_least_offset(points, points[new]) + norms).index_fill_(0, new, 0)
        moved = (nearest < distance).nonzero()[:, 0]  # few, and an argmin costs several minima
        owner[moved] = len(chosen) + _offsets(points[moved], points[new]).min(0).indices
        distance = torch.minimum(distance, nearest)
        chosen += new.tolist()

    sums = points.new_zeros(len(chosen), points.shape[1]).index_add_(0, owner, points)
    members = torch.bincount(owner, minlength=len(chosen))
    return sums[members > 0] / members[members > 0, None]


def _offsets(points: Tensor, centres: Tensor) -> Tensor:
    """Squared distances less each point's squared norm: (centres, points)."""
    return torch.addmm(centres.square().sum(1, keepdim=True), centres, points.T, alpha=-2)


def _least_offset(points: Tensor, centres: Tensor) -> Tensor:
    return by_blocks(lambda block: _offsets(block, centres).amin(0), points, CACHED_WIDTH)


def neighbour_distance(points: Tensor, count: int) -> Tensor:
    """The root mean squared distance from each point to its `count` nearest others."""
    count = min(count, len(points) - 1)

    def mean_square(block: Tensor) -> Tensor:
        return squared_distances(block, points).topk(count + 1, largest=False).values.sum(1) / max(1, count)

    return by_blocks(mean_square, points, len(points)).sqrt()
