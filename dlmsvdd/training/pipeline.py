"""From a data set to a model: describe, fit each view, weigh them, train the network if it helps, calibrate."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.boundary.fit import check_margin_weight, seeded
from dlmsvdd.calibration import calibrate, without_stray
from dlmsvdd.config import Config, View
from dlmsvdd.data.samples import Dataset
from dlmsvdd.data.survey import survey
from dlmsvdd.devices import resolve_device
from dlmsvdd.features.backbone import Source, fetch_backbone
from dlmsvdd.features.looks import UsualLooks
from dlmsvdd.kernels.gaussian import median_gamma
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.model.model import WHOLE_IMAGE, Model
from dlmsvdd.model.neighbours import MOST_EXAMPLES, Examples
from dlmsvdd.model.pooling import Pooling
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import BoundaryRecord, Record
from dlmsvdd.training.checkpoint import Checkpoints
from dlmsvdd.training.corpus import Corpus, gather, rows
from dlmsvdd.training.crossfit import Member, cross_fit, held_out_auroc, screen
from dlmsvdd.training.inputs import build_extractor, read_ignore_mask
from dlmsvdd.training.mining import Fault, mine_faults
from dlmsvdd.training.review import doubt, find_suspects, idle_warnings, setting_warnings, suspect_warnings
from dlmsvdd.training.tuning import Tuning, tune
from dlmsvdd.training.weights import Prior, fuse, prior_for, views_to_fit


def train(dataset: Dataset, config: Config, progress: Progress, checkpoints: Checkpoints | None = None) -> Model:
    corpus = _prepare(dataset, config, progress)
    anomalous, good = corpus.anomalous, ~corpus.anomalous
    embeddings = {index: corpus.grids[index][WHOLE_IMAGE].flatten() for index in rows(corpus.kept & good)}
    variety = 1 / median_gamma(torch.stack(list(embeddings.values())), seeded(config.seed))
    prior = prior_for(config, variety, float(np.sqrt(np.median(corpus.survey.sizes.prod(1)))))

    if not config.fit_suspects:
        corpus.doubted = doubt(
            corpus, screen(corpus, config, "image" if prior.image_share > 0.5 else "patch", progress)
        )

    frozen = [cross_fit(corpus, config, view, (), progress) for view in views_to_fit(config)]
    faults: dict[View, Sequence[Fault]] = {}
    if anomalous.any() and config.boundary.label_free_weight != 1:
        faults = {member.head.source.view: mine_faults(corpus, member.head, progress) for member in frozen}
        frozen += [cross_fit(corpus, config, view, found, progress) for view, found in faults.items()]
    tuning = tune(corpus, config, frozen, fuse(frozen, anomalous, config, prior), faults, progress, checkpoints)

    _score_the_rest(corpus, frozen, tuning, embeddings, progress)
    fusion = fuse(tuning.members, anomalous, config, prior)
    scores = fusion(np.stack([member.scores for member in tuning.members]))
    calibrating = good if tuning.calibration_fold is None else good & (corpus.folds == tuning.calibration_fold)
    good_scores = (
        scores[calibrating] if config.fit_suspects else without_stray(scores[calibrating], config.false_alarm_rate)
    )
    names = [corpus.survey.samples[index].name for index in embeddings]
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
        record=_record(dataset, corpus, config, prior, frozen, tuning, fusion, len(good_scores)),
    )


def _prepare(dataset: Dataset, config: Config, progress: Progress) -> Corpus:
    """Everything that can be refused is, before any long work."""
    device, ignored = resolve_device(config.device), read_ignore_mask(config)
    if config.boundary.margin_weight != "auto" and any(sample.anomalous for sample in dataset.samples):
        check_margin_weight(config.boundary.margin_weight)
    progress("loading the backbone", 0, 1)
    backbone = fetch_backbone(config.backbone, config.weights, device)
    progress("loading the backbone", 1, 1)
    found = survey(dataset, progress)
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
        if not corpus.anomalous[index] and len(embeddings) < MOST_EXAMPLES:
            embeddings[index] = grids[WHOLE_IMAGE].flatten()


def _record(
    dataset: Dataset,
    corpus: Corpus,
    config: Config,
    prior: Prior,
    frozen: list[Member],
    tuning: Tuning,
    fusion: Fusion,
    calibrating: int,
) -> Record:
    anomalous, found = corpus.anomalous, corpus.survey
    # A trained view has held-out scores for two folds only, so suspects are sought with the frozen ones.
    suspects = find_suspects(corpus, fuse(frozen, anomalous, config, prior)(np.stack([m.scores for m in frozen])))
    boundaries = [_describe(*pair, anomalous) for pair in zip(tuning.members, fusion.weights, strict=True)]
    choices = [f"The whole-image view starts with a share of {prior.image_share:.2f}, because {prior.reason}."]
    if any(fusion.labelled):
        choices.append("The weights, gamma and margin_weight were chosen by the AUROC of held-out images.")
    if not corpus.kept.all():
        choices.append(f"{corpus.kept.sum()} images were fitted on, to bound memory; all others were held out.")

    warnings = (
        setting_warnings(corpus, config)
        + idle_warnings(config, boundaries, tuning)
        + suspect_warnings(suspects, int(corpus.doubted.sum()))
    )
    if (gap := max(boundary.gap for boundary in boundaries)) > config.boundary.tol:
        warnings.append(f"The solver stopped with a gap of {gap:.3g}, above boundary.tol.")
    scores = fusion(np.stack([member.scores for member in tuning.members]))
    return Record(
        data_hash=found.data_hash,
        counts={
            "normal": int((~anomalous).sum()),
            "anomalous": int(anomalous.sum()),
            "skipped": len(found.skipped),
            "calibration": calibrating,
        },
        readings=dataset.readings,
        skipped=found.skipped,
        metrics={"auroc": held_out_auroc(scores, anomalous)},
        choices=[*choices, tuning.note],
        boundaries=boundaries,
        epochs=tuning.epochs,
        suspects=suspects,
        warnings=warnings,
    )


def _describe(member: Member, weight: float, anomalous: np.ndarray) -> BoundaryRecord:
    boundary, settings = member.fitted.boundary, member.fitted.settings
    return BoundaryRecord(
        view=member.head.source.view,
        labelled=member.head.labelled,
        tuned=member.head.source.tail is not None,
        weight=weight,
        auroc=held_out_auroc(member.scores, anomalous),
        backend=boundary.backend,
        rank=boundary.rank,
        residual=boundary.residual,
        gamma=settings.gamma,
        margin_weight=settings.nu,
        radius2=boundary.radius2,
        margin2=boundary.margin2,
        gap=boundary.gap,
        trials=member.trials,
    )
