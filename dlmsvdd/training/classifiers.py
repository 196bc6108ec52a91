"""Fitting the recognisers: of the kinds of defect, and of the variants of the good images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.boundary.fit import Settings, check_margin_weight, seeded
from dlmsvdd.boundary.recogniser import GAMMA, NU, fit_recogniser
from dlmsvdd.boundary.selection import candidates
from dlmsvdd.config import Config, Subject
from dlmsvdd.data.labels import listed, names_no_kind
from dlmsvdd.data.splits import class_folds
from dlmsvdd.features.backbone import Source
from dlmsvdd.kernels.gaussian import median_gamma
from dlmsvdd.model.classifier import Namer, describe
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.model.model import WHOLE_IMAGE, heat_map
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import ClassRecord, Epoch
from dlmsvdd.training.crossfit import Member
from dlmsvdd.training.finetune.alternation import Alternation
from dlmsvdd.training.finetune.checkpoint import Checkpoints
from dlmsvdd.training.finetune.problems import AmongClasses
from dlmsvdd.training.finetune.tuning import schedule, trainable_source, untrainable
from dlmsvdd.training.heads import base_settings
from dlmsvdd.training.training_set import Corpus

LOOSER = 1000  # times boundary.tol, since only the order of the classes matters
Heat = Callable[[int, dict[Source, Tensor]], np.ndarray | None]


@dataclass
class Recognition:
    namers: dict[Subject, Namer] = field(default_factory=dict)
    classes: dict[Subject, list[ClassRecord]] = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    note: str | None = None  # on training the network
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Classes:
    subject: Subject
    names: list[str]
    images: np.ndarray
    labels: np.ndarray
    folds: np.ndarray


def recognise(
    corpus: Corpus,
    config: Config,
    frozen: Sequence[Member],
    fusion: Fusion,
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Recognition:
    found, samples = Recognition(), corpus.survey.samples
    if not config.recognition.enabled:
        return found

    def held_out_heat(index: int, grids: dict[Source, Tensor]) -> np.ndarray | None:
        heads = [member.without.get(corpus.folds[index], member.head) for member in frozen]
        cells = [head.cells(grids[head.source]).double().cpu().numpy() for head in heads]
        return heat_map(heads, [member.fitted.background for member in frozen], fusion, cells)

    kinds = [sample.kind for sample in samples]
    unnamed = names_no_kind({kind for kind in kinds if kind is not None})
    if classes := _classes(corpus, config, "kind", [None if kind in unnamed else kind for kind in kinds], found):
        sources = list(dict.fromkeys(member.head.source for member in frozen))
        _fit(corpus, config, classes, sources, held_out_heat, found, progress)

    variants = [None if sample.anomalous else sample.variant for sample in samples]
    if classes := _classes(corpus, config, "variant", variants, found):
        source = WHOLE_IMAGE
        if not corpus.anomalous.any() and len(classes.names) > 1:
            source = _train(corpus, config, classes, found, progress, checkpoints)
        _fit(corpus, config, classes, [source], lambda *_: None, found, progress)
    return found


def _classes(
    corpus: Corpus, config: Config, subject: Subject, given: list[str | None], found: Recognition
) -> _Classes | None:
    """Up to a bank's worth of images of each class that has some to hold out."""
    members: dict[str, list[int]] = {}
    for index in np.random.default_rng(config.seed).permutation(len(given)).tolist():
        if (name := given[index]) is not None:
            members.setdefault(name, []).append(index)
    names, lone = sorted(members), list[str]()
    while names:
        chosen = [members[name][: config.recognition.bank_size] for name in names]
        images, labels = np.concatenate(chosen), np.repeat(np.arange(len(names)), [len(each) for each in chosen])
        folds = class_folds(corpus.survey.groups[images], labels, config.seed)
        if not (unsplit := [name for label, name in enumerate(names) if len(set(folds[labels == label])) < 2]):
            break
        names, lone = [name for name in names if name not in unsplit], lone + unsplit
    if lone:
        found.warnings.append(
            f"A {subject} is named only if training has 2 separate images of it, so these never are: {listed(lone)}."
        )
    return _Classes(subject, names, images, labels, folds) if names else None


def _train(
    corpus: Corpus,
    config: Config,
    classes: _Classes,
    found: Recognition,
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Source:
    """The whole-image view, through a network trained on the classes if that was asked for and helps."""
    if config.epochs == "auto" and config.objective.name == "none":
        return WHOLE_IMAGE
    validates = classes.folds == 0
    lone = len(set(classes.labels[validates])) < 2
    if obstacle := untrainable(corpus, config) or (lone and "there are too few images to validate on"):
        found.note = f"The network stays frozen, because {obstacle}."
        return WHOLE_IMAGE
    points, _ = _described(corpus, classes, [WHOLE_IMAGE], lambda *_: None, progress)
    problem = AmongClasses(config, _settings(config, points), classes.images, classes.labels, validates)
    alternation = Alternation(corpus, trainable_source(corpus, config, "image"), problem, config, progress)
    best, found.epochs = alternation.run(*schedule(config), checkpoints), alternation.history
    figures = f"validation AUROC {best.solved.auroc:.3f}, against {found.epochs[0].auroc:.3f} at epoch 0"
    found.note = (
        f"Variants are named with the network of epoch {best.epoch} ({figures})."
        if best.epoch
        else "The network stays frozen: no epoch told the variants apart better than epoch 0."
    )
    return best.source if best.epoch else WHOLE_IMAGE


def _fit(
    corpus: Corpus,
    config: Config,
    classes: _Classes,
    sources: list[Source],
    heat: Heat,
    found: Recognition,
    progress: Progress,
) -> None:
    points, scales = _described(corpus, classes, sources, heat, progress)
    phase, steps = f"fitting the {classes.subject}s", count(1)
    total = len(classes.names) * (len(set(classes.folds)) + 1)
    progress(phase, 0, total)
    unseen = classes.folds == 0 if sources[0].tail else None
    recogniser, named = fit_recogniser(
        points,
        classes.labels,
        classes.folds,
        _settings(config, points),
        config.recognition.unknown_rate,
        unseen=unseen,
        solved=lambda: progress(phase, next(steps), total),
    )
    found.namers[classes.subject] = Namer(classes.names, sources, scales, recogniser)
    found.classes[classes.subject] = []
    for label, name in enumerate(classes.names):
        own = classes.labels == label
        right = named[own if unseen is None else own & unseen] == label
        accuracy = float(right.mean()) if len(right) and len(classes.names) > 1 else None
        found.classes[classes.subject].append(ClassRecord(name=name, count=int(own.sum()), accuracy=accuracy))


def _described(
    corpus: Corpus, classes: _Classes, sources: list[Source], heat: Heat, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Each image's description, and the scales that have been applied to it."""
    images = classes.images.tolist()
    each = track(corpus.recall(images, sources), len(images), f"describing the {classes.subject}s", progress)
    described = {index: describe(grids, sources, heat(index, grids)) for index, grids in each}
    parts = [torch.stack(part) for part in zip(*(described[index] for index in images), strict=True)]
    spreads = torch.stack([part.var(0).sum().clamp_min(1e-8).sqrt() for part in parts])
    scales = torch.cat(
        [(spreads[0] / spread).expand(part.shape[1]) for part, spread in zip(parts, spreads, strict=True)]
    )
    return torch.cat(parts, 1) * scales, scales


def _settings(config: Config, points: Tensor) -> Settings:
    base = base_settings(config, "image", min(1e6, median_gamma(points, seeded(config.seed))))
    settings = candidates(base, (GAMMA, NU), config.boundary.gamma, config.boundary.margin_weight)[0]
    check_margin_weight(settings.nu)
    return replace(settings, tol=settings.tol * LOOSER)
