"""Memory banks: a fixed number of cells that stand for any number of them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from dlmsvdd.arrays import by_blocks
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.functions.projection import Projection, cell_positions
from dlmsvdd.kernels.gaussian import sample_rows

SAMPLED_CELLS = 30_000  # enough to find the principal axes, or to draw typical cells from
CHOOSING_AXES = 128  # the leading ones, in which the coreset is chosen; its points keep all of theirs
PER_ROUND, SHORTLIST = 100, 400  # a round of the coreset picks this many, among this many of the farthest points
CACHED_WIDTH = 512  # gives blocks of rows that stay in a core's cache


def sample_cells(maps: Sequence[Tensor], count: int, generator: Generator) -> Tensor:
    """Sample about `count` cells at most, an equal share from each feature map."""
    share = -(-count // len(maps))
    return torch.cat([sample_rows(features.flatten(0, 1), share, generator) for features in maps])


def memory_bank(maps: Sequence[Tensor], projection: Projection, count: int) -> Tensor:
    """At most `count` projected points that stand for every cell: the means of the coreset's clusters.

    Every cell is a candidate. A sample would miss the rare good cells, which are the ones that raise false alarms.
    """
    assert projection.matrix is not None
    leading = replace(projection, matrix=projection.matrix[:, -CHOOSING_AXES:].contiguous())
    cells, positions = [each.flatten(0, 1) for each in maps], [cell_positions(each) for each in maps]
    owners = coreset(torch.cat([leading(*each) for each in zip(cells, positions, strict=True)]), count)
    members = torch.bincount(owners)

    def means(parts: Sequence[Tensor]) -> Tensor:
        sums = parts[0].new_zeros(len(members), parts[0].shape[1])
        for part, owner in zip(parts, owners.split([len(part) for part in parts]), strict=True):
            sums.index_add_(0, owner, part)
        return sums[members > 0] / members[members > 0, None]

    return projection(means(cells), means(positions))


def coreset(points: Tensor, count: int) -> Tensor:
    """Choose at most `count` centres that leave no point far away, by greedy k-centre. Returns each point's centre.

    Each round picks greedily among the farthest few, so that the pass over all points is a matrix product.
    """
    if len(points) <= count:
        return torch.arange(len(points), device=points.device)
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
    return owner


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
