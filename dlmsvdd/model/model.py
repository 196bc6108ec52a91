"""The one path from an image to its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dlmsvdd.config import Config, Subject
from dlmsvdd.errors import ImageError
from dlmsvdd.features.backbone import Source
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.preprocess import Frame
from dlmsvdd.images.decode import ImageSource
from dlmsvdd.images.statistics import UsualLooks
from dlmsvdd.model.classifier import Namer
from dlmsvdd.model.fusion import Fusion, combine
from dlmsvdd.model.head import Head
from dlmsvdd.model.neighbours import Examples
from dlmsvdd.model.pooling import Pooling, in_context
from dlmsvdd.model.regions import find_regions
from dlmsvdd.record import Record
from dlmsvdd.results import Heatmap, Result
from dlmsvdd.stats.calibration import Calibration

WHOLE_IMAGE = Source("image")


@dataclass(frozen=True)
class Model:
    config: Config
    extractor: Extractor
    heads: list[Head]
    backgrounds: list[float]  # each head's usual score of a good cell
    fusion: Fusion
    calibration: Calibration
    defect_scores: np.ndarray  # of the known defects, each held out of the fit
    looks: UsualLooks
    examples: Examples
    namers: dict[Subject, Namer]
    record: Record  # less what depends on the false-alarm rate

    @property
    def threshold(self) -> float:
        return self.calibration.threshold(self.config.false_alarm_rate)

    @property
    def locates(self) -> bool:
        return any(head.source.view == "patch" for head in self.heads)

    def full_record(self) -> Record:
        record, defects = self.record.model_copy(deep=True), self.defect_scores
        record.metrics["recall"] = float(np.mean(defects > self.threshold)) if len(defects) else None
        record.warnings[:0] = self.rate_warnings()
        return record

    def rate_warnings(self) -> list[str]:
        found, review = [], self.config.review_rate
        if shortfall := self.calibration.shortfall(self.config.false_alarm_rate):
            trained = " A trained network calibrates on a fifth of the good images; with epochs 0 all of them count."
            found.append(shortfall + trained * any(each.tuned for each in self.record.boundaries))
        if review is not None and self.calibration.threshold(review) == self.threshold:
            found.append("The review band is empty: there are too few good images to tell its two rates apart.")
        return found

    def score(self, images: Sequence[tuple[str, ImageSource]], heatmaps: bool, why: int) -> Iterator[Result]:
        """A result for each named image, in order, with a few images in memory at a time."""
        sources = {head.source for head in self.heads} | ({WHOLE_IMAGE} if why else set())
        sources |= {source for namer in self.namers.values() for source in namer.sources}

        def finish(batch: list[tuple[tuple[str, ImageSource], Frame | str]]) -> list[Result]:
            described = iter(self.extractor.describe([f for _, f in batch if isinstance(f, Frame)], sources))
            return [
                self._result(name, frame, next(described), heatmaps, why)
                if isinstance(frame, Frame)
                else Result(file=name, error=frame)
                for (name, _), frame in batch
            ]

        return self.extractor.stream(images, lambda named: self._frame(named[1]), finish)

    def _frame(self, image: ImageSource) -> Frame | str:
        try:
            return self.extractor.frame(image)
        except ImageError as error:
            return str(error)

    def _result(self, name: str, frame: Frame, grids: dict[Source, Tensor], heatmaps: bool, why: int) -> Result:
        config, (height, width) = self.config, frame.size
        pool = Pooling(config.tiles, config.min_defect_area)
        cells = [pool.sieve(h.cells(grids[h.source]).double().cpu().numpy(), height * width) for h in self.heads]
        score = float(self.fusion(np.array([[pool(each)] for each in cells]))[0])
        heat = heat_map(self.heads, self.backgrounds, self.fusion, cells)
        if heat is not None:
            score = pool.with_extent(score, heat, float(self.calibration.scores[-1]))
        review = self.calibration.threshold(config.review_rate or config.false_alarm_rate)
        result = Result(
            file=name,
            score=score,
            threshold=self.threshold,
            p_value=self.calibration.p_value(score),
            verdict="anomalous" if score > self.threshold else "review" if score > review else "normal",
            regions=[],
            warnings=self.looks.warnings(frame.look),
            nearest=self.examples.nearest(grids[WHOLE_IMAGE], why) if why else None,
        )
        if "variant" in self.namers:
            result.variant, result.variant_probability = self.namers["variant"](grids, heat)
        if "kind" in self.namers and score > review:
            result.kind, result.kind_probability = self.namers["kind"](grids, heat)
        if heat is not None and score > review:
            level = self.threshold if score > self.threshold else review
            result.regions = find_regions(heat, frame.size, level, config.min_defect_area)
        if heat is not None and heatmaps:
            result.heatmap = Heatmap(width=width, height=height, values=heat.round(4).tolist())
        return result


def heat_map(
    heads: Sequence[Head], backgrounds: Sequence[float], fusion: Fusion, cells: Sequence[np.ndarray]
) -> np.ndarray | None:
    """The patch boundaries' scores of each place, in the units of an image's score."""
    if not (patch := [i for i, head in enumerate(heads) if head.source.view == "patch"]):
        return None
    weights = np.array(fusion.weights)[patch]
    if not weights.any():  # the view still locates
        weights += 1
    maps = [fusion.scales[i](in_context(cells[i], backgrounds[i])) for i in patch]
    return combine(np.stack(maps), weights, np.array(fusion.labelled)[patch])
