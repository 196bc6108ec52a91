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

from dlmsvdd import Detector, TrainingWarning
from dlmsvdd.data.supplied import Data
from dlmsvdd.features.backbone import Branch, FeatureMaps
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.preprocess import NetworkInput
from dlmsvdd.images.decode import ImageSource
from dlmsvdd.images.statistics import ImageStatistics
from dlmsvdd.scorers import SCORERS

T = TypeVar("T")


@contextmanager
def features_shared() -> Iterator[None]:
    """Keep the pretrained features of each picture, for runs that use one backbone and size. Results do not change."""
    prepare, extract = Extractor.prepare, Extractor.extract
    prepared: dict[Path, tuple[NetworkInput, ImageStatistics]] = {}
    features: dict[bytes, FeatureMaps] = {}

    def prepare_once(self: Extractor, image: ImageSource) -> tuple[NetworkInput, ImageStatistics]:
        if not isinstance(image, Path):
            return prepare(self, image)
        return prepared.get(image) or prepared.setdefault(image, prepare(self, image))

    def extract_once(self: Extractor, batch: Sequence[NetworkInput], branches: Collection[Branch]) -> list[FeatureMaps]:
        if any(branch.tail for branch in branches):
            return extract(self, batch, branches)
        keys = [hashlib.sha1(each.detail.contiguous().numpy().data).digest() for each in batch]
        new = {key: each for key, each in zip(keys, batch, strict=True) if key not in features}
        frozen = {Branch(scorer.view) for scorer in SCORERS.values()}
        features.update(zip(new, extract(self, list(new.values()), frozen), strict=True))
        return [features[key] for key in keys]

    with patch.object(Extractor, "prepare", prepare_once), patch.object(Extractor, "extract", extract_once):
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
