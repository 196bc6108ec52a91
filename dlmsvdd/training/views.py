"""How much the whole-image view should count beside the patch view, before any defect has been seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.boundary.fit import seeded
from dlmsvdd.config import Config, ViewScope
from dlmsvdd.kernels.gaussian import median_gamma

# The median squared distance between unit embeddings, at which good images are one product and are many scenes.
ALIKE, VARIED = 0.55, 0.70
# Those are for the output of a ReLU, whose vectors all lean one way. A class token has both signs, and spreads further.
CENTRED_UNIT = 2
TO_SPAN_VARIETY = 100  # good images. Among fewer, a new good image is far from them all as a whole
THUMBNAIL = 64  # pixels a side; patches of a smaller image hold little but blur


@dataclass(frozen=True)
class ViewPrior:
    image_share: float
    reason: str


def given_image_share(config: Config) -> float | None:
    """The whole-image view's share, if the settings fix it."""
    image, patch = config.views.image.weight, config.views.patch.weight
    if image != "auto":
        return image if patch == "auto" else image / (image + patch)
    if patch != "auto":
        return 1 - patch
    return 0.0 if config.min_defect_area else None  # the image view cannot tell a defect's area


def view_scopes(config: Config) -> list[ViewScope]:
    """The scopes of the views that the settings leave any weight."""
    share = given_image_share(config)
    return ["patch"] if share == 0 else ["image"] if share == 1 else ["patch", "image"]


def view_prior(config: Config, embeddings: Sequence[Tensor], sizes: np.ndarray) -> ViewPrior:
    """Choose from the good images' embeddings and sizes: the whole image counts if they vary widely, or are tiny."""
    if (share := given_image_share(config)) is not None:
        return ViewPrior(share, "the settings fix it")
    points = torch.stack([each.flatten() for each in embeddings])
    variety = 1 / median_gamma(points, seeded(config.seed))
    unit = CENTRED_UNIT if points.mean().abs() < points.abs().mean() / 4 else 1
    varied, side = float(np.clip((variety / unit - ALIKE) / (VARIED - ALIKE), 0, 1)), np.sqrt(np.median(sizes.prod(1)))
    reason = (
        f"the good images {'differ widely' if varied > 0.5 else 'are alike'} (median squared distance {variety:.2f})"
    )
    if side <= THUMBNAIL and config.tiles == 1:
        return ViewPrior((1 + varied) / 2, f"{reason} and are small ({side:.0f} pixels a side)")
    if varied and len(embeddings) < TO_SPAN_VARIETY:
        return ViewPrior(varied / 2 * len(embeddings) / TO_SPAN_VARIETY, f"{reason} and are few")
    return ViewPrior(varied / 2, reason)
