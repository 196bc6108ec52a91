"""The record of a training run."""

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.data.samples import Dataset
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.record import BoundaryRecord, Record
from dlmsvdd.training.classifiers import Recognition
from dlmsvdd.training.crossfit import Member, held_out_auroc
from dlmsvdd.training.finetune.tuning import Tuning
from dlmsvdd.training.mislabels import find_suspects, idle_warnings, setting_warnings, suspect_warnings
from dlmsvdd.training.training_set import Corpus
from dlmsvdd.training.weights import Prior, fuse


def summarise(
    dataset: Dataset,
    corpus: Corpus,
    config: Config,
    prior: Prior,
    frozen: list[Member],
    tuning: Tuning,
    recognition: Recognition,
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
        + idle_warnings(config, boundaries, tuning, bool(recognition.namers))
        + recognition.warnings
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
        classes=recognition.classes,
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
