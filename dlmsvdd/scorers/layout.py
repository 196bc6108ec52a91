"""The layout scorer, for logical faults: a piece that is missing, extra, misplaced or does not match the rest.

Every cell of such an image may be a good one, so a memory bank passes it. This scorer rebuilds the whole image as a
mixture of good images, and scores what is left over.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.boundary.fit import seeded
from dlmsvdd.config import Config
from dlmsvdd.features.views import CONTRAST, View
from dlmsvdd.functions.layout_residual import LayoutResidual, zone_means
from dlmsvdd.scorers.pose import ZONES, place_share
from dlmsvdd.scorers.projection import principal_axes
from dlmsvdd.scorers.protocol import Fit

MIN_PLACE_SHARE = 0.5  # where parts move more than this allows, their layout says little
ZONE_DIMENSIONS, MAX_RANK = 96, 128
RIDGE = 0.1  # of the mean variance; a way of varying that is fainter than this is not forgiven


class Layout:
    view: ClassVar[View] = CONTRAST
    labelled: ClassVar[bool] = False
    specialist: ClassVar[bool] = True

    def candidates(self, config: Config, good: Sequence[Tensor], defects: int) -> list[int]:
        """Its one setting is the seed. A zone cannot tell a fault's area, so `min_defect_area` rules it out."""
        return [config.seed] if place_share(good) >= MIN_PLACE_SHARE and not config.min_defect_area else []

    def fit(
        self, good: Sequence[Tensor], faults: Sequence[Tensor], bank_size: int, candidates: Sequence[int]
    ) -> list[Fit]:
        zones = torch.stack([zone_means(features, ZONES) for features in good])
        # Past the number of independent zones, rounding error would choose the axes.
        independent = sum(min(each.shape[0], ZONES) * min(each.shape[1], ZONES) for each in good) - 1
        dimensions = min(ZONE_DIMENSIONS, independent)
        axes = principal_axes(zones.flatten(0, 2), dimensions, seeded(candidates[0]), whiten=False).matrix
        assert axes is not None
        images = zones @ axes
        centred = (images - images.mean(0)).flatten(1).double()
        variances, mixtures = torch.linalg.eigh(centred @ centred.T)  # there are far fewer images than coordinates
        shrink = (variances + RIDGE * variances.mean()).clamp_min(1e-12).rsqrt()
        basis = ((mixtures * shrink).T[-MAX_RANK:] @ centred).float()
        return [Fit(LayoutResidual(axes, images.mean(0), basis))]

    def load(self, tensors: Tensors) -> LayoutResidual:
        return LayoutResidual.load(tensors)
