"""Finding which cells of a defective image are the fault."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays.resampling import average
from dlmsvdd.features.branches import Branch
from dlmsvdd.model.scoring import Head
from dlmsvdd.progress import Progress, track
from dlmsvdd.training.training_set import TrainingSet, indices

CELLS_IN_A_MASK, CELLS_WITHOUT = 16, 4
MIN_COVERAGE = 0.3  # of a cell by the mask, as a share of the highest coverage
FLIPS: tuple[tuple[int, ...], ...] = ((1,), (2,), (1, 2))  # axes of (channel, row, column)
MAX_TO_FLIP = 50  # defects; more than this show enough variety as they are


@dataclass(frozen=True)
class Fault:
    """The faulty cells of an image, or of a flipped copy of it."""

    image: int
    flip: tuple[int, ...]
    cells: Tensor  # positions in the flattened feature map
    vectors: Tensor  # (cells, width)


def locate_faults(data: TrainingSet, guide: Head, branch: Branch, progress: Progress) -> list[Fault]:
    """Take each defect's cells that the label-free `guide` scores highest, inside its mask if it has one."""
    defects = indices(data.in_memory & data.anomalous)
    if branch.view.scope == "image":  # it has one cell
        cell = torch.zeros(1, dtype=torch.long, device=data.extractor.backbone.device)
        return [Fault(index, (), cell, data.features(index, branch)[0]) for index in defects]
    faults, flips = [], FLIPS if len(defects) <= MAX_TO_FLIP else ()
    for index in track(defects, len(defects), "locating known defects", progress):
        faulty = _faulty_cells(data, index, guide)
        flipped = [image.flipped(flip) for image in ([data.network_input(index)] if flips else []) for flip in flips]
        copies = [data.extracted[index].features, *data.extractor.extract(flipped, [branch])]
        for flip, features in zip([(), *flips], copies, strict=True):
            cells = faulty[None].flip(flip).flatten().nonzero()[:, 0]
            faults.append(Fault(index, flip, cells, features[branch].flatten(0, 1)[cells]))
    return faults


def _faulty_cells(data: TrainingSet, index: int, guide: Head) -> Tensor:
    faulty = faulty_cells(
        guide.cell_scores(data.extracted[index].features), data.mask(index), CELLS_IN_A_MASK, CELLS_WITHOUT
    )
    return torch.from_numpy(faulty).to(data.extractor.backbone.device)


def faulty_cells(scores: np.ndarray, mask: np.ndarray | None, in_a_mask: int, without: int) -> np.ndarray:
    """Mark the highest-scoring cells: up to `in_a_mask` that the mask covers, or else `without`."""
    count, chosen = without, np.zeros(scores.size, bool)
    if mask is not None and mask.any():  # an empty mask says nothing
        coverage = average(mask[None, None].astype(np.float32), (scores.shape[0], scores.shape[1]))[0, 0]
        inside = coverage >= MIN_COVERAGE * coverage.max()
        scores, count = np.where(inside, scores, -np.inf), min(in_a_mask, int(inside.sum()))
    chosen[np.argsort(-scores, axis=None)[:count]] = True
    return chosen.reshape(scores.shape)
