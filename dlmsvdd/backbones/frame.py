"""Measures of the frame itself, which features of unit length ignore. An export traces this.

Saved limits rest on this arithmetic, so it never changes.
"""

from collections.abc import Sequence

from dlmsvdd.arrays import Array, namespace

# What `frame_measures` gives, in order.
MEASURES = ("exposure", "contrast", *["colour"] * 4, *["seam", "flat"] * 2)


def sampled_lines(pixels: Array) -> list[Array]:
    """Some pixels of every row and of every column of a (height, width, channels) image: each (lines, 64, channels)."""
    xp = namespace(pixels)
    rows, columns = ((2 * xp.arange(64, device=pixels.device) + 1) * side // 128 for side in pixels.shape[:2])
    return [pixels[:, columns], xp.transpose(pixels[rows], (1, 0, 2))]


def thumbnail_of(colours: Array) -> Array:
    """(3, height, width) -> (3, 32, 32)."""
    return namespace(colours).resize(colours[None], (32, 32), "bilinear", antialias=True)[0]


def frame_measures(small: Array, lines: Sequence[Array]) -> Array:
    """From the thumbnail and the original's `sampled_lines`, all with white at 1.

    The colours are the ends of the red-green and green-blue ranges, so a part need not fill the frame to count. Lost
    lines are flat, and leave a seam: a step from the picture to a flat line.
    """
    xp = namespace(small)
    grey, total = small.mean(0), abs(small).sum(0) + 0.15  # dark pixels have no colour to speak of
    found = [grey.mean(), _deviation(grey.reshape(1, -1))[0]]
    for opponent in small[0] - small[1], small[1] - small[2]:
        ordered = xp.descending(opponent / total)
        found += [ordered[:100].mean(), ordered[-100:].mean()]
    ones = xp.ones_like(lines[0][0, 0])
    for each in (line @ (ones / ones.sum()) for line in lines):  # NumPy's mean over a short axis is ten times as slow
        deviations = _deviation(each)
        flat = xp.astype(deviations < 0.1 * deviations.mean() + 1e-3, each.dtype)
        steps = abs(each - xp.roll(each, 2, 0)).mean(1) * xp.maximum(flat, xp.roll(flat, 2, 0))
        place = xp.arange(each.shape[0], device=each.device)
        inner = (place >= 2 + each.shape[0] // 40) & (place < each.shape[0] - each.shape[0] // 40)  # less any border
        found += [xp.where(inner, steps, 0.0).max() / (abs(grey).mean() + 0.02), flat.mean()]
    return xp.stack(found)


def _deviation(rows: Array) -> Array:
    return namespace(rows).sqrt(((rows - rows.mean(1)[:, None]) ** 2).mean(1))
