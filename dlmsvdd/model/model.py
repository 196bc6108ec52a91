"""A trained model, and the one path from an image to its result."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dlmsvdd.arrays import fetch
from dlmsvdd.backbones.branches import Branch, FeatureMaps
from dlmsvdd.backbones.extract import Batch, Extracted, Extractor
from dlmsvdd.config import Subject
from dlmsvdd.images.decode import ImageSource
from dlmsvdd.model.classifier import Classifier
from dlmsvdd.model.decision import DecisionRule
from dlmsvdd.model.neighbours import NeighbourIndex, Role
from dlmsvdd.model.scoring import Scoring
from dlmsvdd.recipe import Recipe
from dlmsvdd.results import Result
from dlmsvdd.threads import thread_count


@dataclass(frozen=True)
class Model:
    """An image passes through the first three fields in turn."""

    extractor: Extractor  # image -> feature maps
    scoring: Scoring  # feature maps -> score and anomaly map
    decision: DecisionRule  # score and anomaly map -> verdict, regions and findings
    classifiers: dict[Subject, Classifier]
    neighbours: NeighbourIndex
    recipe: Recipe

    @property
    def has_anomaly_map(self) -> bool:
        return any(head.branch.view.scope == "patch" for head in self.scoring.heads)

    @property
    def branches(self) -> list[Branch]:
        """Those that every result needs, each once."""
        named = [branch for classifier in self.classifiers.values() for branch in classifier.branches]
        return list(dict.fromkeys([head.branch for head in self.scoring.heads] + named))

    def score(
        self,
        images: Sequence[tuple[str, ImageSource]],
        heatmaps: bool,
        why: int,
        observe: Callable[[int, Extracted], None] | None = None,
    ) -> Iterator[Result]:
        """Yield a result for each (name, image), in order. `why` is how many of the nearest good images to name.

        `observe` gets each readable image's position and features, on any thread, before its result is yielded.
        They include the whole-image embedding.
        """
        embedding = self.extractor.embedding
        branches = {*self.branches, embedding} if why or observe else {*self.branches}
        embedded = [branch for branch in branches if branch.view.scope == "image"]

        def judge(position: int, extracted: Extracted, readings: list[np.ndarray]) -> Result:
            if observe:
                observe(position, extracted)
            features = extracted.features | dict(zip(embedded, readings, strict=False))
            name, cells = images[position][0], readings[len(embedded) :]
            result = self.result(name, extracted._replace(features=features), cells, heatmaps)
            if why:
                result.nearest = self.neighbours.nearest(features[embedding], why, self.extractor.gpu)
            return result

        def finish(batch: Batch) -> list[Result]:
            readings = {
                position: [each.features[branch] for branch in embedded] + self.scoring.read(each.features)
                for position, each in batch.items()
                if not isinstance(each, str)
            }
            fetched = iter(fetch([array for arrays in readings.values() for array in arrays]))
            return [
                Result(file=images[position][0], error=each)
                if isinstance(each, str)
                else judge(position, each, [next(fetched) for _ in readings[position]])
                for position, each in batch.items()
            ]

        return self.extractor.stream_batches([image for _, image in images], branches, finish)

    def result(self, name: str, image: Extracted, readings: Sequence[np.ndarray], heatmap: bool = False) -> Result:
        """Judge an image by what `Scoring.read` gave for it."""
        (features, shot), decision, number = image, self.decision, None
        variant = self.classifiers["variant"](features, None) if "variant" in self.classifiers else None
        if variant:
            decision, number = decision.for_variant(self.classifiers["variant"].names[variant.number]), variant.number
        area, sure_score = math.prod(decision.inspected(shot.statistics)), self.decision.sure_score
        fused = self.scoring.judge(
            readings, area, shot.filled, None if number is None else np.array([number]), sure_score
        )
        objection = next(iter(decision.objections(shot)), None)
        score = max(float(fused.score), sure_score) if objection else float(fused.score)
        result = decision.result(name, score, fused.anomaly_map, shot, heatmap)
        if variant:
            _, result.variant, result.variant_probability = variant
        if score > decision.review_threshold:  # only a defect has a kind, or a scorer that found it
            result.scorer = objection or self.scoring.heads[int(np.argmax(fused.leads))].scorer
            if "kind" in self.classifiers:
                _, result.kind, result.kind_probability = self.classifiers["kind"](features, fused.anomaly_map)
        return result

    def role(self, features: FeatureMaps) -> Role | None:
        """What the model used this very picture for, if anything."""
        return self.neighbours.role(
            features[self.extractor.embedding], self.extractor.backbones[-1].precision == "int8"
        )

    def warm_up(self) -> None:
        """Score a blank image, alone and on each core, so that sessions are open and buffers are in place."""
        usual, png = self.decision.usual.low, io.BytesIO()
        Image.new("RGB", (int(usual.width), int(usual.height))).save(png, "PNG", compress_level=1)
        for count in {1, thread_count()}:
            list(self.score([("", png.getvalue())] * count, self.has_anomaly_map, why=0))
