"""Choosing the backbone's precision. int8 is taken where its rounding is small beside how good images differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from textwrap import shorten
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays import by_blocks
from dlmsvdd.arrays.resampling import average
from dlmsvdd.config import Config, Precision
from dlmsvdd.data.samples import Sample
from dlmsvdd.data.survey import Survey
from dlmsvdd.errors import ConfigError
from dlmsvdd.features.backbone import Backbone
from dlmsvdd.features.branches import Branch
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.views import CONTRAST
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.progress import Progress, track
from dlmsvdd.runtimes import uses_graphs
from dlmsvdd.runtimes.threads import parallel_map
from dlmsvdd.training.views import view_scopes

TRIED, COMPARED_CELLS = 4, 2000  # good images, and about the most cells of each
POOL, NEIGHBOURS, THUMBNAIL = 32, 2, (16, 16)  # each is compared with the likest of a pool, and so with its own variant
MAX_ROUNDING = 0.5  # a cell's squared error, over its squared distance from the nearest cell of those


@dataclass(frozen=True)
class Arithmetic:
    precision: Precision
    notes: Sequence[str] = ()  # for the record
    warnings: Sequence[str] = ()


def choose_arithmetic(survey: Survey, extractor: Extractor[Backbone], config: Config, progress: Progress) -> Arithmetic:
    backbone, asked = extractor.backbone, config.precision == "int8"
    if config.precision not in ("auto", "int8"):
        return Arithmetic(config.precision)
    if asked and not backbone.is_cnn:
        raise ConfigError("precision int8 is for one timm CNN, without a second backbone; use auto or float32")
    suits = backbone.is_cnn and backbone.gpu is None and uses_graphs() and "patch" in view_scopes(config)
    if not (asked or suits):
        return Arithmetic("float32")
    deep = survey.intensity.uint16 or survey.intensity.float32
    try:
        doubt = "the images have more than 8 bits" if deep else _rounding_doubt(survey, extractor, progress)
    except _NotQuantised as error:
        if asked:
            raise ConfigError(f"precision is int8, but {error}") from error
        doubt = str(error)
    if doubt is None:
        return Arithmetic("int8", ["The backbone computes in int8, whose rounding is small on these images."])
    if asked:
        return Arithmetic("int8", warnings=[f"int8 may lose faint defects, because {doubt}. Set precision to auto."])
    return Arithmetic("float32", [f"The backbone computes in float32 and not int8, because {doubt}."])


class _NotQuantised(Exception):
    pass


def _rounding_doubt(survey: Survey, extractor: Extractor[Backbone], progress: Progress) -> str | None:
    share = rounding_share(survey, extractor, progress)
    return None if share <= MAX_ROUNDING else f"its rounding is {share:.1f} times the difference between good images"


def rounding_share(survey: Survey, extractor: Extractor[Backbone], progress: Progress) -> float:
    branch, good = Branch(CONTRAST), [each for each in survey.samples if not each.anomalous]
    exact, rounded = (extractor.backbone.changed(precision=each, runtime="torch") for each in ("float32", "int8"))
    progress("trying int8", 0, TRIED)
    try:
        rounded.graph([branch.frozen_levels(rounded.taps)])
    except Exception as error:  # the exporter and the quantiser raise many kinds
        cause = shorten(str(error.__cause__ or error), 200)
        raise _NotQuantised(f"this backbone cannot be quantised: {cause}") from error
    images = [*parallel_map(lambda sample: extractor.prepare(sample.source)[0], _pool(good))]
    thumbnails = np.stack([average(each.whole[None], THUMBNAIL).ravel() for each in images])
    likest = np.argsort(squared_distances(thumbnails, thumbnails) + np.diag([np.inf] * len(images)))[:, :NEIGHBOURS]

    @cache
    def cells(image: int, backbone: Backbone) -> Tensor:
        found = replace(extractor, backbone=backbone).extract([images[image]], [branch])[0][branch].flatten(0, 1)
        return cast(Tensor, found[:: -(-len(found) // COMPARED_CELLS)])

    def share(image: int) -> float:
        own, others = cells(image, exact), torch.cat([cells(other, exact) for other in likest[image].tolist()])
        nearest = by_blocks(lambda block: squared_distances(block, others).amin(1), own, len(others))
        return float((cells(image, rounded) - own).square().sum() / nearest.sum().clamp_min(1e-9))

    return max(map(share, track(range(TRIED), TRIED, "trying int8", progress)))


def _pool(good: Sequence[Sample]) -> list[Sample]:
    """The first POOL images, taken from each variant in turn. Their order rests on their pixels."""
    turns = defaultdict[str | None, Iterator[int]](count)
    return sorted(good, key=lambda sample: next(turns[sample.variant]))[:POOL]
