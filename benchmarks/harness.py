"""What the benchmarks share: features computed once, time and memory, and tables."""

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
from pydantic import BaseModel
from torch import Tensor

from dlmsvdd import Detector, TrainingWarning
from dlmsvdd.data.files import atomic_write
from dlmsvdd.data.supplied import Data
from dlmsvdd.backbones.backbone import Backbone
from dlmsvdd.backbones.cached_outputs import Output, Outputs
from dlmsvdd.backbones.extract import Extractor
from dlmsvdd.backbones.preprocess import NetworkInput
from dlmsvdd.backbones.views import FINE, IMAGE
from dlmsvdd.images.decode import ImageSource
from dlmsvdd.images.statistics import ImageStatistics
from dlmsvdd.backbones.caches import MemoryCache
from dlmsvdd.scorers import scorers_for
from dlmsvdd.training.crops.tuning import SIDE as CROP_SIDE

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

SHARED_MB = 5000


@contextmanager
def features_shared() -> Iterator[None]:
    """Keep the pretrained features of each picture for later runs. Results do not change."""
    prepare, frozen, features = Extractor.prepare, Backbone.frozen, MemoryCache(SHARED_MB)
    prepared: dict[tuple[str, Path], tuple[NetworkInput, ImageStatistics]] = {}

    def prepare_once(self: Extractor, image: ImageSource) -> tuple[NetworkInput, ImageStatistics]:
        if not isinstance(image, Path):
            return prepare(self, image)
        key = repr((self.preprocessing, self.aligner and self.aligner.search)), image
        return prepared.get(key) or prepared.setdefault(key, prepare(self, image))

    def outputs_once(self: Backbone, pixels: Tensor, wanted: Collection[Output]) -> Outputs:
        """A pass also gives what later runs will want: the trained stages' input, and every view if it goes so far."""
        if max(pixels.shape[2:]) <= CROP_SIDE:  # crops are never seen twice
            return frozen(self, pixels, wanted)
        later: list[Output] = [FINE.levels(self.taps)[0] - 1]
        later += [scorer.view for scorer in scorers_for(self.taps).values() if IMAGE in wanted]
        return frozen(self.changed(cache=features), pixels, {*wanted, *later})

    with patch.object(Extractor, "prepare", prepare_once), patch.object(Backbone, "frozen", outputs_once):
        yield


def trained(data: Data, **settings: Any) -> Detector:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)
        return Detector(settings).fit(data)


def kept(kind: type[M], folder: Path | None, name: str, run: Callable[[], M]) -> M:
    """The result of `run`. With a `folder` it is kept there, and is not worked out again."""
    if folder is None:
        return run()
    if not (file := folder / f"{name}.json").exists():
        result = run().model_dump_json()
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as stream:
            stream.write(result.encode())
    return kind.model_validate_json(file.read_bytes())


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """The result and the CPU seconds, which on one thread is the time taken when nothing else runs."""
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def memory(field: str, process: int | str = "self") -> int:
    """A process's bytes on Linux: "VmRSS" now, or "VmHWM" at their peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])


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
