"""What the benchmarks share: features computed once, time and memory, and tables."""

import hashlib
import multiprocessing
import re
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from dlmsvdd import Detector, TrainingWarning
from dlmsvdd.data.supplied import Data
from dlmsvdd.features.backbone import Source
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.preprocess import Frame
from dlmsvdd.images.decode import ImageSource

T = TypeVar("T")


@contextmanager
def features_shared() -> Iterator[None]:
    """Keep the pretrained features of each picture, for runs that use one backbone and size. Results do not change."""
    frame, describe = Extractor.frame, Extractor.describe
    frames: dict[Path, Frame] = {}
    grids: dict[bytes, dict[Source, Tensor]] = {}

    def frame_once(self: Extractor, image: ImageSource) -> Frame:
        if not isinstance(image, Path):
            return frame(self, image)
        return frames.get(image) or frames.setdefault(image, frame(self, image))

    def describe_once(
        self: Extractor, batch: Sequence[Frame], sources: Collection[Source]
    ) -> list[dict[Source, Tensor]]:
        if any(source.tail for source in sources):
            return describe(self, batch, sources)
        keys = [hashlib.sha1(each.detail.contiguous().numpy().data).digest() for each in batch]
        new = {key: each for key, each in zip(keys, batch, strict=True) if key not in grids}
        grids.update(zip(new, describe(self, list(new.values()), [Source("image"), Source("patch")]), strict=True))
        return [grids[key] for key in keys]

    with patch.object(Extractor, "frame", frame_once), patch.object(Extractor, "describe", describe_once):
        yield


def trained(data: Data, **settings: Any) -> Detector:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)
        return Detector(settings).fit(data)


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """The result and the CPU seconds, which on one thread is the time taken when nothing else runs."""
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def memory(field: str) -> int:
    """This process's bytes on Linux: "VmRSS" now, or "VmHWM" at their peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def in_a_new_process(work: Callable[..., T], *arguments: Any) -> T:
    """So that the peak memory is that of `work` alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def mean_and_deviation(fractions: ArrayLike) -> str:
    """In percent, with the standard deviation."""
    values = 100 * np.asarray(fractions)
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}" if len(values) > 1 else f"{values.mean():.1f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown. Floats are fractions, and are shown in percent."""
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = ("" if cell is None else f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
