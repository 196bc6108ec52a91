"""Which version a ref means, and a bounded cache of loaded ones."""

import logging
import tempfile
import time
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dlmsvdd.errors import ModelError
from dlmsvdd.service.serving.circuit_breaker import CircuitBreaker
from dlmsvdd.service.serving.metrics import Metrics
from dlmsvdd.service.settings import Settings
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.errors import NotFoundError, StoreError
from dlmsvdd.workers.store.registry import DEFAULT_ALIAS, Version

if TYPE_CHECKING:
    from dlmsvdd.detector import Detector

log = logging.getLogger(__name__)

RELOAD_SECONDS = 10.0  # before a version that failed to load is tried again
Loaded = tuple[Version, "Detector"]


class ModelCache:
    """Keeps the most recently used versions in memory. Versions never change, so none goes stale."""

    def __init__(self, store: Store, breaker: CircuitBreaker, settings: Settings, metrics: Metrics) -> None:
        self._store, self._breaker, self._settings, self._metrics = store, breaker, settings, metrics
        self._loaded: OrderedDict[str, Loaded] = OrderedDict()  # by name@number
        self._served: dict[str, str] = {}  # ref -> the name@number that last answered for it
        self._failures: dict[str, tuple[ModelError | StoreError, float]] = {}
        self._loading = anyio.Lock()
        metrics.loaded.set_function(lambda: len(self._loaded))

    async def serve(self, ref: str) -> Loaded:
        """If the database is down, or the version cannot be loaded, the one that last answered for `ref` does."""
        ref = _canonical(ref)
        meant, registry = self._served.get(ref, ref), self._store.registry
        known = None if meant == ref else self._loaded.get(meant)  # a number is no alias, so there is none to recheck

        def resolve() -> Version:
            return known[0] if known and registry.alias_points_at(ref, known[0]) else registry.resolve(ref)

        try:
            loaded = await self.load(await self._breaker.read(resolve))
        except NotFoundError:
            self._served.pop(ref, None)
            raise
        except (StoreError, ModelError):
            if (last := self._served.get(ref, ref)) not in self._loaded:
                raise
            self._loaded.move_to_end(last)
            return self._loaded[last]
        self.note(ref, loaded[0])
        return loaded

    def note(self, ref: str, version: Version) -> None:
        self._served[ref] = _name(version)

    async def load(self, version: Version) -> Loaded:
        name = _name(version)
        if name not in self._loaded:
            # Requests for a version that is loading wait for that one load; those for loaded versions do not wait.
            async with self._loading:
                if name not in self._loaded:
                    self._loaded[name] = version, await self._load_once(version)
                    if len(self._loaded) > self._settings.cached_models:
                        self._loaded.popitem(last=False)
        self._loaded.move_to_end(name)
        return self._loaded[name]

    def open(self, folder: Path) -> "Detector":
        # Imported on first use, so that the service starts without waiting for torch.
        from dlmsvdd.detector import Detector

        return Detector.load(folder, device=self._settings.device)

    async def _load_once(self, version: Version) -> "Detector":
        now = time.monotonic()
        self._failures = {name: each for name, each in self._failures.items() if now - each[1] < RELOAD_SECONDS}
        if failure := self._failures.get(_name(version)):
            raise type(failure[0])(str(failure[0]))
        try:
            return await anyio.to_thread.run_sync(self._fetch, version)
        except (ModelError, StoreError) as error:
            log.error("%s", error)
            self._metrics.failed_loads.inc()
            self._failures[_name(version)] = error, time.monotonic()
            raise

    def _fetch(self, version: Version) -> "Detector":
        try:
            with tempfile.TemporaryDirectory(prefix="dlmsvdd-", ignore_cleanup_errors=True) as folder:
                self._store.blobs.fetch_folder(version.files, Path(folder))
                return self.open(Path(folder))
        except StoreError:
            raise
        except (OSError, MemoryError) as error:  # the server's fault, and not the version's
            raise StoreError(f"{_name(version)} could not be loaded: {error!r}") from error
        except Exception as error:
            raise ModelError(
                f"{_name(version)} cannot be loaded: {error}. Use another version, or train it again"
            ) from error


def _name(version: Version) -> str:
    return f"{version.model}@{version.version}"


def _canonical(ref: str) -> str:
    name, at, tag = ref.partition("@")
    return f"{name}@{(tag.lstrip('0') or tag) if tag.isdecimal() else tag if at else DEFAULT_ALIAS}"
