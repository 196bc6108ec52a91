"""The stages of training, from a data set to a model."""

from dataclasses import replace

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.data.samples import Dataset
from dlmsvdd.features.backbone import WHOLE_IMAGE, Backbone
from dlmsvdd.model.decision import DecisionRule
from dlmsvdd.model.model import Model
from dlmsvdd.model.regions import RegionFinder
from dlmsvdd.model.scoring import ScoringModule
from dlmsvdd.progress import Progress
from dlmsvdd.runtimes.caches import TensorCache
from dlmsvdd.stats.calibration import Calibration, calibrate, without_stray
from dlmsvdd.training.classifiers import fit_classifiers
from dlmsvdd.training.crossfit import fit_scorers, fused_scores
from dlmsvdd.training.finetune.checkpoint import Checkpoints
from dlmsvdd.training.finetune.tuning import Tuning, fine_tune
from dlmsvdd.training.held_out import score_the_rest
from dlmsvdd.training.inputs import read_inputs
from dlmsvdd.training.mislabels import leave_out_suspects
from dlmsvdd.training.summary import summarise
from dlmsvdd.training.training_set import TrainingSet, extract_training_set
from dlmsvdd.training.views import view_prior
from dlmsvdd.training.weights import fit_fusion


def train(
    dataset: Dataset,
    config: Config,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
    backbone: Backbone | None = None,
    cache: TensorCache | None = None,
) -> Model:
    """Fit a model to a dataset. Pass `backbone` to reuse one that is already loaded, and `cache` to keep features."""
    survey, extractor = read_inputs(dataset, config, progress, backbone)
    data = extract_training_set(survey, replace(extractor, cache=cache), config, progress)
    prior = view_prior(config, data.good_features(WHOLE_IMAGE), survey.sizes)
    data = leave_out_suspects(data, config, prior, progress)

    # Fit on the frozen network. Its fusion guides fine-tuning and the classifiers.
    frozen_fits = fit_scorers(data, config, prior, progress)
    frozen_fusion = fit_fusion(frozen_fits, data.anomalous, config, prior)
    tuning = fine_tune(data, config, frozen_fits, frozen_fusion, progress, checkpoints)
    classifiers = fit_classifiers(data, config, frozen_fits, frozen_fusion, progress, checkpoints)

    # Fuse again, with any fine-tuned scorer and every image's held-out score, and calibrate on the result.
    held_out = score_the_rest(data, frozen_fits, tuning, progress)
    fusion = fit_fusion(held_out.served, data.anomalous, config, prior)
    calibration, defect_scores = _calibrate(data, config, fused_scores(held_out.served, fusion), tuning)
    record = summarise(dataset, data, config, prior, held_out, tuning, classifiers, fusion, len(calibration.scores))

    heads, backgrounds = [fit.head for fit in held_out.served], [fit.background for fit in held_out.served]
    scoring = ScoringModule(heads, backgrounds, data.pooling, fusion, highest_good=float(calibration.scores[-1]))
    names = {subject: classifier.names for subject, classifier in classifiers.fitted.items()}
    decision = DecisionRule(config, calibration, defect_scores, held_out.usual, RegionFinder(), names, record)
    return Model(extractor, scoring, decision, classifiers.fitted, held_out.neighbours)


def _calibrate(data: TrainingSet, config: Config, scores: np.ndarray, tuning: Tuning) -> tuple[Calibration, np.ndarray]:
    """Split held-out scores into the good images', which set the threshold, and the known defects'."""
    # A fine-tuned network has seen every fold but one.
    unseen = True if tuning.calibration_fold is None else data.folds == tuning.calibration_fold
    good = scores[~data.anomalous & unseen]
    calibration = calibrate(good if config.fit_suspects else without_stray(good, config.false_alarm_rate))
    return calibration, scores[data.anomalous & np.isfinite(scores)]
