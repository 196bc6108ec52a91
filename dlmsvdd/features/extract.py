"""Extracting feature maps from images of mixed sizes, whole or in tiles."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.errors import ImageError
from dlmsvdd.features.align import Aligner, warp
from dlmsvdd.features.backbone import Backbone, Branch, FeatureMaps
from dlmsvdd.features.cache import cached_outputs
from dlmsvdd.features.preprocess import NetworkInput, Preprocessing
from dlmsvdd.images.decode import ImageSource, decode
from dlmsvdd.images.geometry import check_holds, inside
from dlmsvdd.images.pose import Pose
from dlmsvdd.images.statistics import ImageStatistics
from dlmsvdd.runtimes.caches import TensorCache
from dlmsvdd.runtimes.threads import parallel_map, thread_count

T = TypeVar("T")

BATCH_PIXELS = 8 * 256**2  # small images go in larger batches, or the time would go in reading the weights
MIN_BATCH = 8
GPU_BATCH_FACTOR = 8


class Extracted(NamedTuple):
    features: FeatureMaps
    statistics: ImageStatistics
    pose: Pose | None
    filled: Tensor | None  # as in `NetworkInput`


@dataclass(frozen=True)
class Extractor:
    """Turns images into feature maps."""

    backbone: Backbone
    preprocessing: Preprocessing
    ignored: Tensor | None  # the ignore mask
    aligner: Aligner | None = None
    cache: TensorCache | None = None

    @property
    def batch_size(self) -> int:
        """How many images or tiles the network takes at once."""
        usual = max(MIN_BATCH, BATCH_PIXELS // int(np.broadcast_to(self.preprocessing.size, 2).prod()))
        return min(self.backbone.max_batch, usual * (GPU_BATCH_FACTOR if self.backbone.device.type == "cuda" else 1))

    def read(self, image: ImageSource) -> Tensor:
        """Decode an image, as `Preprocessing.planes` gives it. Raises ImageError if it cannot be read."""
        unit = self.preprocessing.intensity.to_unit(decode(image))
        check_holds(unit.shape[:2], self.preprocessing.roi)
        return self.preprocessing.planes(torch.from_numpy(unit))

    def prepare(self, image: ImageSource) -> tuple[NetworkInput, ImageStatistics]:
        """Decode, align, resize and normalise an image. Raises ImageError if it cannot be read."""
        steps, planes, matrix, pose = self.preprocessing, self.read(image), None, None
        if self.aligner:
            placed = self.aligner(planes, steps.roi)
            matrix, (_, across, down) = placed.matrix if placed.moves else None, placed.pose.tolist()
            pose = Pose(bool(placed.found), across / 2, down / 2, None if matrix is None else matrix.numpy())
        prepared = replace(steps(planes, self.ignored, matrix=matrix), pose=pose)
        return prepared, ImageStatistics.of(steps.colours(prepared).numpy(), (planes.shape[2], planes.shape[3]), pose)

    def inspected(self, mask: np.ndarray, pose: Pose | None) -> np.ndarray:
        """A mask of the original, moved and cut as its image was."""
        if pose is None or pose.matrix is None:
            return inside(mask, self.preprocessing.roi)
        planes, matrix = torch.from_numpy(mask)[None, None].float(), torch.from_numpy(pose.matrix)
        return (warp(planes, matrix, self.preprocessing.roi, "bilinear")[0, 0] > 0.25).numpy()

    def stream(
        self, images: Sequence[ImageSource], branches: Collection[Branch], use: Callable[[int, Extracted | str], T]
    ) -> Iterator[T]:
        """Yield `use(position, extracted)` for each image in order, with only a few in memory at a time.

        For an unreadable image, `use` gets the cause as text. On a CPU each core takes a batch from its files to the
        end of `use`. A GPU takes one batch while the cores prepare the next.
        """

        def load(position: int) -> tuple[int, tuple[NetworkInput, ImageStatistics] | str]:
            try:
                return position, self.prepare(images[position])
            except ImageError as error:
                return position, str(error)

        def finish(batch: list[tuple[int, tuple[NetworkInput, ImageStatistics] | str]]) -> list[T]:
            features = iter(self.extract([each[0] for _, each in batch if not isinstance(each, str)], branches))
            return [
                use(
                    i,
                    each if isinstance(each, str) else Extracted(next(features), each[1], each[0].pose, each[0].filled),
                )
                for i, each in batch
            ]

        positions, size = range(len(images)), max(1, self.batch_size // self.preprocessing.tiles)
        if self.backbone.device.type == "cuda":
            return chain.from_iterable(map(finish, chunks(parallel_map(load, positions), size)))
        if (threads := thread_count()) > 1:
            size = max(1, min(size, len(images) // 2) // threads)
        batches = list(chunks(positions, size))
        return chain.from_iterable(parallel_map(lambda batch: finish(list(map(load, batch))), batches))

    def extract(self, images: Sequence[NetworkInput], branches: Collection[Branch]) -> list[FeatureMaps]:
        """The feature maps of each prepared image. Images of one size share a pass."""
        tiled = [branch for branch in branches if branch.view.scope == "patch" and self.preprocessing.tiles > 1]
        whole = [branch for branch in branches if branch not in tiled]
        found: list[FeatureMaps] = [{branch: self._stitched(image, branch) for branch in tiled} for image in images]
        sizes = [str(image.whole.shape) for image in images if whole]  # as text, since an export's sizes are symbols
        for members in batches_by(sizes, self.batch_size):
            for branch, maps in self._one_pass(torch.stack([images[i].whole for i in members]), whole).items():
                for index, features in zip(members, maps, strict=True):
                    found[index][branch] = features
        return found

    @torch.no_grad()
    def _one_pass(self, pixels: Tensor, branches: Collection[Branch]) -> dict[Branch, Tensor]:
        backbone, size = self.backbone, (pixels.shape[2], pixels.shape[3])
        wanted = {name for branch in branches for name in backbone.outputs_for(branch)}
        found = cached_outputs(backbone, self.cache, pixels, wanted)
        levels = {name: value for name, value in found.items() if isinstance(name, int)}
        return {
            branch: backbone.pool(branch.view, backbone.run(branch.tail, levels, size), size)
            if branch.tail
            else found[branch.view]
            for branch in branches
        }

    def _stitched(self, image: NetworkInput, branch: Branch) -> Tensor:
        """One feature map over `image.detail`, from overlapping tiles that each have the shape of `image.whole`."""
        stride, (height, width) = self.preprocessing.stride, image.whole.shape[1:]
        rows, columns = (self._spans(side // stride) for side in (height, width))
        pieces = []
        for spans in chunks(product(rows, columns), self.batch_size):
            tiles = [image.detail[:, y * stride :, x * stride :][:, :height, :width] for (y, _), (x, _) in spans]
            maps = self._one_pass(torch.stack(tiles), [branch])[branch]
            step = maps.shape[1] * stride // height  # a view may have several cells to a stride
            for each, span in zip(maps, spans, strict=True):
                pieces.append(each[tuple(slice(step * kept.start, step * kept.stop) for _, kept in span)])
        return torch.cat([torch.cat(row, 1) for row in chunks(pieces, len(columns))])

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
