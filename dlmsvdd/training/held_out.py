"""The last pass over the training images, which scores those that cross-fitting could not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlmsvdd.features.branches import WHOLE_IMAGE
from dlmsvdd.images.statistics import UsualRange
from dlmsvdd.model.conditions import baseline_of, conditions_of
from dlmsvdd.model.neighbours import MAX_EXAMPLES, NeighbourIndex, rows, stacked
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import Baseline
from dlmsvdd.training.crossfit import CrossFit
from dlmsvdd.training.finetune.tuning import Tuning
from dlmsvdd.training.training_set import TrainingSet, indices


@dataclass(frozen=True)
class HeldOut:
    """The scorers with their held-out scores complete, and what is known of all the good images."""

    data: TrainingSet  # images that were not in memory have joined their twins' groups and folds
    frozen: list[CrossFit]
    served: list[CrossFit]  # the same, but a fine-tuned scorer replaces its frozen version, or follows them
    usual: UsualRange
    baseline: Baseline
    neighbours: NeighbourIndex


def score_the_rest(data: TrainingSet, frozen: Sequence[CrossFit], tuning: Tuning, progress: Progress) -> HeldOut:
    """Score the images that did not fit in memory, and those that calibrate a fine-tuned scorer.

    The same pass collects the good images' statistics and embeddings.
    """
    trained = [tuning.added.fit] if tuning.added else [tuning.tuned] if tuning.tuned else []
    fits = [replace(fit, scores=fit.scores.copy()) for fit in [*frozen, *trained]]
    good = indices(data.in_memory & ~data.anomalous)
    embeddings = {index: data.features(index, WHOLE_IMAGE) for index in good}
    statistics = {index: data.extracted[index].statistics for index in good}
    defects = [data.features(index, WHOLE_IMAGE) for index in indices(data.in_memory & data.anomalous)]
    calibrates = ~data.anomalous & np.isin(data.folds, tuning.calibration_folds)
    rest = indices(~data.in_memory | (calibrates & np.isnan(fits[-1].scores)))
    extracted = data.extract(rest, {WHOLE_IMAGE, data.parts.branch, *(fit.head.branch for fit in fits)})
    data = replace(data, folds=data.folds.copy(), survey=replace(data.survey, groups=data.survey.groups.copy()))
    for index, (features, measured, *_) in track(extracted, len(rest), "calibrating", progress) if rest else ():
        if not data.in_memory[index] and (twin := data.parts.twin_of(data.survey.samples[index], features)) is not None:
            data.folds[index], data.survey.groups[index] = data.folds[twin], data.survey.groups[twin]
        for fit in fits:
            if data.folds[index] in fit.without and np.isnan(fit.scores[index]):
                fit.scores[index] = fit.held_out_score(data, index, features)
        if not data.anomalous[index]:
            statistics[index] = measured
            if len(embeddings) < MAX_EXAMPLES:
                embeddings[index] = features[WHOLE_IMAGE]
        elif len(defects) < MAX_EXAMPLES:
            defects.append(features[WHOLE_IMAGE])
    names = [data.survey.samples[index].name for index in embeddings]
    return HeldOut(
        data=data,
        frozen=fits[: len(frozen)],
        served=list({fit.head.scorer: fit for fit in fits}.values()),  # of two with one name, the later stays
        usual=UsualRange.of(list(statistics.values())),
        baseline=baseline_of(
            list(map(conditions_of, statistics.values())), data.survey.groups[list(statistics)].tolist()
        ),
        neighbours=NeighbourIndex(names, rows(list(embeddings.values())), stacked(defects)),
    )
