"""Loading registered versions and scoring with them, away from the event loop."""

import tempfile
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dlmsvdd.errors import ModelError
from dlmsvdd.results import Result
from dlmsvdd.store.errors import DamagedError
from dlmsvdd.store.registry import Registry, Version

if TYPE_CHECKING:
    from dlmsvdd.detector import Detector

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

    async def score(self, version: Version, images: Sequence[bytes], names: Sequence[str]) -> list[Result]:
        detector = await self._detector(version)
        return await anyio.to_thread.run_sync(
            lambda: detector.score(list(images), names=list(names)), limiter=self._threads
        )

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
