"""The scoring module: from an image's feature maps to its score and anomaly map.

Scoring runs this code and an export traces it, so it is written once, in tensor operations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.features.backbone import Branch, FeatureMaps
from dlmsvdd.features.views import FINE
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.model.pooling import Pooling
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


@dataclass(frozen=True)
class ScoringModule:
    heads: Sequence[Head]
    backgrounds: Sequence[float]  # each head's usual score of a good cell
    pooling: Pooling
    fusion: Fusion
    highest_good: float = math.inf  # the highest score among the good images that calibrated the threshold
    dtype: torch.dtype = torch.float64  # an export takes float32, which every ONNX runtime has

    def __call__(self, features: FeatureMaps, original_area: int) -> Scored:
        """Score an image, whose area before resizing was this many pixels."""
        cells = [
            self.pooling.suppress_small(head.cell_scores(features, self.dtype), original_area) for head in self.heads
        ]
        by_head = [self.pooling(each, head.softness) for each, head in zip(cells, self.heads, strict=True)]
        score, anomaly_map = self.fusion(by_head), self.anomaly_map(cells)
        if anomaly_map is not None:
            score = self.pooling.with_area(score, anomaly_map, self.highest_good)
        return Scored(score, anomaly_map, by_head)

    @property
    def patch_heads(self) -> list[int]:
        """The numbers of the heads that can tell where a fault is."""
        return [i for i, head in enumerate(self.heads) if head.branch.view.scope == "patch"]

    def anomaly_map(self, cells: Sequence[Tensor]) -> Tensor | None:
        """Fuse the patch heads' cell scores, in the units of an image's score, on the finest of their grids."""
        fusion, maps = self.fusion, {}
        for i in self.patch_heads:
            peaks = self.pooling.as_peaks(cells[i], self.backgrounds[i], self.heads[i].softness)
            maps[i] = fusion.scales[i](peaks)
        if fine := [each.shape for i, each in maps.items() if self.heads[i].branch.view == FINE]:
            maps = {i: F.interpolate(each[None, None], fine[0], mode="bilinear")[0, 0] for i, each in maps.items()}
        weights = fusion.weights if any(fusion.weights[i] for i in maps) else [1.0] * len(cells)
        return fusion.combine(maps, weights) if maps else None
