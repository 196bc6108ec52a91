"""Fitting the fusion: how much each scorer counts.

Three shares fix the weights: that of the label-free scorers, and that of the image view among the label-free and among
the labelled ones. Each starts from what the good images suggest, and known defects move it as far as they can bear
out. Scorers that are alike in both respects split their weight evenly. A specialist gets a portion of it on top.
The scorer that is trained on crops then takes a portion of the frozen patch scorers' weight.
Last, the label-free scorers get back what they need to find kinds of defect that training never saw.
"""

from collections.abc import Sequence

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.model.fusion import Fusion, Scale
from dlmsvdd.scorers.protocol import SPECIALIST_PORTION
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.crossfit import CrossFit
from dlmsvdd.training.views import ViewPrior, given_image_share

LABEL_FREE_SHARE = 0.4
LABELLED_IMAGE_SHARE = 0.2
PRIOR_DEVIATIONS = 0.15, 0.05, 0.2  # of the three shares
PORTION_DEVIATION = 0.15
EVIDENCE = 0.4  # the log-likelihood that one defect gives for an e-fold fall in ranking errors
NEW_KINDS, MOST_RESERVED = 18, 0.65  # after n known defects, the label-free share is at least 18 / (18 + n)
STEPS = np.linspace(0, 1, 11)


def fit_fusion(fits: Sequence[CrossFit], anomalous: np.ndarray, config: Config, prior: ViewPrior) -> Fusion:
    """Take the weights' posterior mean. A mean moves gently with few defects, where a maximum jumps."""
    roles = [(fit.scorer.labelled, fit.scorer.view.scope == "image") for fit in fits]
    fusion = Fusion(
        scales=[fit.scale(anomalous) for fit in fits],
        weights=[],
        labelled=[fit.scorer.labelled for fit in fits],
        specialist=[fit.scorer.specialist for fit in fits],
    )
    shares, belief = _shares(config, prior, any(fusion.labelled))
    peers = [role for role, fit in zip(roles, fits, strict=True) if not fit.scorer.specialist]
    portions = [
        SPECIALIST_PORTION if fit.scorer.specialist else 1 / peers.count(role)
        for role, fit in zip(roles, fits, strict=True)
    ]
    weights = np.stack([_weight(*role, *shares) for role in roles], axis=1) * portions  # (choices, scorers)
    posterior = _posterior(fits, anomalous, fusion, weights, belief)
    return fusion.model_copy(update={"weights": (posterior @ weights).tolist()})


def with_portion(fusion: Fusion, scale: Scale, donors: Sequence[int], portion: float) -> Fusion:
    """Add the scorer that was trained on crops. It takes a portion of the weight of the scorers with these numbers."""
    taken = [portion * weight * (i in donors) for i, weight in enumerate(fusion.weights)]
    weights = [*np.subtract(fusion.weights, taken).tolist(), sum(taken)]
    lists = {"labelled": [*fusion.labelled, True], "specialist": [*fusion.specialist, False]}
    return fusion.model_copy(update={"scales": [*fusion.scales, scale], "weights": weights, **lists})


def with_reserve(fusion: Fusion, defects: int, config: Config, prior: ViewPrior) -> Fusion:
    """Raise the label-free share to its minimum. Held-out defects are of known kinds, so they favour the other scorers.

    A whole-image boundary learns what is good more than what is a defect, so the minimum falls with that view's share.
    """
    weights, labelled = np.array(fusion.weights), np.array(fusion.labelled)
    share = 1 - weights[labelled].sum() / weights[~np.array(fusion.specialist)].sum()
    least = min(MOST_RESERVED, NEW_KINDS / (NEW_KINDS + defects)) * (1 - prior.image_share)
    if not defects or config.boundary.label_free_weight != "auto" or share >= least:
        return fusion
    factors = np.where(labelled, (1 - least) / (1 - share), least / share)
    return fusion.model_copy(update={"weights": (weights * factors).tolist()})


def fit_portion(
    fits: Sequence[CrossFit], anomalous: np.ndarray, frozen: Fusion, donors: Sequence[int], usual: float
) -> float:
    """The posterior mean of the portion that the last of `fits` takes. The donors always keep some weight."""
    portions = STEPS[:-1]
    choices = [with_portion(frozen, fits[-1].scale(anomalous), donors, portion) for portion in portions]
    belief = -np.square((portions - usual) / PORTION_DEVIATION) / 2
    weights = np.array([each.weights for each in choices])
    return float(_posterior(fits, anomalous, choices[0], weights, belief) @ portions)


def _posterior(
    fits: Sequence[CrossFit], anomalous: np.ndarray, fusion: Fusion, weights: np.ndarray, belief: np.ndarray
) -> np.ndarray:
    """The probability of each row of `weights`, from the logarithm of its prior and from how it ranks the defects."""
    standard = np.stack([scale(fit.scores) for scale, fit in zip(fusion.scales, fits, strict=True)])
    scored = np.isfinite(standard).all(0)
    truth, by_scorer = anomalous[scored], dict(enumerate(standard[:, scored]))
    if truth.any():
        errors = 1 - np.array([auroc(fusion.combine(by_scorer, each), truth) for each in weights.tolist()])
        belief = belief - EVIDENCE * min(truth.sum(), (~truth).sum()) * np.log(errors + 0.01)
    posterior = np.exp(belief - belief.max())
    return np.asarray(posterior / posterior.sum())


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
