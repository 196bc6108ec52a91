"""The one path from an image to its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from torch import Tensor

from dlmsvdd.calibration import Calibration
from dlmsvdd.config import Config
from dlmsvdd.data.decode import ImageSource
from dlmsvdd.errors import ImageError
from dlmsvdd.features.backbone import Source
from dlmsvdd.features.extract import Extractor, chunks
from dlmsvdd.features.looks import UsualLooks
from dlmsvdd.features.preprocess import Frame, stretch_mask
from dlmsvdd.heat import find_regions
from dlmsvdd.model.fusion import Fusion, combine
from dlmsvdd.model.head import Head, Pooling, in_context
from dlmsvdd.model.neighbours import Examples
from dlmsvdd.record import Record
from dlmsvdd.results import Heatmap, Result

WHOLE_IMAGE = Source("image")
HEAT_PER_CELL = 2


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
    record: Record  # less what depends on the false-alarm rate

    @property
    def threshold(self) -> float:
        return self.calibration.threshold(self.config.false_alarm_rate)

    @property
    def locates(self) -> bool:
        return any(head.source.view == "patch" for head in self.heads)

    def score(self, images: Sequence[tuple[str, ImageSource]], heatmaps: bool, why: int) -> Iterator[Result]:
        """A result for each named image, in order, with a few images in memory at a time."""
        sources = {head.source for head in self.heads} | ({WHOLE_IMAGE} if why else set())
        for batch in chunks(images, self.extractor.batch):
            frames = [self._frame(image) for _, image in batch]
            described = iter(self.extractor.describe([f for f in frames if isinstance(f, Frame)], sources))
            for (name, _), frame in zip(batch, frames, strict=True):
                if isinstance(frame, Frame):
                    yield self._result(name, frame, next(described), heatmaps, why)
                else:
                    yield Result(file=name, error=frame)

    def _frame(self, image: ImageSource) -> Frame | str:
        try:
            return self.extractor.frame(image)
        except ImageError as error:
            return str(error)

    def _result(self, name: str, frame: Frame, grids: dict[Source, Tensor], heatmaps: bool, why: int) -> Result:
        config, (height, width) = self.config, frame.size
        cells = [head.cells(grids[head.source]) for head in self.heads]
        pool = Pooling(config.tiles, config.min_defect_area)
        score = float(self.fusion(np.array([[pool(each, height * width)] for each in cells]))[0])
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
        if self.locates and (heatmaps or score > review):
            heat = self._heat(cells)
            if score > review:
                level = self.threshold if score > self.threshold else review
                result.regions = find_regions(heat, frame.size, level, config.min_defect_area)
            if heatmaps:
                result.heatmap = Heatmap(width=width, height=height, values=heat.round(4).tolist())
        return result

    def _heat(self, cells: list[Tensor]) -> np.ndarray:
        """The patch boundaries' scores of each place, in the units of an image's score."""
        patch = [i for i, head in enumerate(self.heads) if head.source.view == "patch"]
        weights = np.array(self.fusion.weights)[patch]
        if not weights.any():  # the view still locates
            weights += 1
        maps = [self.fusion.scales[i](in_context(cells[i], self.backgrounds[i]).double().cpu().numpy()) for i in patch]
        coarse = combine(np.stack(maps), weights, np.array(self.fusion.labelled)[patch])
        shift = self.extractor.backbone.taps.shift
        axes = [(np.arange(HEAT_PER_CELL * count) + 0.5) / HEAT_PER_CELL - 0.5 + shift for count in coarse.shape]
        heat: np.ndarray = ndimage.map_coordinates(coarse, np.meshgrid(*axes, indexing="ij"), order=1, mode="nearest")
        if self.extractor.ignored is not None:
            heat[stretch_mask(self.extractor.ignored, (len(axes[0]), len(axes[1]))).numpy()] = heat.min()
        return heat
