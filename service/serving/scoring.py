"""Scoring images on a thread pool, so that the event loop stays free."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING, Any, TypeVar

import anyio
from pydantic import BaseModel, ConfigDict, Field

from dlmsvdd.client.replies import PartResult
from dlmsvdd.results import MAX_NEIGHBOURS, Result
from dlmsvdd.service.serving.batching import Batcher
from dlmsvdd.service.serving.metrics import Metrics
from dlmsvdd.service.serving.model_cache import Loaded
from dlmsvdd.service.serving.recorder import Content, Recorder

if TYPE_CHECKING:
    from dlmsvdd.detector import Detector

T = TypeVar("T")

# One call can fill every core. Two more keep them full while its answers are sent, and others would only take memory.
CONCURRENT_CALLS = 3
# Uploads wait on disk and are read this many at a time, which also lets small requests pass a large one.
IMAGES_PER_CALL = 16

Upload = IO[bytes] | Content


class Rates(BaseModel):
    model_config = ConfigDict(extra="forbid")

    false_alarm_rate: float | None = Field(None, gt=0, lt=1, description="In place of the version's, for this request.")
    review_rate: float | None = Field(None, gt=0, lt=1, description="In place of the version's, for this request.")


class ScoreOptions(Rates):
    heatmaps: bool = Field(False, description="Add each image's grid of local scores.")
    why: int = Field(0, ge=0, le=MAX_NEIGHBOURS, description="How many of the nearest good training images to name.")
    record: bool = Field(True, description="False keeps a trial out of the history, and so out of the drift alarm.")


@dataclass(frozen=True)
class ScoreInput:
    """An image to score, with the caller's own part id and metadata."""

    name: str
    upload: Upload
    part_id: str | None = None
    metadata: dict[str, Any] | None = None


class ScoringPool:
    def __init__(self, metrics: Metrics, recorder: Recorder) -> None:
        self._metrics, self._recorder = metrics, recorder
        self._threads = anyio.CapacityLimiter(CONCURRENT_CALLS)
        self._batcher = Batcher[ScoreInput, tuple[Result, Content]](CONCURRENT_CALLS, IMAGES_PER_CALL)

    async def score(self, loaded: Loaded, inputs: Sequence[ScoreInput], options: ScoreOptions) -> list[PartResult]:
        version, detector = loaded.version, _with_rates(loaded.detector, options)
        kind = version.model, version.version, options.model_dump_json(include={*Rates.model_fields, "heatmaps", "why"})

        def work(batch: Sequence[ScoreInput]) -> list[tuple[Result, Content]]:
            names, sources = [each.name for each in batch], [_content(each.upload) for each in batch]
            results = detector.score(sources, names=names, heatmaps=options.heatmaps, why=options.why)
            return list(zip(results, sources, strict=True))

        # A rate that the request names may be lower than the version can promise.
        warnings = detector.record.warnings if options.false_alarm_rate else []
        added = [warning for warning in warnings if warning not in version.record["warnings"]]
        answers = []
        for start in range(0, len(inputs), IMAGES_PER_CALL):
            batch = inputs[start : start + IMAGES_PER_CALL]
            scored = await self._batcher.run(kind, batch, partial(self.run, work))
            for each, (result, content) in zip(batch, scored, strict=True):
                result.warnings = None if result.warnings is None else result.warnings + added
                answers.append(PartResult(**dict(result), part_id=each.part_id, metadata=each.metadata))
                self._metrics.images.labels(result.verdict or "error").inc()
                if options.record:
                    self._recorder.offer(version, answers[-1], content)
        return answers

    async def draw(self, loaded: Loaded, upload: Upload, rates: Rates) -> tuple[Result, bytes]:
        """Return an image's result, and a PNG of it under its heat map. An unreadable image raises an ImageError."""

        def work(detector: "Detector") -> tuple[Result, bytes]:
            image, buffer = _content(upload), io.BytesIO()
            (result,) = detector.score([image], heatmaps=True)
            detector.overlay(image, result).save(buffer, "PNG", compress_level=3)
            self._metrics.images.labels(result.verdict).inc()
            return result, buffer.getvalue()

        return await self.run(work, _with_rates(loaded.detector, rates))

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        return await anyio.to_thread.run_sync(work, *arguments, limiter=self._threads)


def _with_rates(detector: "Detector", rates: Rates) -> "Detector":
    changes = rates.model_dump(include=set(Rates.model_fields), exclude_none=True)
    return detector.with_rates(**changes) if changes else detector


def _content(upload: Upload) -> Content:
    if not isinstance(upload, io.IOBase):
        return upload  # type: ignore[return-value]
    upload.seek(0)
    content: bytes = upload.read()
    return content
