"""Whether the parts lie in the same place in every image, which decides what a cell's position is worth."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dlmsvdd.functions.layout_residual import zone_means

ZONES = 8  # along each side of an image


def place_share(good: Sequence[Tensor]) -> float:
    """How much of the variation within good images is the same in all of them: near 1 in a fixture, 0 on a texture."""
    if len(good) < 2:
        return 0.0
    zones = torch.stack([zone_means(features, ZONES).flatten(0, 1) for features in good])
    zones = zones - zones.mean(1, keepdim=True)
    return max(0.0, 1 - float(zones.var(0).mean() / zones.square().mean().clamp_min(1e-12)))
