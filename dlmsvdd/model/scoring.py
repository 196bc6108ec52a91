"""From an image's feature maps to its score and anomaly map.

`read` does the heavy work, on the device that holds the features. `judge` does the rest on the host, in float64, so a
GPU is waited for once. An export traces both, so they take arrays and tensors alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dlmsvdd.arrays import Array, namespace
from dlmsvdd.backbones.branches import Branch, FeatureMaps
from dlmsvdd.model.fusion import Fused, Fuser
from dlmsvdd.scorers.cells import Projection, ScoreFunction

TAUGHT = "update"  # the name of the scorers that updates add. They come last, and set a floor under the fused score


@dataclass(frozen=True)
class Head:
    """A fitted scorer, attached to the features that it reads."""

    scorer: str
    branch: Branch
    projection: int  # its number in the model
    function: ScoreFunction


@dataclass(frozen=True)
class Scoring:
    heads: Sequence[Head]
    projections: Sequence[Projection]
    fusion: Fuser
    guide: int  # the `surface` head in whose cells groups are found and defects are taught

    def cells(self, features: FeatureMaps) -> list[Array]:
        """What each head reads."""
        branches = {head.projection: head.branch for head in self.heads}
        projected = {number: self.projections[number](features[branch]) for number, branch in branches.items()}
        return [projected[head.projection] for head in self.heads]

    def read(self, features: FeatureMaps) -> list[Array]:
        """Each head's scores of the cells."""
        return [head.function(cells) for head, cells in zip(self.heads, self.cells(features), strict=True)]

    def judge(
        self, readings: Sequence[Array], area: int, filled: Array | None, variant: Array | None, sure_score: float
    ) -> Fused:
        """Finish what `read` began. An image like a taught defect gets at least `sure_score`."""
        count, xp = sum(head.scorer != TAUGHT for head in self.heads), namespace(readings[0])
        score, anomaly_map, leads = self.fusion(readings[:count], area, filled, variant)
        for floors in readings[count:]:
            highest = floors.max()
            score = xp.where(xp.isfinite(highest), xp.maximum(score, highest.clip(min=sure_score)), score)
            leads.append(xp.where(xp.isfinite(highest), xp.inf, highest))
            if anomaly_map is not None:
                anomaly_map = xp.maximum(anomaly_map, xp.resize(floors[None, None], anomaly_map.shape, "nearest")[0, 0])
        return Fused(score, anomaly_map, leads)
