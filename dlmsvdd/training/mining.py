"""Which cells of a defective image are the fault."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.features.backbone import Source
from dlmsvdd.images.decode import decode_mask
from dlmsvdd.model.head import Head
from dlmsvdd.progress import Progress, track
from dlmsvdd.training.training_set import Corpus, rows

CELLS_IN_A_MASK, CELLS_WITHOUT = 16, 4
MIN_COVER = 0.3  # of the cover of the cell that the mask covers most
FLIPS: tuple[tuple[int, ...], ...] = ((1,), (2,), (1, 2))  # axes of (channel, row, column)
MAX_TO_FLIP = 50  # defects; more than this show enough variety as they are


@dataclass(frozen=True)
class Fault:
    """The faulty cells of an image, or of a flipped copy of it."""

    image: int
    flip: tuple[int, ...]
    cells: Tensor  # positions in the flattened grid
    vectors: Tensor  # (cells, width)


def mine_faults(corpus: Corpus, label_free: Head, progress: Progress) -> list[Fault]:
    """The cells farthest from the good ones, inside the mask if there is one. The image view has one cell."""
    source, defects = label_free.source, rows(corpus.kept & corpus.anomalous)
    if source.view == "image":
        cell = torch.zeros(1, dtype=torch.long, device=corpus.extractor.backbone.device)
        return [Fault(index, (), cell, corpus.grids[index][source][0]) for index in defects]
    faults = []
    for index in track(defects, len(defects), "locating known defects", progress):
        faulty = _faulty_cells(corpus, index, label_free)
        for flip, grid in _flipped_grids(corpus, index, source, FLIPS if len(defects) <= MAX_TO_FLIP else ()):
            cells = faulty[None].flip(flip).flatten().nonzero()[:, 0]
            faults.append(Fault(index, flip, cells, grid.flatten(0, 1)[cells]))
    return faults


def _faulty_cells(corpus: Corpus, index: int, label_free: Head) -> Tensor:
    scores, count = label_free.cells(corpus.grids[index][label_free.source]), CELLS_WITHOUT
    if (source := corpus.survey.samples[index].mask) is not None:
        mask = torch.from_numpy(decode_mask(source, tuple(corpus.survey.sizes[index])))
        cover = F.adaptive_avg_pool2d(mask[None].float(), (scores.shape[0], scores.shape[1]))[0].to(scores.device)
        if cover.max() > 0:  # an empty mask says nothing
            inside = cover >= MIN_COVER * cover.max()
            scores, count = scores.where(inside, -torch.inf), min(CELLS_IN_A_MASK, int(inside.sum()))
    highest = scores.flatten().topk(min(count, scores.numel())).indices
    return torch.zeros_like(scores, dtype=torch.bool).flatten().index_fill_(0, highest, True).reshape(scores.shape)


def _flipped_grids(
    corpus: Corpus, index: int, source: Source, flips: tuple[tuple[int, ...], ...]
) -> list[tuple[tuple[int, ...], Tensor]]:
    frames = [frame.flipped(flip) for frame in ([corpus.frame(index)] if flips else []) for flip in flips]
    grids = [corpus.grids[index], *corpus.extractor.describe(frames, [source])]
    return [(flip, grid[source]) for flip, grid in zip([(), *flips], grids, strict=True)]
