"""The pooling and the fusion of formats 1 and 2."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from pydantic import BaseModel

from dlmsvdd.arrays import Array, namespace
from dlmsvdd.model.fusion import Fused, without_specks
from dlmsvdd.scorers.layout import zone_means


class Scale(BaseModel):
    middle: float
    spread: float


class PardonLevels(BaseModel):
    guide: int  # the scorer whose scope they act in
    levels: list[float]  # the cell score that each scorer's is lowered to


class Format2Fusion(BaseModel):
    """Each list has an entry for each scorer. The readings of the pardons follow the scorers'."""

    views: list[str]
    scales: list[Scale]
    weights: list[float]
    labelled: list[bool]
    specialist: list[bool]
    backgrounds: list[float]
    softnesses: list[float | None]  # with one, an image's score is its cells' soft maximum, and not their peak
    pardons: list[PardonLevels]
    sharpness: float
    guard: float  # spreads past which a label-free scorer counts whatever its weight
    highest_good: float
    tiles: int
    min_area: int
    peak_share: float
    mean_weight: float
    area_weight: float
    filled_share: float
    filled_zone_share: float

    def __call__(self, cells: Sequence[Array], area: int, filled: Array | None, variant: Array | None) -> Fused:
        xp, patches = namespace(cells[0]), [i for i, view in enumerate(self.views) if view != "image"]
        maps = [without_specks(each, self.min_area / area) for each in self._lowered(cells, filled)]
        standard = [self._standard(i, self._pooled(i, each)) for i, each in enumerate(maps)]
        novelty = xp.amax(xp.stack([each for i, each in enumerate(standard) if not self.labelled[i]]), 0)
        floor = xp.minimum(novelty - self.guard, 2 * xp.log(novelty.clip(min=self.guard) / 2))
        score = xp.maximum(self._joined(dict(enumerate(standard)), self.weights), floor)
        weights = (
            w if labelled else max(w, math.exp(-self.guard))
            for w, labelled in zip(self.weights, self.labelled, strict=True)
        )
        leads = [z + (math.log(w) if w else -math.inf) for z, w in zip(standard, weights, strict=True)]
        leads += [score - math.inf] * len(self.pardons)
        if not patches:
            return Fused(score, None, leads)

        grid = maps[self.views.index("fine") if "fine" in self.views else patches[0]].shape
        grids = {i: xp.resize(self.standard_cells(i, maps[i])[None, None], grid, "bilinear")[0, 0] for i in patches}
        anomaly_map = self._joined(grids, self.weights if any(self.weights[i] for i in patches) else [1.0] * len(maps))
        excess = (anomaly_map - self.highest_good).clip(min=0.0)
        extent = (excess.sum() / self._peak_sum(excess).clip(min=1e-30)).clip(min=1.0)
        return Fused(
            score + (score - self.highest_good).clip(min=0.0) * self.area_weight * xp.log(extent), anomaly_map, leads
        )

    def standard_cells(self, number: int, cells: Array) -> Array:
        if number >= len(self.views):
            return cells * 0
        if softness := self.softnesses[number]:
            return self._standard(number, cells + softness * namespace(cells).log(self._peak_count(cells)))
        return self._standard(number, (cells + self.mean_weight * self.backgrounds[number]) / (1 + self.mean_weight))

    def _lowered(self, cells: Sequence[Array], filled: Array | None) -> list[Array]:
        """Each scorer's cell scores, less what was pardoned or filled in."""
        xp, found = namespace(cells[0]), []

        def lowered(scores: Array, share: Array, level: Array) -> Array:
            return scores - xp.resize(share, scores.shape, "nearest")[0, 0] * (scores - level).clip(min=0.0)

        for number, (view, scores) in enumerate(zip(self.views, cells, strict=False)):
            if view == "layout":
                scores = xp.resize(scores[None, None], cells[0].shape, "bilinear")[0, 0]
            for pardon, share in zip(self.pardons, cells[len(self.views) :], strict=True):
                if (self.views[pardon.guide] == "image") == (view == "image"):
                    scores = lowered(scores, share[None, None], pardon.levels[number])
            if filled is not None and view != "image":
                softness, usual = self.softnesses[number], self.backgrounds[number]
                if softness:
                    usual = self.scales[number].middle - softness * xp.log(xp.ones_like(scores).sum())
                near = xp.resize(filled[None], cells[0].shape, "bilinear", antialias=True)
                scores = lowered(scores, (near / self.filled_share).clip(max=1.0), usual)
                if view == "layout":
                    zones = zone_means(filled[0][:, :, None], cells[number].shape[0])[None, None, :, :, 0]
                    scores = lowered(
                        scores,
                        xp.resize((zones / self.filled_zone_share).clip(max=1.0), scores.shape, "bilinear"),
                        usual,
                    )
            found.append(scores)
        return found

    def _standard(self, number: int, scores: Array) -> Array:
        return (scores - self.scales[number].middle) / self.scales[number].spread

    def _pooled(self, number: int, cells: Array) -> Array:
        xp, high = namespace(cells), cells.max()
        if softness := self.softnesses[number]:
            return high + softness * xp.log(xp.exp((cells - high) / softness).sum())
        return (self._peak_sum(cells) / self._peak_count(cells) + self.mean_weight * cells.mean()) / (
            1 + self.mean_weight
        )

    def _peak_count(self, cells: Array) -> Array:
        xp = namespace(cells)
        count = xp.ones_like(cells, dtype=xp.float64).sum()
        return xp.astype((xp.like(self.peak_share, count) * count / self.tiles**2).round().clip(min=1), cells.dtype)

    def _peak_sum(self, cells: Array) -> Array:
        xp = namespace(cells)
        ordered = xp.descending(cells)
        return xp.where(xp.arange(ordered.shape[0], device=cells.device) < self._peak_count(cells), ordered, 0.0).sum()

    def _joined(self, standard: dict[int, Array], weights: Sequence[float]) -> Array:
        """A soft maximum of the label-free scorers' mean and the labelled ones', and then of that and the layout."""
        used = [i for i in standard if weights[i] > 0]
        means = []
        for labelled in False, True:
            if members := [i for i in used if self.labelled[i] == labelled and not self.specialist[i]]:
                share = sum(weights[i] for i in members)
                means.append((reduce(operator.add, (standard[i] * (weights[i] / share) for i in members)), share))
        general = _soft_maximum(means, self.sharpness), sum(share for _, share in means)
        return _soft_maximum([general, *((standard[i], weights[i]) for i in used if self.specialist[i])], 1.0)


def _soft_maximum(weighted: Sequence[tuple[Array, float]], sharpness: float) -> Array:
    if len(weighted) == 1:
        return weighted[0][0]
    xp, total = namespace(weighted[0][0]), sum(weight for _, weight in weighted)
    terms = xp.stack([sharpness * scores + math.log(weight / total) for scores, weight in weighted])
    high = xp.amax(terms, 0)
    return (high + xp.log(xp.exp(terms - high).sum(0))) / sharpness
