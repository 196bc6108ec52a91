"""Pair masks with images by their names."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath

import numpy as np

from dlmsvdd.data.namesakes import Namesakes
from dlmsvdd.data.vocabulary import fold
from dlmsvdd.errors import ImageError
from dlmsvdd.images.decode import ImageSource, read_picture


def pair_masks(masks: Sequence[str], images: Sequence[str]) -> list[int | None]:
    """For each mask's path, the number of the image with its stem. Of several, the one whose folders are most alike."""
    index = Namesakes[int]()
    for number, image in enumerate(images):
        index.add(fold(PurePosixPath(image).stem), (*fold(image).split("/")[:-1],), number)

    def paired(mask: str) -> int | None:
        stem, folders = fold(PurePosixPath(mask).stem), (*fold(mask).split("/")[:-1],)
        found = index.likest(stem, folders) or index.likest(re.sub(r"[_-](mask|gt|label)$", "", stem), folders)
        return found[0] if len(found) == 1 else None

    return [paired(mask) for mask in masks]


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def may_be_a_mask(file: ImageSource) -> bool:
    """False of a photograph, such as solder_mask.png. A few values cover nearly all of a mask."""
    try:
        pixels = read_picture(file).pixels
    except ImageError:
        return True
    step = max(1, max(pixels.shape) // 256)
    counts = np.unique(pixels[::step, ::step].max(2), return_counts=True)[1]
    return bool(np.sort(counts)[-4:].sum() > 0.8 * counts.sum())
