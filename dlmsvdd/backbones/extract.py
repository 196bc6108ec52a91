"""Extracting feature maps from images of mixed sizes, whole or in tiles."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dlmsvdd.alignment.search import Aligner, Search, sketch_of
from dlmsvdd.alignment.warp import Pose, warp
from dlmsvdd.arrays import Array, namespace
from dlmsvdd.backbones.branches import Branch, FeatureMaps, FeatureSource
from dlmsvdd.backbones.frame import frame_measures, sampled_lines, thumbnail_of
from dlmsvdd.backbones.large import LargeImage
from dlmsvdd.backbones.preprocess import NetworkInput, Prepared, Preprocessing
from dlmsvdd.backbones.views import IMAGE
from dlmsvdd.errors import ImageError
from dlmsvdd.findings import Finding
from dlmsvdd.images import limits
from dlmsvdd.images.decode import ImageSource, read_picture
from dlmsvdd.images.geometry import check_holds, inside
from dlmsvdd.images.intensity import between
from dlmsvdd.images.picture import Picture
from dlmsvdd.images.statistics import ImageStatistics
from dlmsvdd.threads import parallel_map, thread_count

T = TypeVar("T")
B = TypeVar("B", bound=FeatureSource)

BATCH_PIXELS = 8 * 256**2  # small images go in larger batches, or the time would go in reading the weights
MIN_BATCH = 8
GPU_BATCH_FACTOR = 8


class Shot(NamedTuple):
    """What is known of an image before any network sees it."""

    statistics: ImageStatistics
    frame: np.ndarray  # as `frame_measures` gives them
    thumbnail: np.ndarray  # grey
    pose: Pose | None
    filled: np.ndarray | None  # as in `Prepared`
    doubts: tuple[Finding, ...]


class Extracted(NamedTuple):
    features: FeatureMaps
    shot: Shot


class SmallImage:
    """A decoded image that is small enough to hold as floats."""

    def __init__(self, picture: Picture, steps: Preprocessing) -> None:
        self.picture, self._steps = picture, steps
        self._planes = steps.planes(steps.intensity.to_unit(picture), bounded=picture.pixels.dtype == np.uint8)

    def sketch(self, search: Search) -> np.ndarray:
        return np.asarray(sketch_of(self._planes, search))

    def prepared(self, ignored: np.ndarray | None, matrix: np.ndarray | None) -> Prepared:
        return self._steps(self._planes, ignored, matrix=matrix)


Batch = dict[int, Extracted | str]  # by position; for an unreadable image, the cause


@dataclass(frozen=True)
class Extractor(Generic[B]):
    """Turns images into feature maps."""

    backbones: Sequence[B]  # all on one device
    preprocessing: Preprocessing
    ignored: np.ndarray | None  # the ignore mask
    aligner: Aligner | None = None

    @property
    def gpu(self) -> int | None:
        return self.backbones[0].gpu

    @property
    def embedding(self) -> Branch:
        """The whole-image view, which the last network gives."""
        return Branch(IMAGE, len(self.backbones) - 1, (self.backbones[-1].taps.image,))

    @property
    def batch_size(self) -> int:
        """How many images or tiles the network takes at once."""
        usual = max(MIN_BATCH, BATCH_PIXELS // int(np.broadcast_to(self.preprocessing.formats[0].size, 2).prod()))
        return min(usual * (1 if self.gpu is None else GPU_BATCH_FACTOR), *(each.max_batch for each in self.backbones))

    def read(self, image: ImageSource) -> SmallImage | LargeImage:
        """Decode an image. Raises ImageError if it cannot be read."""
        picture = read_picture(image)
        check_holds(picture.size, self.preprocessing.roi)
        return (LargeImage if math.prod(picture.size) > limits.LARGE_PIXELS else SmallImage)(
            picture, self.preprocessing
        )

    def prepare(self, image: ImageSource) -> tuple[Prepared, Shot]:
        """Decode, align, resize and normalise an image. Raises ImageError if it cannot be read."""
        steps, original, matrix, pose = self.preprocessing, self.read(image), None, None
        size = original.picture.size
        if self.aligner:
            placed = self.aligner.place(original.sketch(self.aligner.search), size, steps.roi)
            matrix, (_, across, down) = placed.matrix if placed.moves else None, placed.pose.tolist()
            pose = Pose(bool(placed.found), bool(placed.whole), across / 2, down / 2, matrix)
        prepared, levels = original.prepared(self.ignored, matrix), steps.intensity.levels_for(original.picture)
        colours = steps.formats[0].colours(prepared.inputs[0].whole)
        lines = sampled_lines(inside(original.picture.pixels, steps.roi))
        lines = [between(each, *levels).clip(-steps.max_brightness, steps.max_brightness) for each in lines]
        statistics = ImageStatistics.of(colours, size, (pose.across, pose.down) if pose else None)
        small, doubts = thumbnail_of(colours), original.picture.doubts
        return prepared, Shot(statistics, frame_measures(small, lines), small.mean(0), pose, prepared.filled, doubts)

    def inspected(self, mask: np.ndarray, pose: Pose | None) -> np.ndarray:
        """A mask of the original, moved and cut as its image was."""
        if pose is None or pose.matrix is None:
            return inside(mask, self.preprocessing.roi)
        return warp(mask[None, None].astype(np.float32), pose.matrix, self.preprocessing.roi, "bilinear")[0, 0] > 0.25

    def stream(
        self, images: Sequence[ImageSource], branches: Collection[Branch], use: Callable[[int, Extracted | str], T]
    ) -> Iterator[T]:
        """Yield `use(position, extracted)` for each image in order, with only a few in memory at a time.

        For an unreadable image, `use` gets the cause as text.
        """
        return self.stream_batches(images, branches, lambda batch: [use(*each) for each in batch.items()])

    def stream_batches(
        self, images: Sequence[ImageSource], branches: Collection[Branch], use: Callable[[Batch], list[T]]
    ) -> Iterator[T]:
        """As `stream`, but `use` takes a batch at a time.

        On a CPU each core takes a batch from its files to the end of `use`. A GPU takes one batch while the cores
        prepare the next.
        """

        def load(position: int) -> tuple[int, tuple[Prepared, Shot] | str]:
            try:
                return position, self.prepare(images[position])
            except ImageError as error:
                return position, str(error)

        def finish(batch: list[tuple[int, tuple[Prepared, Shot] | str]]) -> list[T]:
            features = iter(self.extract([each[0] for _, each in batch if not isinstance(each, str)], branches))
            return use(
                {at: each if isinstance(each, str) else Extracted(next(features), each[1]) for at, each in batch}
            )

        positions, size = range(len(images)), max(1, self.batch_size // self.preprocessing.tiles)
        if self.gpu is not None:
            return chain.from_iterable(map(finish, chunks(parallel_map(load, positions), size)))
        if (threads := thread_count()) > 1:
            size = max(1, min(size, len(images) // 2) // threads)
        batches = list(chunks(positions, size))
        return chain.from_iterable(parallel_map(lambda batch: finish(list(map(load, batch))), batches))

    def extract(self, images: Sequence[Prepared], branches: Collection[Branch]) -> list[FeatureMaps]:
        """The feature maps of each prepared image. Images of one size share a pass."""
        found: list[FeatureMaps] = [{} for _ in images]
        for number, backbone in enumerate(self.backbones):
            own, inputs = [each for each in branches if each.network == number], [x.inputs[number] for x in images]
            tiled = [branch for branch in own if branch.view.scope == "patch" and self.preprocessing.tiles > 1]
            whole = [branch for branch in own if branch not in tiled]
            for maps, image in zip(found, inputs, strict=True):
                maps.update({branch: self._stitched(image, branch) for branch in tiled})
            sizes = [str(each.whole.shape) for each in inputs if whole]  # as text, since an export's sizes are symbols
            for members in batches_by(sizes, self.batch_size):
                for branch, batch in backbone.features(_stacked([inputs[i].whole for i in members]), whole).items():
                    for index, features in zip(members, batch, strict=True):
                        found[index][branch] = features
        return found

    def _stitched(self, image: NetworkInput, branch: Branch) -> Array:
        """One feature map over `image.detail`, from overlapping tiles that each have the shape of `image.whole`."""
        backbone = self.backbones[branch.network]
        stride, (height, width) = backbone.taps.stride, image.whole.shape[1:]
        rows, columns = (self._spans(side // stride) for side in (height, width))
        pieces = []
        for spans in chunks(product(rows, columns), self.batch_size):
            tiles = [image.detail[:, y * stride :, x * stride :][:, :height, :width] for (y, _), (x, _) in spans]
            maps = backbone.features(_stacked(tiles), [branch])[branch]
            step = maps.shape[1] * stride // height  # a view may have several cells to a stride
            for each, span in zip(maps, spans, strict=True):
                pieces.append(each[tuple(slice(step * kept.start, step * kept.stop) for _, kept in span)])
        join = namespace(pieces[0]).concatenate
        return join([join(row, 1) for row in chunks(pieces, len(columns))])

    def _spans(self, cells: int) -> list[tuple[int, slice]]:
        """Along one axis: the cell at which each tile starts, and the cells of it that are kept."""
        margin, total = min(self.preprocessing.tile_margin, cells // 4), cells * self.preprocessing.tiles
        spans, covered = [], 0
        while covered < total:
            start = min(max(0, covered - margin), total - cells)
            end = total if start + cells == total else start + cells - margin
            spans.append((start, slice(covered - start, end - start)))
            covered = end
        return spans


def _stacked(images: Sequence[Array]) -> Array:
    return namespace(images[0]).stack(images)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def batches_by(keys: Iterable[Hashable], size: int) -> Iterator[list[int]]:
    """Batches of positions whose keys are equal."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    for same in positions.values():
        yield from chunks(same, size)
