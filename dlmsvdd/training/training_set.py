"""The training images, their folds, and the frozen features of as many as a fixed amount of memory holds."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.cluster.hierarchy import leaves_list, linkage
from torch import Tensor

from dlmsvdd.arrays import fetch
from dlmsvdd.config import Config
from dlmsvdd.data.splits import assign_folds
from dlmsvdd.data.survey import Survey
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.features.backbone import Backbone
from dlmsvdd.features.branches import WHOLE_IMAGE, Branch, FeatureMaps
from dlmsvdd.features.extract import Extracted, Extractor
from dlmsvdd.features.preprocess import NetworkInput, Preprocessing
from dlmsvdd.functions.protocol import ScoreFunction
from dlmsvdd.images.decode import decode_mask
from dlmsvdd.model.pooling import Pooling
from dlmsvdd.progress import Progress, track
from dlmsvdd.scorers import scorers_for
from dlmsvdd.scorers.protocol import Scorer
from dlmsvdd.training.parts import FoundParts, find_parts
from dlmsvdd.training.views import view_scopes

MAX_CELLS = 2**18  # of good images in memory; defects get a quarter as many
MIN_IN_MEMORY, MAX_IN_MEMORY = 10, 4000  # images
FEW_GOOD = 100
ALWAYS_FITTED = -1  # the fold of defects that are too few to hold any out


@dataclass(frozen=True)
class TrainingSet:
    """Images are numbered as the survey's samples, and each array has an entry for each."""

    survey: Survey
    extractor: Extractor[Backbone]
    pooling: Pooling
    folds: np.ndarray
    in_memory: np.ndarray  # scorers are fitted on these; the others are only scored
    suspected: np.ndarray  # labelled good, but they look like defects; they too are only scored
    extracted: dict[int, Extracted]  # of the images in memory
    parts: FoundParts  # the survey's groups already have them
    copies: dict[tuple[int, Branch], list[Tensor]] = field(default_factory=dict)  # of good images, turned or flipped
    notes: Sequence[str] = ()  # for the record

    @property
    def anomalous(self) -> np.ndarray:
        return self.survey.anomalous

    @property
    def scorers(self) -> dict[str, Scorer]:
        return scorers_for(self.extractor.backbone.taps)

    @property
    def good(self) -> np.ndarray:
        """The good images to fit on."""
        return np.asarray(self.in_memory & ~self.anomalous & ~self.suspected)

    def count_parts(self, among: np.ndarray | bool = True) -> int:
        """How many separate parts the good images show."""
        return len(set(self.survey.groups[~self.anomalous & among].tolist()))

    def good_features(self, branch: Branch, among: np.ndarray | bool = True) -> list[Tensor]:
        """The feature maps of the good images, and then of their copies."""
        images = indices(self.good & among)
        copies = [copy for index in images for copy in self.copies.get((index, branch), ())]
        return [self.features(index, branch) for index in images] + copies

    def features(self, index: int, branch: Branch) -> Tensor:
        """The feature map of an image in memory."""
        return self.extracted[index].features[branch]

    def mask(self, index: int) -> np.ndarray | None:
        """The mask of an image in memory, over what is inspected."""
        if (source := self.survey.samples[index].mask) is None:
            return None
        return self.extractor.inspected(
            decode_mask(source, tuple(self.survey.originals[index])), self.extracted[index].pose
        )

    def network_input(self, index: int) -> NetworkInput:
        try:
            return self.extractor.prepare(self.survey.samples[index].source)[0]
        except ImageError as error:
            raise self._changed(index, str(error)) from error

    def extract(self, images: Sequence[int], branches: Collection[Branch]) -> Iterator[tuple[int, Extracted]]:
        """Read these images again, and yield each one's number and features."""

        def numbered(position: int, extracted: Extracted | str) -> tuple[int, Extracted]:
            if isinstance(extracted, str):
                raise self._changed(images[position], extracted)
            return images[position], extracted

        return self.extractor.stream([self.survey.samples[index].source for index in images], branches, numbered)

    def features_of(self, images: Sequence[int], branches: Collection[Branch]) -> Iterator[tuple[int, FeatureMaps]]:
        """As `extract`, but from memory where it can be, and so in another order."""
        held = {i for i in images if i in self.extracted and self.extracted[i].features.keys() >= set(branches)}
        yield from ((index, self.extracted[index].features) for index in sorted(held))
        yield from ((i, each.features) for i, each in self.extract([i for i in images if i not in held], branches))

    @torch.no_grad()
    def cell_scores(self, function: ScoreFunction, maps: Iterable[Tensor]) -> list[np.ndarray]:
        return fetch([function(each) for each in maps])

    def scores(self, function: ScoreFunction, maps: Iterable[Tensor], softness: float | None = None) -> list[float]:
        """Score images with no minimum area: a threshold calibrated on suppressed scores would fall, and undo it."""
        return [float(self.pooling(cells, softness)) for cells in self.cell_scores(function, maps)]

    def score(self, function: ScoreFunction, features: Tensor, softness: float | None = None) -> float:
        return self.scores(function, [features], softness)[0]

    def _changed(self, index: int, cause: str) -> DataError:
        return DataError(f"{self.survey.samples[index].name} changed during training: {cause}")


def extract_training_set(survey: Survey, extractor: Extractor, config: Config, progress: Progress) -> TrainingSet:
    """Deal the images into folds, and extract the features of as many as fit in memory."""
    anomalous, folds, scopes = survey.anomalous, _folds(survey, config.seed), view_scopes(config)
    room = room_in_memory(survey, extractor.preprocessing, config)
    kept = _sample_folds(~anomalous, folds, room, config.seed)
    kept |= _sample_folds(anomalous, folds, max(MIN_IN_MEMORY, room // 4), config.seed)

    pooling = Pooling(tiles=config.tiles, min_area=config.min_defect_area)
    data = TrainingSet(survey, extractor, pooling, folds, kept, np.zeros_like(kept), {}, FoundParts(WHOLE_IMAGE, {}))
    branches = {WHOLE_IMAGE, *(Branch(each.view) for each in data.scorers.values() if each.view.scope in scopes)}
    extracted = dict(track(data.extract(indices(kept), branches), int(kept.sum()), "extracting features", progress))
    parts = find_parts(survey, extracted, config, progress)
    grouped = replace(survey, groups=parts.grouped(survey.groups))
    if kept.all() and (~anomalous).sum() < FEW_GOOD:
        folds = _folds(grouped, config.seed, _by_likeness([each.features[WHOLE_IMAGE] for each in extracted.values()]))
    elif (grouped.groups != survey.groups).any():
        folds = _folds(grouped, config.seed)
    return replace(data, survey=grouped, folds=folds, extracted=extracted, parts=parts)


def room_in_memory(survey: Survey, steps: Preprocessing, config: Config) -> int:
    """How many good images' features are kept."""
    height, width = steps.input_size(tuple(survey.sizes[0]))
    room = MAX_CELLS / (height * width * (config.tiles / steps.stride) ** 2)
    return int(np.clip(room, MIN_IN_MEMORY, MAX_IN_MEMORY)) if "patch" in view_scopes(config) else MAX_IN_MEMORY


def indices(chosen: np.ndarray) -> list[int]:
    """The numbers of the images that a boolean array marks."""
    return list(np.flatnonzero(chosen).tolist())


def _folds(survey: Survey, seed: int, turns: np.ndarray | None = None) -> np.ndarray:
    folds = assign_folds(survey.groups, survey.anomalous, seed, turns)
    if len(set(folds[survey.anomalous])) < 2:
        folds[survey.anomalous] = ALWAYS_FITTED
    return folds


def _by_likeness(embeddings: Sequence[Tensor]) -> np.ndarray:
    """Each image's place in an order that puts like images side by side.

    Held out together, the only two of a kind would both score as outliers, though the served model knows their kind.
    With few images they would then set the threshold.
    """
    points = torch.stack([each.flatten() for each in embeddings])
    return np.argsort(leaves_list(linkage(points.cpu().numpy(), "average")))


def _sample_folds(among: np.ndarray, folds: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Mark at most `count` of the images, at random, taken from each fold in turn."""
    turn = np.full(len(among), np.inf)
    for fold in np.unique(folds[among]):
        members = among & (folds == fold)
        turn[members] = np.random.default_rng(seed).permutation(members.sum())
    return among & np.isin(np.arange(len(among)), np.argsort(turn, kind="stable")[:count])
