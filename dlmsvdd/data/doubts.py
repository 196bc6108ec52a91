"""Warnings about images and masks that may not have been read as their owner meant."""

from collections import defaultdict
from collections.abc import Iterable

from dlmsvdd.data.vocabulary import listed

INVERTED = "mask: it marks most of the image and its border; a mask is black where the part is good"
MARKED_GOOD = "mask: it marks a defect, but the image is labelled good and is used as good"
_SUMMED_UP = ("frames", "colour", "mask")


def summed_up(doubts: Iterable[tuple[str, str]]) -> list[str]:
    """Turn pairs of an image's name and a warning about it into one warning for each cause."""
    names = defaultdict(list)
    for name, doubt in doubts:
        if doubt.partition(":")[0] in _SUMMED_UP:
            names[doubt].append(name)
    return [f"For {listed(each, 3)}, {doubt}." for doubt, each in names.items()]
