"""Whether the parts lie in the same place in every image, which decides what a cell's position is worth."""

from collections.abc import Sequence

import torch
from torch import Tensor

ZONES = 8  # along each side of an image


def zone_means(features: Tensor, zones: int = ZONES) -> Tensor:
    """Average a feature map of any size over a fixed grid: (rows, columns, width) -> (zones, zones, width)."""

    def overlaps(count: int) -> Tensor:
        cells = torch.arange(count, device=features.device) * zones / count
        starts = torch.arange(zones, device=features.device)[:, None].to(cells)
        return (torch.minimum(cells + zones / count, starts + 1) - torch.maximum(cells, starts)).relu()

    rows, columns, width = features.shape
    return overlaps(columns) @ (overlaps(rows) @ features.flatten(1)).reshape(zones, columns, width)


def place_share(good: Sequence[Tensor]) -> float:
    """How much of the variation within good images is the same in all of them: near 1 in a fixture, 0 on a texture."""
    if len(good) < 2:
        return 0.0
    zones = torch.stack([zone_means(features).flatten(0, 1) for features in good])
    zones = zones - zones.mean(1, keepdim=True)
    return max(0.0, 1 - float(zones.var(0).mean() / zones.square().mean().clamp_min(1e-12)))
