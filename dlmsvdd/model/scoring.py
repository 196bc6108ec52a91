"""The scoring module: from an image's feature maps to its score and anomaly map.

Scoring runs this code and an export traces it, so it is written once, in tensor operations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.features.backbone import Branch, FeatureMaps
from dlmsvdd.features.views import FINE
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.model.lessons import Lessons, lowered
from dlmsvdd.model.pooling import Pooling
from dlmsvdd.scorers.label_free import BankDistance
from dlmsvdd.scorers.protocol import ScoreFunction


@dataclass(frozen=True)
class Head:
    """A fitted scorer, attached to the features that it reads."""

    scorer: str  # its name in `all_scorers`
    branch: Branch
    function: ScoreFunction
    softness: float | None = None  # as `Pooling` takes it

    def cell_scores(self, features: FeatureMaps, dtype: torch.dtype = torch.float64) -> Tensor:
        """(rows, columns), on the CPU."""
        return self.function(features[self.branch]).to("cpu", dtype)


class Scored(NamedTuple):
    score: Tensor
    anomaly_map: Tensor | None  # if a head reads patches
    by_head: list[Tensor]  # each head's own score of the image
    taught: Tensor | bool  # whether it looks like a defect that an update taught


@dataclass(frozen=True)
class ScoringModule:
    heads: Sequence[Head]
    backgrounds: Sequence[float]  # each head's usual score of a good cell
    pooling: Pooling
    fusion: Fusion
    highest_good: float = math.inf  # the highest score among the good images that calibrated the threshold
    lessons: dict[int, Lessons] = field(default_factory=dict)  # by the number of the head whose cells they compare
    dtype: torch.dtype = torch.float64  # an export takes float32, which every ONNX runtime has

    def __call__(self, features: FeatureMaps, original_area: int, filled: Tensor | None = None) -> Scored:
        """Score an image, whose area before resizing was this many pixels. `filled` is as in `NetworkInput`."""
        cells = [self.pooling.suppress_small(each, original_area) for each in self.cell_scores(features, filled)]
        by_head = [self.pooling(each, head.softness) for each, head in zip(cells, self.heads, strict=True)]
        score, anomaly_map = self.fusion(by_head), self.anomaly_map(cells)
        if anomaly_map is not None:
            score = self.pooling.with_area(score, anomaly_map, self.highest_good)
        taught: Tensor | bool = False
        for guide, alarms in ((guide, each.alarms) for guide, each in self.lessons.items() if each.alarms):
            raised = alarms(self.lesson_cells(guide, features), features[self.heads[guide].branch].shape[:2]).to(score)
            taught, score = raised.max().isfinite() | taught, score.maximum(raised.max())
            if anomaly_map is not None:
                anomaly_map = anomaly_map.maximum(F.interpolate(raised[None, None], anomaly_map.shape)[0, 0])
        return Scored(score, anomaly_map, by_head, taught)

    def cell_scores(self, features: FeatureMaps, filled: Tensor | None = None) -> list[Tensor]:
        """Each head's scores of the cells, after any pardons. Cells that were filled in count as good."""
        cells = {number: head.cell_scores(features, self.dtype) for number, head in enumerate(self.heads)}
        for guide, pardons in ((guide, each.pardons) for guide, each in self.lessons.items() if each.pardons):
            grid = features[self.heads[guide].branch].shape[:2]
            cells |= pardons(self.lesson_cells(guide, features), grid, {i: cells[i] for i in self.peers(guide)})
        if filled is not None and self.patch_heads:
            near = F.interpolate(filled[None], cells[self.patch_heads[0]].shape, mode="bilinear", antialias=True)
            share = (near / self.pooling.filled_share).clamp_max(1.0)
            cells |= {i: lowered(cells[i], share, self.usual_cell(i, cells[i])) for i in self.patch_heads}
        return list(cells.values())

    def usual_cell(self, number: int, cells: Tensor) -> Tensor:
        """A cell score that gives a head's usual good score, if all of these cells have it."""
        count, softness = torch.ones_like(cells).sum(), self.heads[number].softness
        if softness is None:
            return torch.full_like(count, self.backgrounds[number])
        return self.fusion.scales[number].middle - softness * count.log()

    def standard_cells(self, number: int, cells: Tensor) -> Tensor:
        """A head's cell scores in the units of an image's score."""
        peaks = self.pooling.as_peaks(cells, self.backgrounds[number], self.heads[number].softness)
        return self.fusion.scales[number](peaks)

    def lesson_cells(self, guide: int, features: FeatureMaps) -> Tensor:
        """An image's cells in the coordinates of a label-free head's bank, without their positions."""
        return self.bank(guide).projection(features[self.heads[guide].branch].flatten(0, 1))

    def bank(self, guide: int) -> BankDistance:
        return cast(BankDistance, self.heads[guide].function)

    def peers(self, number: int) -> list[int]:
        """The numbers of the heads that have this one's scope."""
        return [
            i for i, head in enumerate(self.heads) if head.branch.view.scope == self.heads[number].branch.view.scope
        ]

    @property
    def patch_heads(self) -> list[int]:
        """The numbers of the heads that can tell where a fault is."""
        return [i for i, head in enumerate(self.heads) if head.branch.view.scope == "patch"]

    def anomaly_map(self, cells: Sequence[Tensor]) -> Tensor | None:
        """Fuse the patch heads' cell scores, in the units of an image's score, on the finest of their grids."""
        fusion, maps = self.fusion, {i: self.standard_cells(i, cells[i]) for i in self.patch_heads}
        if fine := [each.shape for i, each in maps.items() if self.heads[i].branch.view == FINE]:
            maps = {i: F.interpolate(each[None, None], fine[0], mode="bilinear")[0, 0] for i, each in maps.items()}
        weights = fusion.weights if any(fusion.weights[i] for i in maps) else [1.0] * len(cells)
        return fusion.combine(maps, weights) if maps else None
