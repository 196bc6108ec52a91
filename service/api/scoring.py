"""Scoring, away from the event loop."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING, TypeVar

import anyio

from dlmsvdd.data.decode import ImageSource
from dlmsvdd.results import Result
from service.api.batching import Batcher
from service.api.loading import Loaded
from service.api.metrics import Metrics
from service.api.schemas import Rates, ScoreOptions

if TYPE_CHECKING:
    from dlmsvdd.detector import Detector

T = TypeVar("T")

# One call can fill every core. A second fills them while the first ends, and more would only take memory.
CONCURRENT_CALLS = 2
# Uploads wait on disk and are read this many at a time, which also lets small requests pass a large one.
IMAGES_PER_CALL = 16

Upload = IO[bytes] | ImageSource


class Scorer:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._threads = anyio.CapacityLimiter(CONCURRENT_CALLS)
        self._batcher = Batcher[tuple[str, Upload], Result](CONCURRENT_CALLS, IMAGES_PER_CALL)

    async def score(self, loaded: Loaded, images: Sequence[tuple[str, Upload]], options: ScoreOptions) -> list[Result]:
        version, detector = loaded[0], _with(loaded[1], options)
        kind = version.model, version.version, options.model_dump_json(exclude={"part_id", "metadata"})

        def work(batch: Sequence[tuple[str, Upload]]) -> list[Result]:
            names, sources = [name for name, _ in batch], [_content(upload) for _, upload in batch]
            return detector.score(sources, names=names, heatmaps=options.heatmaps, why=options.why)

        results = []
        for start in range(0, len(images), IMAGES_PER_CALL):
            results += await self._batcher.run(kind, images[start : start + IMAGES_PER_CALL], partial(self.run, work))
        # A rate that the request names may be lower than the version can promise.
        news = (
            [w for w in detector.record.warnings if w not in version.record["warnings"]]
            if options.false_alarm_rate
            else []
        )
        for result in results:
            result.warnings = None if result.warnings is None else result.warnings + news
            self._metrics.images.labels(result.verdict or "error").inc()
        return results

    async def draw(self, loaded: Loaded, upload: Upload, rates: Rates) -> tuple[Result, bytes]:
        """The result, and a PNG of the image under its heat map. An unreadable image is an ImageError."""

        def work(detector: "Detector") -> tuple[Result, bytes]:
            image, buffer = _content(upload), io.BytesIO()
            (result,) = detector.score([image], heatmaps=True)
            detector.overlay(image, result).save(buffer, "PNG", compress_level=3)
            self._metrics.images.labels(result.verdict).inc()
            return result, buffer.getvalue()

        return await self.run(work, _with(loaded[1], rates))

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        return await anyio.to_thread.run_sync(work, *arguments, limiter=self._threads)


def _with(detector: "Detector", rates: Rates) -> "Detector":
    changes = rates.model_dump(include=set(Rates.model_fields), exclude_none=True)
    return detector.with_rates(**changes) if changes else detector


def _content(upload: Upload) -> ImageSource:
    if not isinstance(upload, io.IOBase):
        return upload  # type: ignore[return-value]
    upload.seek(0)
    content: bytes = upload.read()
    return content
