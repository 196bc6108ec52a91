"""Memory banks: a fixed number of cells that stand for any number of them."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import by_blocks, sample_rows, squared_distances
from dlmsvdd.scorers.projection import cell_positions

SAMPLED_CELLS = 30_000  # cells from which a bank is chosen
PER_ROUND, SHORTLIST = 50, 200  # a round of the coreset picks this many, among this many of the farthest points
CACHED_WIDTH = 512  # gives blocks of rows that stay in a core's cache


def sample_cells(maps: Sequence[Tensor], count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """Sample about `count` cells at most, an equal share from each feature map. Returns their vectors and positions."""
    share = -(-count // len(maps))
    vectors, positions = [], []
    for features in maps:
        chosen = sample_rows(
            torch.arange(features.shape[0] * features.shape[1], device=features.device), share, generator
        )
        vectors.append(features.flatten(0, 1)[chosen])
        positions.append(cell_positions(features)[chosen])
    return torch.cat(vectors), torch.cat(positions)


def coreset(points: Tensor, count: int) -> Tensor:
    """Choose at most `count` points that leave none of `points` far away: greedy k-centre, then one step of k-means.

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
