"""Whether to train the network, for which view, and whether to keep the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dlmsvdd.config import Config, View
from dlmsvdd.errors import DataError
from dlmsvdd.features.backbone import Source
from dlmsvdd.features.network import Unstaged
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.progress import Progress
from dlmsvdd.record import Epoch
from dlmsvdd.stats.calibration import scores_needed
from dlmsvdd.stats.ranking import clear_gain
from dlmsvdd.training.crossfit import Member, held_out_auroc
from dlmsvdd.training.finetune.alternation import Alternation
from dlmsvdd.training.finetune.checkpoint import Checkpoints
from dlmsvdd.training.finetune.objective import check_objective
from dlmsvdd.training.finetune.problems import AgainstDefects
from dlmsvdd.training.mining import Fault
from dlmsvdd.training.training_set import Corpus, rows

# What `epochs: auto` does.
AUTO_EPOCHS, PATIENCE = 4, 2
MIN_DEFECTS = 20  # a fifth of fewer cannot show a gain
GOOD_ENOUGH = 0.99


@dataclass(frozen=True)
class Tuning:
    """`members` has the trained view's boundary in place of the frozen one, if it was kept."""

    members: list[Member]
    note: str
    calibration_fold: int | None = None
    epochs: list[Epoch] = field(default_factory=list)


def tune(
    corpus: Corpus,
    config: Config,
    members: list[Member],
    fusion: Fusion,
    faults: Mapping[View, Sequence[Fault]],
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Tuning:
    folds, anomalous = corpus.folds, corpus.anomalous
    trainable = [
        position
        for position, member in enumerate(members)
        if member.head.labelled and (member.head.source.view == "image" or config.tiles == 1)
    ]
    held = _held_folds(corpus)
    frozen = fusion(np.stack([member.scores for member in members]))
    if obstacle := _obstacle(corpus, config, bool(trainable), held, frozen):
        return Tuning(members, f"The network stays frozen, because {obstacle}.")

    position = max(trainable, key=lambda position: fusion.weights[position])
    rival, (validating, calibrating) = members[position], held
    view, validation = rival.head.source.view, rows(corpus.kept & (folds == validating))
    source, good = trainable_source(corpus, config, view), rows(corpus.good & ~np.isin(folds, held))
    trained = [fault for fault in faults[view] if _trains(corpus, fault.image, held)]
    try:
        check_objective(config, [corpus.survey.samples[index] for index in good + [fault.image for fault in trained]])
    except DataError:
        return Tuning(members, "The network stays frozen, because a class that the objective needs is all held out.")
    problem = AgainstDefects(corpus, config, source, rival.fitted.settings, good, trained, validation)
    alternation = Alternation(corpus, source, problem, config, progress)
    best = alternation.run(*schedule(config), checkpoints)

    history, truth = alternation.history, anomalous[validation]
    figures = f"validation AUROC {history[best.epoch].auroc:.3f}, against {history[0].auroc:.3f} at epoch 0"
    if not best.epoch:
        return Tuning(members, f"The network stays frozen: no epoch of the {view} view beat epoch 0.", None, history)
    # Keeping it costs four fifths of the calibration images, so by default the gain must be more than noise.
    if config.epochs == "auto" and clear_gain(best.solved.scores, rival.scores[validation], truth) <= 0:
        return Tuning(
            members, f"The network stays frozen: the {view} view's gain is unclear ({figures}).", None, history
        )

    scores = np.full(len(folds), np.nan)
    scores[validation] = best.solved.scores
    head = replace(best.solved.boundary.head, source=best.source)
    tuned = Member(replace(best.solved.boundary, head=head), dict.fromkeys(held, head), scores, rival.trials)
    kept = [tuned if member is rival else member for member in members]
    return Tuning(kept, f"The {view} view uses the network of epoch {best.epoch} ({figures}).", calibrating, history)


def schedule(config: Config) -> tuple[int, int]:
    """The most epochs, and the most that may pass with no gain."""
    return (AUTO_EPOCHS, PATIENCE) if config.epochs == "auto" else (config.epochs, config.epochs)


def trainable_source(corpus: Corpus, config: Config, view: View) -> Source:
    backbone, stages = corpus.extractor.backbone, config.training.stages
    return Source(view, backbone.network.tail(backbone.reads(view)[-1], None if stages == "all" else stages))


def untrainable(corpus: Corpus, config: Config) -> str | None:
    """Why the settings and the backbone rule training out, whatever the data."""
    if config.epochs == 0 or config.training.stages == 0:
        return "epochs is 0" if config.epochs == 0 else "training.stages is 0"
    if isinstance(corpus.extractor.backbone.network, Unstaged) and config.training.stages != "all":
        return "this backbone can be trained only whole, with training.stages set to all"
    return None


def _held_folds(corpus: Corpus) -> list[int]:
    """A fold to validate on, with both classes, and another whose good images calibrate; none if there are too few."""
    good = sorted(set(corpus.folds[corpus.good].tolist()))
    bad = set(corpus.folds[corpus.kept & corpus.anomalous].tolist())
    for validating in (fold for fold in good if fold in bad and len(good) > 2):
        for calibrating in (fold for fold in good if fold != validating):
            held = [validating, calibrating]
            if any(_trains(corpus, index, held) for index in rows(corpus.kept & corpus.anomalous)):
                return held
    return []


def _trains(corpus: Corpus, defect: int, held: list[int]) -> bool:
    """Defects in the calibration fold are of no use there, and train unless a good image shares their group."""
    groups, fold = corpus.survey.groups, corpus.folds[defect]
    return fold not in held or (fold == held[1] and bool(corpus.anomalous[groups == groups[defect]].all()))


def _obstacle(corpus: Corpus, config: Config, trainable: bool, held: list[int], frozen: np.ndarray) -> str | None:
    defects = int(corpus.anomalous.sum())
    if not defects and config.epochs != 0:
        return "training it without known defects shrinks the features and loses accuracy"
    if reason := untrainable(corpus, config):
        return reason
    if config.boundary.label_free_weight == 1:
        return "boundary.label_free_weight is 1"
    if not trainable:
        return "no boundary that uses the defects can be trained: the patch view cannot be with tiles"
    if not held:
        return "there are too few separate images to train, validate and calibrate on"
    if config.epochs != "auto" or config.objective.name != "none":
        return None
    if defects < MIN_DEFECTS:
        return f"it takes {MIN_DEFECTS} known defects to tell whether training helps, and there are {defects}"
    if (~corpus.anomalous & (corpus.folds == held[1])).sum() < scores_needed(config.false_alarm_rate):
        return "a fifth of the good images would be too few to calibrate the false-alarm rate on"
    if (area := held_out_auroc(frozen, corpus.anomalous) or 0) >= GOOD_ENOUGH:
        return f"its held-out AUROC is already {area:.3f}"
    return None
