"""Fitting the classifiers: one for the kinds of defect, and one for the variants of the good images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays import converted, to_numpy
from dlmsvdd.boundary.fit import Settings, check_margin_weight
from dlmsvdd.boundary.recogniser import GAMMA, NU, fit_recogniser
from dlmsvdd.config import Config, Subject
from dlmsvdd.data.splits import class_folds
from dlmsvdd.data.vocabulary import listed, names_no_kind
from dlmsvdd.features.branches import WHOLE_IMAGE, Branch, FeatureMaps
from dlmsvdd.model.classifier import Classifier, embed
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.model.scoring import ScoringModule
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import ClassRecord
from dlmsvdd.scorers.settings import settings_to_try
from dlmsvdd.training.crossfit import CrossFit
from dlmsvdd.training.finetune.alternation import Alternation
from dlmsvdd.training.finetune.checkpoint import Checkpoints
from dlmsvdd.training.finetune.problems import AmongClasses
from dlmsvdd.training.finetune.tuning import Tuning, schedule, trainable_branch, untrainable
from dlmsvdd.training.training_set import TrainingSet

LOOSER = 1000  # times boundary.tol, since only the order of the classes matters
AnomalyMaps = Callable[[int, FeatureMaps], np.ndarray | None]  # from an image's number and features


@dataclass
class Classifiers:
    fitted: dict[Subject, Classifier] = field(default_factory=dict)
    records: dict[Subject, list[ClassRecord]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tuning: Tuning | None = None  # if fine-tuning for the variants was asked for


@dataclass(frozen=True)
class _Classes:
    """The images that one classifier is fitted on, with the class and the fold of each."""

    subject: Subject
    names: list[str]
    images: np.ndarray
    labels: np.ndarray
    folds: np.ndarray


def fit_classifiers(
    data: TrainingSet,
    config: Config,
    frozen: Sequence[CrossFit],
    fusion: Fusion,
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Classifiers:
    found, samples = Classifiers(), data.survey.samples
    if not config.recognition.enabled:
        return found
    scoring = ScoringModule([fit.head for fit in frozen], [fit.background for fit in frozen], data.pooling, fusion)

    def held_out_map(index: int, features: FeatureMaps) -> np.ndarray | None:
        heads = [replace(fit.head, function=fit.without.get(data.folds[index], fit.head.function)) for fit in frozen]
        return scoring.anomaly_map([head.cell_scores(features) for head in heads])

    unnamed = names_no_kind({sample.kind for sample in samples if sample.kind is not None})
    kinds = [None if sample.kind in unnamed else sample.kind for sample in samples]
    if classes := _choose_images(data, config, "kind", kinds, found.warnings):
        branches = list(dict.fromkeys(head.branch for head in scoring.heads))
        found.fitted["kind"], found.records["kind"] = _fit(data, config, classes, branches, progress, held_out_map)

    variants = [None if sample.anomalous else sample.variant for sample in samples]
    if classes := _choose_images(data, config, "variant", variants, found.warnings):
        branch, asked = WHOLE_IMAGE, config.epochs != "auto" or config.objective.name != "none"
        if asked and not data.anomalous.any() and len(classes.names) > 1:
            branch, found.tuning = _fine_tune(data, config, classes, progress, checkpoints)
        found.fitted["variant"], found.records["variant"] = _fit(data, config, classes, [branch], progress)
    return found


def _choose_images(
    data: TrainingSet, config: Config, subject: Subject, given: list[str | None], warnings: list[str]
) -> _Classes | None:
    """Take up to a bank's worth of each class. A class with none to hold out is left out, and added to `warnings`."""
    members: dict[str, list[int]] = {}
    for index in np.random.default_rng(config.seed).permutation(len(given)).tolist():
        if (name := given[index]) is not None:
            members.setdefault(name, []).append(index)
    names, lone = sorted(members), list[str]()
    while names:
        chosen = [members[name][: config.recognition.bank_size] for name in names]
        images, labels = np.concatenate(chosen), np.repeat(np.arange(len(names)), [len(each) for each in chosen])
        folds = class_folds(data.survey.groups[images], labels, config.seed)
        if not (unsplit := [name for label, name in enumerate(names) if len(set(folds[labels == label])) < 2]):
            break
        names, lone = [name for name in names if name not in unsplit], lone + unsplit
    if lone:
        warnings.append(
            f"A {subject} is named only if training has 2 separate images of it, so these never are: {listed(lone)}."
        )
    return _Classes(subject, names, images, labels, folds) if names else None


def _fine_tune(
    data: TrainingSet, config: Config, classes: _Classes, progress: Progress, checkpoints: Checkpoints | None
) -> tuple[Branch, Tuning]:
    """Train the whole-image view on the classes, and return it if that helps, or else the frozen one."""
    validates = classes.folds == 0
    lone = len(set(classes.labels[validates])) < 2
    if obstacle := untrainable(data, config) or (lone and "there are too few images to validate on"):
        return WHOLE_IMAGE, Tuning(f"The network stays frozen, because {obstacle}.")
    points, _ = _embeddings(data, classes, [WHOLE_IMAGE], progress)
    problem = AmongClasses(config, _settings(config, points), classes.images, classes.labels, validates)
    alternation = Alternation(data, trainable_branch(data, config, WHOLE_IMAGE.view), problem, config, progress)
    best, epochs = alternation.run(*schedule(config), checkpoints), alternation.history
    if not best.epoch:
        note = "The network stays frozen: no epoch told the variants apart better than epoch 0."
        return WHOLE_IMAGE, Tuning(note, epochs, diverged=alternation.diverged)
    figures = f"validation AUROC {best.solved.auroc:.3f}, against {epochs[0].auroc:.3f} at epoch 0"
    note = f"Variants are named with the network of epoch {best.epoch} ({figures})."
    return best.branch, Tuning(note, epochs, diverged=alternation.diverged)


def _fit(
    data: TrainingSet,
    config: Config,
    classes: _Classes,
    branches: list[Branch],
    progress: Progress,
    maps: AnomalyMaps | None = None,
) -> tuple[Classifier, list[ClassRecord]]:
    points, scales = _embeddings(data, classes, branches, progress, maps)
    phase, steps = f"fitting the {classes.subject}s", count(1)
    total = len(classes.names) * (len(set(classes.folds)) + 1)
    progress(phase, 0, total)
    unseen = classes.folds == 0 if branches[0].tail else None
    recogniser, predicted = fit_recogniser(
        points,
        classes.labels,
        classes.folds,
        _settings(config, points),
        config.recognition.unknown_rate,
        unseen=unseen,
        solved=lambda: progress(phase, next(steps), total),
    )
    records = []
    for label, name in enumerate(classes.names):
        own = classes.labels == label
        right = predicted[own if unseen is None else own & unseen] == label
        accuracy = float(right.mean()) if len(right) and len(classes.names) > 1 else None
        records.append(ClassRecord(name=name, count=int(own.sum()), accuracy=accuracy))
    return Classifier(classes.names, branches, scales, converted(recogniser, to_numpy)), records


def _embeddings(
    data: TrainingSet, classes: _Classes, branches: list[Branch], progress: Progress, maps: AnomalyMaps | None = None
) -> tuple[Tensor, np.ndarray]:
    """Each image's embedding, (images, width), and the scales that have been applied to it."""
    images = classes.images.tolist()
    each = track(
        data.features_of(images, branches), len(images), f"extracting features of the {classes.subject}s", progress
    )
    found = {index: embed(features, branches, maps(index, features) if maps else None) for index, features in each}
    parts = [np.stack(part) for part in zip(*(found[index] for index in images), strict=True)]
    spreads = np.sqrt([max(part.var(0, ddof=1).sum(), 1e-8) for part in parts])
    scales = np.repeat(spreads[0] / spreads, [part.shape[1] for part in parts])
    return torch.from_numpy(np.concatenate(parts, 1) * scales).to(data.extractor.backbone.device), scales


def _settings(config: Config, points: Tensor) -> Settings:
    settings = settings_to_try(config, "image", list(points), (GAMMA, NU))[0]
    check_margin_weight(settings.nu)
    return replace(settings, tol=settings.tol * LOOSER)
