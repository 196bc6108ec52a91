"""Fitting the fusion: how much each scorer counts.

Three shares fix the weights: that of the label-free scorers, and that of the image view among the label-free and among
the labelled ones. Each starts from what the good images suggest, and known defects move it as far as they can bear
out. Scorers that are alike in both respects split their weight evenly. A specialist gets a portion of it on top.
"""

from collections.abc import Sequence

import numpy as np
import torch

from dlmsvdd.config import Config
from dlmsvdd.model.fusion import Fusion, Scale
from dlmsvdd.scorers.protocol import SPECIALIST_PORTION
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.crossfit import CrossFit
from dlmsvdd.training.views import ViewPrior, given_image_share

LABEL_FREE_SHARE = 0.4
LABELLED_IMAGE_SHARE = 0.2
PRIOR_DEVIATIONS = 0.15, 0.05, 0.2  # of the three shares
EVIDENCE = 0.4  # the log-likelihood that one defect gives for an e-fold fall in ranking errors
STEPS = np.linspace(0, 1, 11)


def fit_fusion(fits: Sequence[CrossFit], anomalous: np.ndarray, config: Config, prior: ViewPrior) -> Fusion:
    """Take the weights' posterior mean. A mean moves gently with few defects, where a maximum jumps."""
    roles = [(fit.scorer.labelled, fit.scorer.view.scope == "image") for fit in fits]
    scales = [Scale.of(fit.scores[~anomalous]) for fit in fits]
    groups = [2 + i if fit.scorer.specialist else int(fit.scorer.labelled) for i, fit in enumerate(fits)]
    fusion = Fusion(scales=scales, weights=[], labelled=[labelled for labelled, _ in roles], groups=groups)
    shares, belief = _shares(config, prior, any(fusion.labelled))
    peers = [role for role, fit in zip(roles, fits, strict=True) if not fit.scorer.specialist]
    portions = [
        SPECIALIST_PORTION if fit.scorer.specialist else 1 / peers.count(role)
        for role, fit in zip(roles, fits, strict=True)
    ]
    weights = np.stack([_weight(*role, *shares) for role in roles], axis=1) * portions  # (choices, scorers)

    standard = np.stack([scale(fit.scores) for scale, fit in zip(scales, fits, strict=True)])
    scored = np.isfinite(standard).all(0)
    truth, by_scorer = anomalous[scored], dict(enumerate(torch.from_numpy(standard[:, scored])))
    if truth.any():
        errors = 1 - np.array([auroc(fusion.combine(by_scorer, each).numpy(), truth) for each in weights.tolist()])
        belief = belief - EVIDENCE * min(truth.sum(), (~truth).sum()) * np.log(errors + 0.01)
    posterior = np.exp(belief - belief.max())
    return fusion.model_copy(update={"weights": (posterior @ weights / posterior.sum()).tolist()})


def _shares(config: Config, prior: ViewPrior, labelled: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """Every choice of the three shares, and the logarithm of its prior."""
    given = config.boundary.label_free_weight
    usual = LABEL_FREE_SHARE, prior.image_share, max(prior.image_share, LABELLED_IMAGE_SHARE)
    free = np.array([1.0]) if not labelled else STEPS[1:] if given == "auto" else np.array([given])
    image = STEPS if labelled and given_image_share(config) is None else np.array([prior.image_share])
    shares = [axis.ravel() for axis in np.meshgrid(free, image, image)]
    deviations = [(share - mean) / unit for share, mean, unit in zip(shares, usual, PRIOR_DEVIATIONS, strict=True)]
    return shares, -np.square(deviations).sum(0) / 2


def _weight(
    labelled: bool, image: bool, free: np.ndarray, free_image: np.ndarray, known_image: np.ndarray
) -> np.ndarray:
    share, image_share = (1 - free, known_image) if labelled else (free, free_image)
    return np.asarray(share * (image_share if image else 1 - image_share))
