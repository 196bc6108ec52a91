"""Synthetic defects: small blobs and lines on a good part, with which the alternation needs no known defect."""

import numpy as np
from PIL import Image, ImageDraw

from dlmsvdd.training.crops.pixels import Place, blur, log_uniform

SIZES = 3, 60  # pixels across. The memory bank finds larger faults unaided
LINE_SHARE, LINE_WIDTHS = 0.3, (1, 4)
FINER = 2  # shapes are drawn this much larger, which smooths their edges
# A change counts where it is this many times the texture around it. Taught that a change which is lost in the texture
# is a defect, the network learns nothing at all.
STANDS_OUT, CHANGE_LIMITS, SURROUNDINGS = 6.0, (8 / 255, 0.3), 16
MIN_AREA = 8  # pixels


def add_defect(
    crop: np.ndarray, place: Place, donor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """The crop with a defect at a place, and its mask; None if it would not show. `donor` is another good crop."""
    change = _shape(crop.shape[1], place, rng) * (_filling(crop, donor, rng) - crop)
    grey, (top, left) = crop.mean(0), (max(0, at - SURROUNDINGS) for at in place)
    texture = np.abs(blur(grey, 1) - blur(grey, 6))[top : place[0] + SURROUNDINGS, left : place[1] + SURROUNDINGS]
    mask = np.abs(blur(change, 1)).max(0) > np.clip(STANDS_OUT * np.median(texture), *CHANGE_LIMITS)
    return (crop + change, mask.astype(np.float32)) if mask.sum() >= MIN_AREA else None


def _shape(side: int, place: Place, rng: np.random.Generator) -> np.ndarray:
    """The opacity of a ragged blob or a wandering line: (side, side)."""
    picture = Image.new("L", (FINER * side, FINER * side))
    pen, size = ImageDraw.Draw(picture), log_uniform(rng, *SIZES)

    def points(offsets: np.ndarray) -> list[tuple[float, float]]:
        """From complex offsets from the place, turned by a random angle."""
        turned = FINER * (offsets * np.exp(2j * np.pi * rng.random()) + complex(place[1] + 0.5, place[0] + 0.5))
        return list(zip(turned.real.tolist(), turned.imag.tolist(), strict=True))

    if rng.random() < LINE_SHARE:
        path = np.cumsum(np.exp(1j * np.cumsum(rng.normal(0, 0.35, 9)))) * (size + 8) * 3 / 16
        pen.line(points(path - path[4]), 255, round(FINER * log_uniform(rng, *LINE_WIDTHS)))
    else:
        outline = np.exp(2j * np.pi * np.arange(12) / 12 + rng.normal(0, 0.25, 12)) * size / 2
        stretch = log_uniform(rng, 1, 2)
        pen.polygon(points(outline.real * stretch + 1j * outline.imag / stretch), 255)
    return blur(np.asarray(picture.reduce(FINER), np.float32) / 255, log_uniform(rng, 0.3, max(0.6, size / 12)))


def _filling(crop: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What shows inside the shape: the part darker, lighter or displaced, another part, or one of its colours."""
    match rng.integers(5):
        case 0:
            return crop * rng.uniform(0, 0.7)
        case 1:
            return crop + (1 - crop) * log_uniform(rng, 0.1, 1)
        case 2:
            return np.roll(crop, rng.choice([-1, 1], 2) * rng.integers(2, 16, 2), (1, 2))
        case 3:
            return donor
    row, column = rng.integers(donor.shape[1:])
    return np.asarray(donor[:, row, column, None, None] + (crop - blur(crop, 1.5)) * rng.random())
