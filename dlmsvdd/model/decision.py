"""From an image's score to its result: verdict, regions, class names and warnings. Nothing here imports torch."""

from dataclasses import dataclass

import numpy as np

from dlmsvdd.config import Config, Subject
from dlmsvdd.images.statistics import ImageStatistics, UsualRange
from dlmsvdd.model.regions import RegionFinder
from dlmsvdd.record import Record
from dlmsvdd.results import Heatmap, Result
from dlmsvdd.stats.calibration import Calibration


@dataclass(frozen=True)
class Measurement:
    """What the network and the scorers found in one image."""

    score: float
    scorer: str | None  # the one that did most to raise the score; None for a normal image
    anomaly_map: np.ndarray | None  # (rows, columns)
    statistics: ImageStatistics
    classes: dict[Subject, np.ndarray | None]  # each class's probability; None for an image that is like none


@dataclass(frozen=True)
class DecisionRule:
    """The thresholds that a model's config asks for, and all else that turns a measurement into a result."""

    config: Config
    calibration: Calibration  # the held-out scores of good images
    defect_scores: np.ndarray  # the held-out scores of the known defects
    usual: UsualRange
    regions: RegionFinder
    class_names: dict[Subject, list[str]]
    training_record: Record  # without the recall and the rate warnings, which `record` adds

    @property
    def threshold(self) -> float:
        return self.calibration.threshold(self.config.false_alarm_rate)

    @property
    def review_threshold(self) -> float:
        """The lower edge of the review band. Without a band it is the threshold."""
        return self.calibration.threshold(self.config.review_rate or self.config.false_alarm_rate)

    def result(self, name: str, found: Measurement, heatmap: bool) -> Result:
        """Judge a measurement. `heatmap` puts the anomaly map in the result."""
        score, threshold, review = found.score, self.threshold, self.review_threshold
        height, width = int(found.statistics.height), int(found.statistics.width)
        result = Result(
            file=name,
            score=score,
            threshold=threshold,
            p_value=self.calibration.p_value(score),
            verdict="anomalous" if score > threshold else "review" if score > review else "normal",
            scorer=found.scorer,
            regions=[],
            warnings=self.usual.warnings(found.statistics),
        )
        result.kind, result.kind_probability = self._likeliest("kind", found)
        result.variant, result.variant_probability = self._likeliest("variant", found)
        if found.anomaly_map is not None and score > review:
            cutoff = threshold if score > threshold else review
            result.regions = self.regions(found.anomaly_map, (height, width), cutoff, self.config.min_defect_area)
        if found.anomaly_map is not None and heatmap:
            result.heatmap = Heatmap(width=width, height=height, values=found.anomaly_map.round(4).tolist())
        return result

    def record(self) -> Record:
        """The record of training, with the recall and the warnings at the present rates."""
        record, defects = self.training_record.model_copy(deep=True), self.defect_scores
        record.metrics["recall"] = float(np.mean(defects > self.threshold)) if len(defects) else None
        record.warnings[:0] = self.rate_warnings()
        return record

    def rate_warnings(self) -> list[str]:
        found = []
        if shortfall := self.calibration.shortfall(self.config.false_alarm_rate):
            for tuned in (each for each in self.training_record.boundaries if each.tuned):
                share = "a fifth" if tuned.trials else "only some"  # the boundary on crops has no trials
                shortfall += f" A trained network calibrates on {share} of the good images;"
                shortfall += " with epochs 0 all of them count."
            found.append(shortfall)
        if self.config.review_rate is not None and self.review_threshold == self.threshold:
            found.append("The review band is empty: there are too few good images to tell its two rates apart.")
        return found

    def _likeliest(self, subject: Subject, found: Measurement) -> tuple[str | None, float | None]:
        if (probabilities := found.classes.get(subject)) is None:
            return None, None
        return self.class_names[subject][probabilities.argmax()], float(probabilities.max())
