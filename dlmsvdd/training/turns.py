"""Turned and flipped copies of the good images, which fill out the memory bank where there are few."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays import by_blocks
from dlmsvdd.config import Config
from dlmsvdd.features.branches import Branch, FeatureMaps
from dlmsvdd.features.preprocess import NetworkInput
from dlmsvdd.features.views import CONTRAST
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.progress import Progress, track
from dlmsvdd.runtimes.threads import parallel_map
from dlmsvdd.scorers.label_free import PLACE_SHARES
from dlmsvdd.scorers.pose import place_share
from dlmsvdd.training.training_set import MAX_CELLS, TrainingSet, indices
from dlmsvdd.training.views import view_scopes

# Each flips these axes of (channel, row, column), and may then swap rows for columns.
TURNS: dict[str, tuple[tuple[int, ...], bool]] = {
    "mirrored left to right": ((2,), False),
    "mirrored top to bottom": ((1,), False),
    "turned by half": ((1, 2), False),
    "turned left": ((2,), True),
    "turned right": ((1,), True),
    "mirrored on one diagonal": ((), True),
    "mirrored on the other diagonal": ((1, 2), True),
}
PATCHES = Branch(CONTRAST)
ENOUGH = 64  # images and copies; more gain little
TRIED, COMPARED_CELLS = 6, 4000  # images that a turn is tried on, and about the most cells of theirs that are compared
MAX_RATIO = 1.1  # of a turned image's distance from the others to its own
MAX_PLACE_LOSS = 0.1
NO_COPIES = "The memory bank has no turned or flipped copies, because"


def add_copies(data: TrainingSet, config: Config, progress: Progress) -> TrainingSet:
    """Add the copies that the settings or the images allow, with a note for the record."""
    good = indices(data.good)
    if config.turns == "none" or "patch" not in view_scopes(config):
        return data
    room = MAX_CELLS // data.features(good[0], PATCHES)[..., 0].numel()
    if (count := (min(room, ENOUGH) if config.turns == "auto" else room) // len(good) - 1) < 1:
        return replace(data, notes=[f"{NO_COPIES} {len(good)} good images fill it."])

    swaps = config.turns != "flips" and data.extractor.backbone.taps.any_size
    names = [name for name, (_, swapped) in TURNS.items() if swaps or not swapped]
    reason = "the settings ask for them"
    if config.turns == "auto":
        tried = good[:: max(1, len(good) // TRIED)][:TRIED]
        originals = [data.features(index, PATCHES) for index in tried]
        turned = _features(data, dict.fromkeys(tried, names), {PATCHES}, "trying turns and flips", progress)
        by_name = zip(*(turned[index, PATCHES] for index in tried), strict=True)
        names = [name for name, each in zip(names, by_name, strict=True) if _looks_good(each, originals)]
        reason = "they look as good as the images themselves"
    if not names:
        return replace(data, notes=[f"{NO_COPIES} they look unlike the good images."])
    wanted = {index: np.roll(names, -position * count)[:count].tolist() for position, index in enumerate(good)}
    branches = {Branch(scorer.view) for scorer in data.scorers.values() if scorer.view.scope == "patch"}
    copies = _features(data, wanted, branches, "turning the good images", progress)
    note = f"The memory bank has copies of the good images ({', '.join(names)}), because {reason}."
    return replace(data, copies=copies, notes=[note])


def _features(
    data: TrainingSet, wanted: dict[int, list[str]], branches: set[Branch], phase: str, progress: Progress
) -> dict[tuple[int, Branch], list[Tensor]]:
    def turned(index: int) -> list[FeatureMaps]:
        image = data.network_input(index)
        return data.extractor.extract([_turned(image, *TURNS[name]) for name in wanted[index]], branches)

    found = zip(wanted, track(parallel_map(turned, list(wanted)), len(wanted), phase, progress), strict=True)
    return {(index, branch): [each[branch] for each in copies] for index, copies in found for branch in branches}


def _turned(image: NetworkInput, axes: tuple[int, ...], swapped: bool) -> NetworkInput:
    flipped = image.flipped(axes)
    return NetworkInput(flipped.whole.swapaxes(1, 2), flipped.detail.swapaxes(1, 2)) if swapped else flipped


def _looks_good(turned: Sequence[Tensor], originals: Sequence[Tensor]) -> bool:
    """Whether turned images are as near the other images as they were, and keep what a fixed pose is worth."""
    share = place_share(originals)
    if share > PLACE_SHARES[0] and place_share([*originals, *turned]) < share - MAX_PLACE_LOSS:
        return False
    step = max(1, sum(each[..., 0].numel() for each in originals) // COMPARED_CELLS)
    ratios = []
    for position, pair in enumerate(zip(turned, originals, strict=True)):
        others = torch.cat([each.flatten(0, 1)[::step] for i, each in enumerate(originals) if i != position])
        copy, original = (_remoteness(each.flatten(0, 1), others) for each in pair)
        ratios.append(copy / max(original, 1e-6))
    return bool(np.median(ratios) <= MAX_RATIO)


def _remoteness(cells: Tensor, others: Tensor) -> float:
    """The mean squared distance from the worst twentieth of the cells to their nearest others."""
    nearest = by_blocks(lambda block: squared_distances(block, others).amin(1), cells, len(others))
    return float(nearest.topk(max(1, len(cells) // 20)).values.mean())
