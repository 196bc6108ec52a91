"""From a data set to a model: describe, fit each view, weigh them, train the network if it helps, calibrate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.boundary.fit import check_margin_weight, seeded
from dlmsvdd.config import Config, View
from dlmsvdd.data.samples import Dataset
from dlmsvdd.data.survey import survey
from dlmsvdd.features.backbone import Backbone, Source, fetch_backbone
from dlmsvdd.features.cache import Memo
from dlmsvdd.images.statistics import UsualLooks
from dlmsvdd.kernels.gaussian import median_gamma
from dlmsvdd.model.model import WHOLE_IMAGE, Model
from dlmsvdd.model.neighbours import MAX_EXAMPLES, Examples
from dlmsvdd.model.pooling import Pooling
from dlmsvdd.progress import Progress, track
from dlmsvdd.runtimes.devices import resolve_device
from dlmsvdd.runtimes.threads import in_lanes
from dlmsvdd.stats.calibration import calibrate, without_stray
from dlmsvdd.training.classifiers import recognise
from dlmsvdd.training.crossfit import Member, cross_fit, screen
from dlmsvdd.training.finetune.checkpoint import Checkpoints
from dlmsvdd.training.finetune.objective import check_objective
from dlmsvdd.training.finetune.tuning import Tuning, tune
from dlmsvdd.training.inputs import build_extractor, read_ignore_mask
from dlmsvdd.training.mining import Fault, mine_faults
from dlmsvdd.training.mislabels import doubt
from dlmsvdd.training.summary import summarise
from dlmsvdd.training.training_set import Corpus, gather, rows
from dlmsvdd.training.weights import fuse, prior_for, views_to_fit


def train(
    dataset: Dataset,
    config: Config,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
    backbone: Backbone | None = None,
    memo: Memo | None = None,
) -> Model:
    """`backbone` is the config's, if it is at hand. `memo` serves this training alone, and not the model's scoring."""
    corpus = _prepare(dataset, config, progress, backbone, memo)
    anomalous, good = corpus.anomalous, ~corpus.anomalous
    embeddings = {index: corpus.grids[index][WHOLE_IMAGE].flatten() for index in rows(corpus.kept & good)}
    variety = 1 / median_gamma(torch.stack(list(embeddings.values())), seeded(config.seed))
    prior = prior_for(config, variety, float(np.sqrt(np.median(corpus.survey.sizes.prod(1)))))

    if not config.fit_suspects:
        corpus.doubted = doubt(
            corpus, screen(corpus, config, "image" if prior.image_share > 0.5 else "patch", progress)
        )

    # Without defects nothing can give the image view a share that it starts without, and it needs the last stage.
    views = [view for view in views_to_fit(config) if view == "patch" or prior.image_share or anomalous.any()]
    frozen = [cross_fit(corpus, config, view, (), progress) for view in views]
    faults: dict[View, Sequence[Fault]] = {}
    if anomalous.any() and config.boundary.label_free_weight != 1:
        faults = {member.head.source.view: mine_faults(corpus, member.head, progress) for member in frozen}
        frozen += [cross_fit(corpus, config, view, found, progress) for view, found in faults.items()]
    first_fusion = fuse(frozen, anomalous, config, prior)
    tuning = tune(corpus, config, frozen, first_fusion, faults, progress, checkpoints)
    recognition = recognise(corpus, config, frozen, first_fusion, progress, checkpoints)
    if recognition.note is not None:  # there are no defects, and the variants had the network
        tuning = replace(tuning, note=recognition.note, epochs=recognition.epochs)

    _score_the_rest(corpus, frozen, tuning, embeddings, progress)
    fusion = fuse(tuning.members, anomalous, config, prior)
    scores = fusion(np.stack([member.scores for member in tuning.members]))
    calibrating = good if tuning.calibration_fold is None else good & (corpus.folds == tuning.calibration_fold)
    good_scores = (
        scores[calibrating] if config.fit_suspects else without_stray(scores[calibrating], config.false_alarm_rate)
    )
    names = [corpus.survey.samples[index].name for index in embeddings]
    if memo is not None:
        corpus.extractor.backbone.memo = None
    return Model(
        config=config,
        extractor=corpus.extractor,
        heads=[member.head for member in tuning.members],
        backgrounds=[member.fitted.background for member in tuning.members],
        fusion=fusion,
        calibration=calibrate(good_scores),
        defect_scores=scores[anomalous & np.isfinite(scores)],
        looks=UsualLooks.of([corpus.looks[index] for index in rows(good)]),
        examples=Examples(names, torch.stack([each.cpu() for each in embeddings.values()])),
        namers=recognition.namers,
        record=summarise(dataset, corpus, config, prior, frozen, tuning, recognition, fusion, len(good_scores)),
    )


def _prepare(
    dataset: Dataset, config: Config, progress: Progress, backbone: Backbone | None, memo: Memo | None
) -> Corpus:
    """Everything that can be refused is, before any long work."""
    device, ignored = resolve_device(config.device), read_ignore_mask(config)
    if config.boundary.margin_weight != "auto" and any(sample.anomalous for sample in dataset.samples):
        check_margin_weight(config.boundary.margin_weight)
    check_objective(config, dataset.samples)
    progress("loading the backbone", 0, 1)
    backbone = backbone or fetch_backbone(config.backbone, config.weights, device, config.precision)
    backbone.memo = memo or backbone.memo
    progress("loading the backbone", 1, 1)
    found = survey(dataset, progress, in_lanes)
    check_objective(config, found.samples)
    extractor = build_extractor(config, backbone, found, ignored)
    sources = {WHOLE_IMAGE, *map(Source, views_to_fit(config))}
    return gather(found, extractor, Pooling(config.tiles, config.min_defect_area), sources, config.seed, progress)


def _score_the_rest(
    corpus: Corpus, frozen: list[Member], tuning: Tuning, embeddings: dict[int, Tensor], progress: Progress
) -> None:
    """Fill in the held-out scores of images that did not fit in memory, and of those that calibrate a trained view."""
    members = frozen + [member for member in tuning.members if member.head.source.tail]
    indices = rows(~corpus.kept | (~corpus.anomalous & (corpus.folds == tuning.calibration_fold)))
    if not indices:
        return
    described = corpus.describe(indices, {WHOLE_IMAGE, *(member.head.source for member in members)})
    for index, grids in track(described, len(indices), "calibrating", progress):
        for member in members:
            if (head := member.without.get(corpus.folds[index])) and np.isnan(member.scores[index]):
                member.scores[index] = corpus.score(head, grids[head.source])
        if not corpus.anomalous[index] and len(embeddings) < MAX_EXAMPLES:
            embeddings[index] = grids[WHOLE_IMAGE].flatten()
