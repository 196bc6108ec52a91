"""The training images, and the frozen features of as many as a fixed amount of memory holds."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.cluster.hierarchy import leaves_list, linkage
from torch import Tensor

from dlmsvdd.data.splits import assign_folds
from dlmsvdd.data.survey import Survey
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.features.backbone import Source
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.preprocess import Frame
from dlmsvdd.images.statistics import Look
from dlmsvdd.model.head import Head
from dlmsvdd.model.pooling import Pooling
from dlmsvdd.progress import Progress, track

MAX_CELLS = 2**18  # of good images in memory; defects get a quarter as many
MIN_KEPT, MAX_KEPT = 10, 4000
FEW = 100  # good images
ALWAYS_FITTED = -1  # the fold of defects that are too few to hold any out


@dataclass
class Corpus:
    """Arrays have an entry for each of the survey's samples. Boundaries are fitted on those that are `kept`."""

    survey: Survey
    extractor: Extractor
    pooling: Pooling
    folds: np.ndarray
    kept: np.ndarray
    doubted: np.ndarray  # good images that look like defects; they are scored, and not fitted on
    grids: dict[int, dict[Source, Tensor]] = field(default_factory=dict)
    looks: dict[int, Look] = field(default_factory=dict)

    @property
    def anomalous(self) -> np.ndarray:
        return self.survey.anomalous

    @property
    def good(self) -> np.ndarray:
        """The good images to fit on."""
        return np.asarray(self.kept & ~self.anomalous & ~self.doubted)

    def frame(self, index: int) -> Frame:
        sample = self.survey.samples[index]
        try:
            return self.extractor.frame(sample.source)
        except ImageError as error:
            raise DataError(f"{sample.name} changed during training: {error}") from error

    def describe(
        self, indices: Sequence[int], sources: Collection[Source]
    ) -> Iterator[tuple[int, dict[Source, Tensor]]]:
        def finish(batch: list[tuple[int, Frame]]) -> list[tuple[int, dict[Source, Tensor]]]:
            self.looks.update((index, frame.look) for index, frame in batch)
            described = self.extractor.describe([frame for _, frame in batch], sources)
            return [(index, grids) for (index, _), grids in zip(batch, described, strict=True)]

        return self.extractor.stream(indices, self.frame, finish)

    def recall(self, indices: Sequence[int], sources: Collection[Source]) -> Iterator[tuple[int, dict[Source, Tensor]]]:
        """As `describe`, from memory where it can be, and so in another order."""
        held = {index for index in indices if self.grids.get(index, {}).keys() >= set(sources)}
        yield from ((index, self.grids[index]) for index in sorted(held))
        yield from self.describe([index for index in indices if index not in held], sources)

    @torch.no_grad()
    def score(self, head: Head, grid: Tensor) -> float:
        """With no minimum area: a threshold calibrated on sieved scores would fall, and undo the sieve."""
        return self.pooling(head.cells(grid).double().cpu().numpy())


def gather(
    survey: Survey, extractor: Extractor, pooling: Pooling, sources: Collection[Source], seed: int, progress: Progress
) -> Corpus:
    anomalous, folds = survey.anomalous, _folds(survey, seed)
    height, width = extractor.preprocessing.input_size(tuple(survey.sizes[0]))
    cells = height * width * (pooling.tiles / extractor.preprocessing.stride) ** 2
    room = int(np.clip(MAX_CELLS / cells, MIN_KEPT, MAX_KEPT)) if Source("patch") in sources else MAX_KEPT
    kept = _spread(~anomalous, folds, room, seed) | _spread(anomalous, folds, max(MIN_KEPT, room // 4), seed)

    corpus = Corpus(survey, extractor, pooling, folds, kept, np.zeros_like(kept))
    indices = rows(kept)
    corpus.grids.update(track(corpus.describe(indices, sources), len(indices), "describing images", progress))
    if kept.all() and (~anomalous).sum() < FEW:
        corpus.folds = _folds(survey, seed, _by_likeness(corpus))
    return corpus


def _folds(survey: Survey, seed: int, turns: np.ndarray | None = None) -> np.ndarray:
    folds = assign_folds(survey.groups, survey.anomalous, seed, turns)
    if len(set(folds[survey.anomalous])) < 2:
        folds[survey.anomalous] = ALWAYS_FITTED
    return folds


def _by_likeness(corpus: Corpus) -> np.ndarray:
    """Each image's place in an order that puts like images side by side.

    Held out together, the only two of a kind would both score as outliers, though the served model knows their kind.
    With few images they would then set the threshold.
    """
    points = torch.stack([corpus.grids[index][Source("image")].flatten() for index in rows(corpus.kept)])
    return np.argsort(leaves_list(linkage(points.cpu().numpy(), "average")))


def rows(chosen: np.ndarray) -> list[int]:
    return list(np.flatnonzero(chosen).tolist())


def _spread(among: np.ndarray, folds: np.ndarray, count: int, seed: int) -> np.ndarray:
    """At most `count` of the images, at random, taken from each fold in turn."""
    turn = np.full(len(among), np.inf)
    for fold in np.unique(folds[among]):
        members = among & (folds == fold)
        turn[members] = np.random.default_rng(seed).permutation(members.sum())
    return among & np.isin(np.arange(len(among)), np.argsort(turn, kind="stable")[:count])
