"""Running a backbone over frames of mixed sizes, whole or in tiles."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import TypeVar

import torch
from torch import Tensor

from dlmsvdd.features.backbone import Backbone, Source
from dlmsvdd.features.preprocess import Frame, Preprocessing, prepare
from dlmsvdd.images.decode import ImageSource, decode
from dlmsvdd.runtimes.threads import in_lanes, lane_count

T = TypeVar("T")
L = TypeVar("L")
R = TypeVar("R")

BATCH_PIXELS = 8 * 256**2  # small images go in larger batches, or the time would go in reading the weights
MIN_IN_A_BATCH = 8
GPU_BATCHES = 8  # times as large
MARGIN = 3  # cells dropped at a tile's inner edges, where the network saw padding instead of the neighbouring tile


@dataclass(frozen=True)
class Extractor:
    backbone: Backbone
    preprocessing: Preprocessing
    ignored: Tensor | None

    @property
    def inputs(self) -> int:
        """How many frames or tiles the network takes at once."""
        pixels = math.prod(self.preprocessing.input_size((1, 1)))
        usual = max(MIN_IN_A_BATCH, BATCH_PIXELS // pixels)
        return min(self.backbone.most_inputs, usual * (GPU_BATCHES if self.backbone.device.type == "cuda" else 1))

    @property
    def batch(self) -> int:
        """How many frames to hold at once."""
        return max(1, self.inputs // self.preprocessing.tiles)

    def frame(self, image: ImageSource) -> Frame:
        return prepare(decode(image), self.preprocessing, self.ignored)

    def stream(
        self, items: Sequence[T], load: Callable[[T], L], finish: Callable[[list[tuple[T, L]]], list[R]]
    ) -> Iterator[R]:
        """`finish` on batches of items with what `load` gave for each, in order, with a few in memory at a time.

        On a CPU each core takes a batch all the way. A GPU takes one while the cores load the next.
        """
        if self.backbone.device.type == "cuda":
            loaded = zip(items, in_lanes(load, items), strict=True)
            return chain.from_iterable(map(finish, chunks(loaded, self.batch)))
        lanes = lane_count()
        size = self.batch if lanes == 1 else min(self.batch, len(items) // 2) // lanes
        batches = list(chunks(items, max(1, size)))
        return chain.from_iterable(in_lanes(lambda batch: finish([(item, load(item)) for item in batch]), batches))

    def describe(self, frames: Sequence[Frame], sources: Collection[Source]) -> list[dict[Source, Tensor]]:
        """For each frame, each source's grid of (rows, columns, width)."""
        tiled = [source for source in sources if source.view == "patch" and self.preprocessing.tiles > 1]
        whole = [source for source in sources if source not in tiled]
        found: list[dict[Source, Tensor]] = [{} for _ in frames]
        for members in (
            batches_by((tuple(map(int, frame.whole.shape)) for frame in frames), self.inputs) if whole else ()
        ):
            for source, grids in self.backbone.describe(torch.stack([frames[i].whole for i in members]), whole).items():
                for index, grid in zip(members, grids, strict=True):
                    found[index][source] = grid
        for (index, frame), source in product(enumerate(frames), tiled):
            found[index][source] = self._stitched(frame, source)
        return found

    def _stitched(self, frame: Frame, source: Source) -> Tensor:
        """One grid over `frame.detail`, from overlapping tiles that each have the shape of `frame.whole`."""
        stride, (height, width) = self.preprocessing.stride, map(int, frame.whole.shape[1:])
        rows, columns = (_spans(side // stride, self.preprocessing.tiles) for side in (height, width))
        pieces = []
        for spans in chunks(product(rows, columns), self.inputs):
            tiles = [frame.detail[:, y * stride :, x * stride :][:, :height, :width] for (y, _), (x, _) in spans]
            grids = self.backbone.describe(torch.stack(tiles), [source])[source]
            pieces += [grid[down, across] for grid, ((_, down), (_, across)) in zip(grids, spans, strict=True)]
        return torch.cat([torch.cat(row, 1) for row in chunks(pieces, len(columns))])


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


def _spans(cells: int, tiles: int) -> list[tuple[int, slice]]:
    """Along one axis: the cell at which each tile starts, and the cells of it that are kept."""
    margin, total = min(MARGIN, cells // 4), cells * tiles
    spans, covered = [], 0
    while covered < total:
        start = min(max(0, covered - margin), total - cells)
        end = total if start + cells == total else start + cells - margin
        spans.append((start, slice(covered - start, end - start)))
        covered = end
    return spans
