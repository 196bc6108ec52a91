"""How much each boundary counts.

Three shares fix the weights: that of the label-free boundaries, and that of the image view among the label-free and
among the labelled ones. Each starts from what the good images suggest, and known defects move it as far as they can
bear out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlmsvdd.config import Config, View
from dlmsvdd.model.fusion import Fusion, Scale, combine
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.crossfit import Member

# The median squared distance between unit embeddings, at which good images are one product and are many scenes.
ALIKE, VARIED = 0.55, 0.70
THUMBNAIL = 64  # pixels a side; patches of a smaller image hold little but blur
LABEL_FREE_SHARE = 0.4
LABELLED_IMAGE_SHARE = 0.2
DOUBT = 0.15, 0.05, 0.2  # the prior's standard deviation for each of the three shares
EVIDENCE = 0.4  # the log-likelihood that one defect gives for an e-fold fall in ranking errors
STEPS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Prior:
    image_share: float
    reason: str


def views_to_fit(config: Config) -> list[View]:
    share = _given_image_share(config)
    return ["patch"] if share == 0 else ["image"] if share == 1 else ["patch", "image"]


def prior_for(config: Config, variety: float, side: float) -> Prior:
    """`variety` is the good images' median squared distance in the image view, and `side` their usual size."""
    if (share := _given_image_share(config)) is not None:
        return Prior(share, "the settings fix it")
    varied = float(np.clip((variety - ALIKE) / (VARIED - ALIKE), 0, 1))
    reason = (
        f"the good images {'differ widely' if varied > 0.5 else 'are alike'} (median squared distance {variety:.2f})"
    )
    if side <= THUMBNAIL and config.tiles == 1:
        return Prior((1 + varied) / 2, f"{reason} and are small ({side:.0f} pixels a side)")
    return Prior(varied / 2, reason)


def fuse(members: Sequence[Member], anomalous: np.ndarray, config: Config, prior: Prior) -> Fusion:
    """The mean of the weights over their posterior. A mean moves gently with few defects, where a maximum jumps."""
    scales = [Scale.of(member.scores[~anomalous]) for member in members]
    labelled = [member.head.labelled for member in members]
    shares, belief = _shares(config, prior, any(labelled))
    weights = np.stack([_weight(member, *shares) for member in members], axis=1)  # (choices, members)

    standard = np.stack([scale(member.scores) for scale, member in zip(scales, members, strict=True)])
    scored = np.isfinite(standard).all(0)
    truth, kinds = anomalous[scored], np.array(labelled)
    if truth.any():
        errors = 1 - np.array([auroc(combine(standard[:, scored], each, kinds), truth) for each in weights])
        belief = belief - EVIDENCE * min(truth.sum(), (~truth).sum()) * np.log(errors + 0.01)
    posterior = np.exp(belief - belief.max())
    return Fusion(scales=scales, weights=(posterior @ weights / posterior.sum()).tolist(), labelled=labelled)


def _shares(config: Config, prior: Prior, labelled: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """Every choice of the three shares, and the logarithm of its prior."""
    given = config.boundary.label_free_weight
    usual = LABEL_FREE_SHARE, prior.image_share, max(prior.image_share, LABELLED_IMAGE_SHARE)
    free = np.array([1.0]) if not labelled else STEPS[1:] if given == "auto" else np.array([given])
    image = STEPS if labelled and _given_image_share(config) is None else np.array([prior.image_share])
    shares = [axis.ravel() for axis in np.meshgrid(free, image, image)]
    deviations = [(share - mean) / doubt for share, mean, doubt in zip(shares, usual, DOUBT, strict=True)]
    return shares, -np.square(deviations).sum(0) / 2


def _weight(member: Member, free: np.ndarray, free_image: np.ndarray, labelled_image: np.ndarray) -> np.ndarray:
    kind, image = (1 - free, labelled_image) if member.head.labelled else (free, free_image)
    return np.asarray(kind * (image if member.head.source.view == "image" else 1 - image))


def _given_image_share(config: Config) -> float | None:
    image, patch = config.views.image.weight, config.views.patch.weight
    if image != "auto":
        return image if patch == "auto" else image / (image + patch)
    if patch != "auto":
        return 1 - patch
    return 0.0 if config.min_defect_area else None  # the image view cannot tell a defect's area
