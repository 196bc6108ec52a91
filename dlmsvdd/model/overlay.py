"""An anomaly map and its regions, drawn over the image."""

import numpy as np
from PIL import Image, ImageDraw

from dlmsvdd.images.geometry import resample
from dlmsvdd.images.intensity import IntensityScale
from dlmsvdd.results import Result

OPACITY = 0.6
FADE = 2.0  # in score units: the colour fades in from this far under the threshold
RANGE = 3.0  # and the colour scale reaches at least this far over it
# Even steps along the upper three quarters of the colour map plasma, by Nathaniel Smith and Stéfan van der Walt (CC0).
_PLASMA = (126, 3, 168), (170, 35, 149), (204, 71, 120), (230, 108, 92), (248, 149, 64), (253, 197, 39), (240, 249, 33)
_PALETTE = resample(_PLASMA, (256, 3)).round().astype(np.uint8).tobytes()


def to_picture(pixels: np.ndarray, intensity: IntensityScale) -> Image.Image:
    """Decoded pixels as 8-bit RGB, with the model's black and white."""
    if pixels.dtype != np.uint8:
        pixels = (intensity.to_unit(pixels).clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def draw_overlay(picture: Image.Image, result: Result) -> Image.Image:
    """Draw over the upright original in RGB, at any size. What scores well under the threshold is left clear."""
    if result.heatmap is None or result.threshold is None:
        return picture
    scores = resample(result.heatmap.values, picture.size[::-1])
    low, high = result.threshold - FADE, max(result.threshold + RANGE, float(scores.max()))
    shades = Image.fromarray(((scores - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8))
    shades.putpalette(_PALETTE)
    opacity = ((scores - low) / max(FADE, (high - low) / 3)).clip(0, 1) * (255 * OPACITY)
    drawn = Image.composite(shades.convert("RGB"), picture, Image.fromarray(opacity.astype(np.uint8)))

    pen, width = ImageDraw.Draw(drawn), max(1, round(max(drawn.size) / 400))
    across, down = drawn.width / result.heatmap.width, drawn.height / result.heatmap.height
    for region in result.regions or []:
        x0, y0, x1, y1 = region.box
        box = x0 * across, y0 * down, max(x0 * across, x1 * across - 1), max(y0 * down, y1 * down - 1)
        pen.rectangle(box, outline="black", width=2 * width)  # two tones show on any background
        pen.rectangle(box, outline="white", width=width)
    return drawn
