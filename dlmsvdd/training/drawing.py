"""Drawing defects on good images, and varying known ones. Pixels are (images, 3, height, width), with white at 1.

Random numbers come from the host, so that a seed means the same on every device.
"""

import math

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays.in_torch import smooth
from dlmsvdd.recipe import Drawing


def draw_defects(pixels: Tensor, numbers: Drawing, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Draw a small blob or line on each image. Also returns where it shows, (images, height, width)."""
    grey = pixels.mean(1, keepdim=True)
    texture = smooth((smooth(grey, 3) - smooth(grey, 15)).abs(), 25)[:, 0]
    weights = numbers.on_edges * texture / texture.mean((1, 2), keepdim=True).clamp_min(1e-6) + 1 - numbers.on_edges
    totals = weights.flatten(1).cumsum(1)
    places = torch.searchsorted(totals, _uniform(pixels, rng, 0, 1)[:, 0] * totals[:, -1:]).clamp_max(
        totals.shape[1] - 1
    )
    change = _opacity(pixels, places[:, 0], numbers, rng)[:, None] * (_filling(pixels, rng) - pixels)
    # Taught that a change which is lost in the texture is a defect, a network learns nothing at all.
    least = (numbers.stands_out * texture.flatten(1).gather(1, places)).clamp(*numbers.least_change)
    return pixels + change, smooth(change, 3).abs().amax(1) > least[:, :, None]


def relit(pixels: Tensor, numbers: Drawing, rng: np.random.Generator) -> Tensor:
    """Each image at another brightness and contrast, saturated as a sensor would."""
    gain, contrast = pixels.new_tensor(np.exp(rng.normal(0, numbers.brightness, (2, len(pixels), 1, 1, 1))))
    mean = pixels.mean((1, 2, 3), keepdim=True)
    return (((pixels - mean) * contrast.sqrt() + mean) * gain).clamp(
        pixels.amin().clamp_max(0), pixels.amax().clamp_min(1)
    )


def _opacity(pixels: Tensor, places: Tensor, numbers: Drawing, rng: np.random.Generator) -> Tensor:
    """A ragged blob or a bent line at each place: (images, height, width)."""
    height, width = pixels.shape[2:]
    rows = torch.arange(height, device=pixels.device)[:, None] - (places // width)[:, None, None]
    columns = torch.arange(width, device=pixels.device) - (places % width)[:, None, None]
    angle, size = _uniform(pixels, rng, 0, 2 * math.pi), _uniform(pixels, rng, *np.log(numbers.sizes)).exp()
    along, across = columns * angle.cos() + rows * angle.sin(), rows * angle.cos() - columns * angle.sin()

    stretch = _uniform(pixels, rng, 1, 2)
    bearing = torch.atan2(across * stretch, along / stretch)
    waves = sum(_uniform(pixels, rng, 0, 0.25) * (n * bearing + _uniform(pixels, rng, 0, 7)).cos() for n in (3, 5))
    in_blob = size / 2 * (1 + waves) - torch.hypot(along / stretch, across * stretch)

    half, thickness = (size + 8) * 0.75, _uniform(pixels, rng, *np.log(numbers.line_widths)).exp()
    bend = _uniform(pixels, rng, -0.4, 0.4) * along**2 / half
    in_line = torch.minimum(thickness / 2 - (across - bend).abs(), half - along.abs())

    is_line, softness = (
        _uniform(pixels, rng, 0, 1) < numbers.line_share,
        0.25 + size / 20 * _uniform(pixels, rng, 0, 1) ** 2,
    )
    return torch.sigmoid(torch.where(is_line, in_line / 0.25, in_blob / softness))


def _filling(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """What shows inside a shape: the part darker, lighter or displaced, another part, or one of its colours."""
    share, other = _uniform(pixels, rng, 0, 1)[:, None], pixels.roll(1, 0).flip(2, 3)
    row, column = rng.integers(pixels.shape[2:]).tolist()
    fillings = [
        pixels * 0.7 * share,
        pixels + (1 - pixels) * 0.1**share,
        pixels.roll((rng.choice([-1, 1], 2) * rng.integers(2, 16, 2)).tolist(), (2, 3)),
        other,
        other[:, :, row, column, None, None] + (pixels - smooth(pixels, 5)) * share,
    ]
    return torch.stack([fillings[choice][i] for i, choice in enumerate(rng.integers(len(fillings), size=len(pixels)))])


def _uniform(pixels: Tensor, rng: np.random.Generator, low: float, high: float) -> Tensor:
    """A number for each image: (images, 1, 1)."""
    return pixels.new_tensor(rng.uniform(low, high, (len(pixels), 1, 1)))
