"""A trained model, and the one path from an image to its result."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dlmsvdd.config import Subject
from dlmsvdd.features.backbone import WHOLE_IMAGE, FeatureMaps
from dlmsvdd.features.extract import Extracted, Extractor
from dlmsvdd.images.decode import ImageSource
from dlmsvdd.model.classifier import Classifier
from dlmsvdd.model.decision import POSE, TAUGHT, DecisionRule, Measurement
from dlmsvdd.model.neighbours import NeighbourIndex
from dlmsvdd.model.scoring import ScoringModule
from dlmsvdd.results import Result


@dataclass(frozen=True)
class Model:
    """An image passes through the first three fields in turn."""

    extractor: Extractor  # image -> feature maps
    scoring: ScoringModule  # feature maps -> score and anomaly map
    decision: DecisionRule  # score and anomaly map -> verdict, regions and warnings
    classifiers: dict[Subject, Classifier]
    neighbours: NeighbourIndex

    @property
    def has_anomaly_map(self) -> bool:
        return bool(self.scoring.patch_heads)

    def score(
        self,
        images: Sequence[tuple[str, ImageSource]],
        heatmaps: bool,
        why: int,
        observe: Callable[[int, FeatureMaps], None] | None = None,
    ) -> Iterator[Result]:
        """Yield a result for each (name, image), in order. `why` is how many of the nearest good images to name.

        `observe` gets each readable image's position and features, on any thread, before its result is yielded.
        They include the whole-image embedding.
        """
        branches = {head.branch for head in self.scoring.heads} | ({WHOLE_IMAGE} if why or observe else set())
        branches |= {branch for classifier in self.classifiers.values() for branch in classifier.branches}

        def judge(position: int, extracted: Extracted | str) -> Result:
            name = images[position][0]
            if isinstance(extracted, str):
                return Result(file=name, error=extracted)
            if observe:
                observe(position, extracted.features)
            result = self.decision.result(name, self._measure(extracted), heatmaps)
            result.nearest = self.neighbours.nearest(extracted.features[WHOLE_IMAGE], why) if why else None
            return result

        return self.extractor.stream([image for _, image in images], branches, judge)

    def _measure(self, extracted: Extracted) -> Measurement:
        features, statistics, pose, filled = extracted
        score, anomaly_map, by_head, taught = self.scoring(
            features, math.prod(self.decision.inspected(statistics)), filled
        )
        if (lost := pose is not None and not pose.found) or taught:
            score = score.clamp_min(self.decision.sure_score)
        flagged = float(score) > self.decision.review_threshold  # only a defect has a kind, or a scorer that found it
        classes = {
            subject: classify(features, anomaly_map)
            for subject, classify in self.classifiers.items()
            if flagged or subject == "variant"
        }
        leader = self.scoring.heads[self.scoring.fusion.leader(by_head)].scorer if flagged else None
        leader = POSE if lost else TAUGHT if taught else leader
        cells = None if anomaly_map is None else anomaly_map.numpy()
        return Measurement(float(score), leader, cells, statistics, pose, classes)
