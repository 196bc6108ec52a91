"""Scoring labelled images, and telling which of them show one physical part."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.data.samples import Sample
from dlmsvdd.features.branches import WHOLE_IMAGE, FeatureMaps
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.model.model import Model
from dlmsvdd.model.neighbours import SAME_PICTURE, Role
from dlmsvdd.progress import Progress, track
from dlmsvdd.results import Conditions, Result
from dlmsvdd.scorers.twins import MIN_PARTS, find_twins, first_linked

MAX_CELLS, MAX_IMAGES = 2**18, 2000  # that are searched for twins at once


@dataclass
class Outcome:
    sample: Sample
    score: float
    kind: str | None
    variant: str | None
    embedding: np.ndarray
    role: Role | None  # what the model already used this picture for
    part: Hashable  # equal for pictures of one part
    conditions: Conditions


class _Waiting(NamedTuple):
    outcome: Outcome
    features: Tensor


def score_labelled(
    model: Model, samples: Sequence[Sample], heatmaps: bool, progress: Progress
) -> Iterator[tuple[Sample, Result, Outcome | None]]:
    """Yield each image's result, and its outcome if it could be read. Parts are final once all have been yielded."""
    scoring, maps = model.scoring, dict[int, FeatureMaps]()
    branch = scoring.heads[scoring.patch_heads[0]].branch if scoring.patch_heads else WHOLE_IMAGE
    named = [(sample.name, sample.source) for sample in samples]
    results = model.score(named, heatmaps, why=0, observe=maps.__setitem__)
    waiting, cells = list[_Waiting](), 0
    for position, result in enumerate(track(results, len(samples), "scoring", progress)):
        sample, outcome = samples[position], None
        if result.score is not None and result.conditions:
            features = maps.pop(position)
            embedding = features[WHOLE_IMAGE].flatten()
            part = position if sample.group is None else sample.group
            role = model.role(features)
            outcome = Outcome(
                sample, result.score, result.kind, result.variant, embedding, role, part, result.conditions
            )
            if sample.group is None and model.decision.config.groups == "auto":
                waiting.append(_Waiting(outcome, torch.as_tensor(features[branch]).float()))
                cells += waiting[-1].features[..., 0].numel()
        if cells >= MAX_CELLS or len(waiting) >= MAX_IMAGES or position == len(samples) - 1:
            _join_twins(waiting)
            waiting, cells = [], 0
        yield sample, result, outcome


def _join_twins(images: Sequence[_Waiting]) -> None:
    """Doubtful sets count as one part each, since too few parts only widen an interval."""
    classes = defaultdict(list)
    for image in images:
        classes[image.outcome.sample.anomalous, image.outcome.sample.variant].append(image)
    for (defective, _), members in classes.items():
        embeddings = np.stack([each.outcome.embedding for each in members])
        parts = first_linked(squared_distances(embeddings, embeddings) < SAME_PICTURE**2)
        if len(distinct := np.unique(parts)) >= MIN_PARTS:
            twins = find_twins([members[index].features for index in distinct], defective=defective)
            parts = distinct[twins.fewest_parts][np.searchsorted(distinct, parts)]
        for member, first in zip(members, parts, strict=True):
            member.outcome.part = members[first].outcome.part
