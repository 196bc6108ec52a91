"""Twins: pictures of one physical part, which are found by the oddities that they share.

An image's marks are its oddest cells. Their distance from another image is divided by their usual distance from
images, and twins have a low ratio. So do variants and like poses, which is why twins must also form small islands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dlmsvdd.boundary.fit import seeded
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.functions.projection import Projection, cell_positions
from dlmsvdd.scorers.bank import sample_cells
from dlmsvdd.scorers.projection import COVARIANCE_SAMPLE, principal_axes

AXES, MARKS, CELLS_PER_MARK = 128, 16, 8
REFERENCES, COMPARED_CELLS = 8, 1024  # the images, and about the most cells of each, that oddness is judged against
BLOCK = 256  # images whose distances are held at once
ROUNDING = 0.01  # is added to every distance, so that flat images are not twins
MIN_PARTS = 5
MAX_SCATTER = 0.05  # of a side: how far a twin's marks may move, apart from a shift that they share
LONGEST_BURST = 10
LARGEST_PART = 0.5  # of the images


class Rule(NamedTuple):
    rank: float  # the usual distance is the one that this share of the images is within
    close: float  # an image under this ratio from another has a twin
    linked: float  # where twins are common, images under this ratio belong to one part
    common: float  # the share of images that must have a twin
    gap: float  # the most that a twin's ratio may be of the nearest other image's. Poses and lots shade into each other


RETAKES = Rule(rank=0.1, close=0.7, linked=0.9, common=0.6, gap=0.72)  # under other light, or moved
BURSTS = Rule(rank=0.5, close=0.35, linked=0.5, common=0.2, gap=0.45)  # little but noise differs


@dataclass(frozen=True)
class Twins:
    parts: np.ndarray  # for each image, the number of the first image that shows its part
    fewest_parts: np.ndarray  # the same, if each of the sets below is one part too
    unsure: int  # sets of nearly identical pictures that are too large or too few to tell from variants
    projection: Projection
    marks: Tensor  # (images, marks, axes)
    limits: Tensor  # (rules that found twins, images, marks): the usual distance times the rule's `linked`

    def twin_of(self, features: Tensor) -> int | None:
        """The number of an image that shows the same part as this further one, if any does."""
        if not len(self.limits):
            return None
        nearest = (_distances(self.marks, self.projection(features.flatten(0, 1))) / self.limits).mean(2).amin(0)
        return int(nearest.argmin()) if nearest.min() < 1 else None


@torch.no_grad()
def find_twins(maps: Sequence[Tensor], *, defective: bool = False) -> Twins:
    """Group two or more feature maps by part. Marks on `defective` images avoid the fault, since faults look alike."""
    count, generator = len(maps), seeded(0)
    projection = principal_axes(sample_cells(maps, COVARIANCE_SAMPLE, generator), AXES, generator, whiten=False)
    cells = [projection(each.flatten(0, 1)) for each in maps]
    places = _odd_cells(cells, defective)
    marks = torch.stack([each[chosen] for each, chosen in zip(cells, places, strict=True)])
    rules = (BURSTS, RETAKES) if marks.shape[1] >= MARKS // 2 else (BURSTS,)  # a few marks match by chance

    def scatter(image: int, other: int) -> float:
        matches = squared_distances(marks[image], cells[other]).argmin(1)
        shifts = (cell_positions(maps[other])[matches] - cell_positions(maps[image])[places[image]]) / 2
        return float((shifts - shifts.median(0).values).norm(dim=1).median())

    links, possible, limits, unsure = np.eye(count, dtype=bool), np.eye(count, dtype=bool), [], 0
    for rule, usual, ratios in zip(rules, *_ratios(marks, cells, rules), strict=True):
        paired = np.flatnonzero(ratios.min(1) < rule.close)
        if not _stand_apart(ratios, paired, rule):
            continue
        if np.median([scatter(image, int(ratios[image].argmin())) for image in paired.tolist()]) > MAX_SCATTER:
            continue  # they share a texture, and not a part
        number, islands = connected_components(ratios < rule.linked)
        sizes, together = np.bincount(islands), islands[:, None] == islands
        possible |= together
        doubtful = (sizes > 1) & (number < MIN_PARTS)
        doubtful |= (sizes > max(LONGEST_BURST, RETAKES.rank * count)) & (rule is BURSTS)
        if sizes[doubtful].sum() > count / 2:
            unsure = int(doubtful.sum())
        if (believed := (sizes > 1) & ~doubtful).any():
            links |= together & believed[islands]
            limits.append(usual * rule.linked)
    parts = first_linked(links)
    if (number := len(set(parts))) < min(count, MIN_PARTS):
        parts, limits, unsure = np.arange(count), [], number
    stacked = torch.stack(limits) if limits else marks.new_empty(0)
    return Twins(parts, first_linked(possible), unsure, projection, marks, stacked)


def first_linked(links: np.ndarray) -> np.ndarray:
    """For each row of a matrix of links, the first row that a chain of them leads to."""
    components = connected_components(links)[1]
    return np.asarray(np.unique(components, return_index=True)[1][components])


def _odd_cells(cells: Sequence[Tensor], defective: bool) -> list[Tensor]:
    """The numbers of each image's marks."""
    steps = [-(-len(each) // COMPARED_CELLS) for each in cells]
    count = int(np.clip(min(map(len, cells)) // CELLS_PER_MARK, 1, MARKS))
    references = np.random.default_rng(0).permutation(len(cells))[: REFERENCES + 1].tolist()
    chosen = []
    for image, (own, step) in enumerate(zip(cells, steps, strict=True)):
        others = [cells[other][:: steps[other]] for other in references if other != image]
        oddness = torch.stack([_distances(own[::step], each) for each in others]).median(0).values
        spacing = max(1, len(oddness) // (2 * count)) if defective else 1
        chosen.append(step * oddness.argsort(descending=True, stable=True)[::spacing][:count])
    return chosen


def _ratios(marks: Tensor, cells: Sequence[Tensor], rules: Sequence[Rule]) -> tuple[Tensor, np.ndarray]:
    """For each rule, the marks' usual distances, (images, marks), and the ratio of each pair, (images, images)."""
    count, usuals, ratios = len(cells), [], []
    ranks = [min(count - 1, max(2, round(rule.rank * count))) for rule in rules]
    for start in range(0, count, BLOCK):
        distances = torch.stack([_distances(marks[start : start + BLOCK], each) for each in cells], 2)
        distances.diagonal(start, 0, 2).fill_(torch.inf)  # each image from itself
        usuals.append(torch.stack([distances.kthvalue(rank, 2).values for rank in ranks]))
        ratios.append(torch.stack([(distances / usual[..., None]).mean(1) for usual in usuals[-1]]))
    one_way = torch.cat(ratios, 1).cpu().numpy()
    return torch.cat(usuals, 1), (one_way + one_way.transpose(0, 2, 1)) / 2


def _distances(points: Tensor, cells: Tensor) -> Tensor:
    """From each point to the nearest cell."""
    return squared_distances(points.flatten(0, -2), cells).amin(1).sqrt().view(points.shape[:-1]) + ROUNDING


def _stand_apart(ratios: np.ndarray, paired: np.ndarray, rule: Rule) -> bool:
    """Whether many images have twins, with a gap between those and all other images. A stray pair proves nothing."""
    if len(paired) < max(4, rule.common * len(ratios)):
        return False
    close, linked = (connected_components(ratios < limit)[1] for limit in (rule.close, rule.linked))
    beyond = np.where(close[:, None] == close, np.inf, ratios).min(1)
    gap = np.median((ratios.min(1) / beyond)[paired])
    return bool(gap <= rule.gap and np.bincount(linked).max() <= LARGEST_PART * len(ratios))
