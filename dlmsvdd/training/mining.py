"""Finding which cells of a defective image are the fault."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.features.backbone import Branch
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
    scores, count = guide.function(data.features(index, guide.branch)), CELLS_WITHOUT
    if (marked := data.mask(index)) is not None:
        mask = torch.from_numpy(marked)
        coverage = F.adaptive_avg_pool2d(mask[None].float(), (scores.shape[0], scores.shape[1]))[0].to(scores.device)
        if coverage.max() > 0:  # an empty mask says nothing
            inside = coverage >= MIN_COVERAGE * coverage.max()
            scores, count = scores.where(inside, -torch.inf), min(CELLS_IN_A_MASK, int(inside.sum()))
    highest = scores.flatten().topk(min(count, scores.numel())).indices
    return torch.zeros_like(scores, dtype=torch.bool).flatten().index_fill_(0, highest, True).reshape(scores.shape)
