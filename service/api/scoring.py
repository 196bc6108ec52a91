"""Loading registered versions and scoring with them, away from the event loop."""

import io
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio

from dlmsvdd.errors import ModelError
from dlmsvdd.results import Result
from dlmsvdd.store.errors import DamagedError
from dlmsvdd.store.registry import Registry, Version
from service.api.schemas import Rates, ScoreOptions

if TYPE_CHECKING:
    from dlmsvdd.detector import Detector

T = TypeVar("T")

# torch spreads one call over every core, so more at once would only take more memory.
CONCURRENT_CALLS = 2


class Scorer:
    """Keeps the `capacity` most recently used versions in memory. Versions never change, so none goes stale."""

    def __init__(self, registry: Registry, capacity: int) -> None:
        self._registry = registry
        self._capacity = capacity
        self._loaded: OrderedDict[tuple[str, int], Detector] = OrderedDict()
        self._loading = anyio.Lock()
        self._threads = anyio.CapacityLimiter(CONCURRENT_CALLS)

    async def score(
        self, version: Version, images: Sequence[bytes], names: Sequence[str], options: ScoreOptions
    ) -> list[Result]:
        def work(detector: "Detector") -> list[Result]:
            results = detector.score(images, names=names, heatmaps=options.heatmaps, why=options.why)
            if options.false_alarm_rate is not None:  # it may be lower than the version can promise
                news = [warning for warning in detector.record.warnings if warning not in version.record["warnings"]]
                for result in results:
                    result.warnings = None if result.warnings is None else result.warnings + news
            return results

        return await self._run(work, version, options)

    async def draw(self, version: Version, image: bytes, rates: Rates) -> tuple[Result, bytes]:
        """The result, and a PNG of the image under its heat map. An unreadable image is an ImageError."""

        def work(detector: "Detector") -> tuple[Result, bytes]:
            (result,) = detector.score([image], heatmaps=True)
            buffer = io.BytesIO()
            detector.overlay(image, result).save(buffer, "PNG", compress_level=3)
            return result, buffer.getvalue()

        return await self._run(work, version, rates)

    async def _run(self, work: Callable[["Detector"], T], version: Version, rates: Rates) -> T:
        detector = await self._detector(version)
        if changes := rates.model_dump(include=set(Rates.model_fields), exclude_none=True):
            detector = detector.with_rates(**changes)
        return await anyio.to_thread.run_sync(work, detector, limiter=self._threads)

    async def _detector(self, version: Version) -> "Detector":
        key = (version.model, version.version)
        if key not in self._loaded:
            # Requests for a version that is loading wait for that one load; those for loaded versions do not wait.
            async with self._loading:
                if key not in self._loaded:
                    self._loaded[key] = await anyio.to_thread.run_sync(self._load, version)
                    if len(self._loaded) > self._capacity:
                        self._loaded.popitem(last=False)
        self._loaded.move_to_end(key)
        return self._loaded[key]

    def _load(self, version: Version) -> "Detector":
        # Imported on first use, so that the service starts without waiting for torch.
        from dlmsvdd.detector import Detector

        with tempfile.TemporaryDirectory(prefix="dlmsvdd-", ignore_cleanup_errors=True) as folder:
            try:
                self._registry.fetch(version, Path(folder))
                return Detector.load(Path(folder))
            except (DamagedError, ModelError) as error:
                raise ModelError(
                    f"{version.model}@{version.version} cannot be loaded: {error}. "
                    "Use another version, or train it again"
                ) from None
