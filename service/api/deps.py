"""What routes ask for by type."""

import threading
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from dlmsvdd.service.api.auth import KeyCache
from dlmsvdd.service.api.limits import MAX_INTEGER, MAX_PAGE
from dlmsvdd.service.api.pictures import Pictures
from dlmsvdd.service.serving.circuit_breaker import CircuitBreaker
from dlmsvdd.service.serving.metrics import Metrics
from dlmsvdd.service.serving.model_cache import ModelCache
from dlmsvdd.service.serving.recorder import Recorder
from dlmsvdd.service.serving.scoring import ScoringPool
from dlmsvdd.service.settings import Settings
from dlmsvdd.workers.broker import WorkerNotifier
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.keys import Key

DEFAULT_PAGE = 50


@dataclass(frozen=True)
class Components:
    """The components of a running service. `stopping` is set when it starts to shut down."""

    settings: Settings
    store: Store
    breaker: CircuitBreaker
    key_cache: KeyCache
    models: ModelCache
    scoring: ScoringPool
    recorder: Recorder
    pictures: Pictures
    notifier: WorkerNotifier | None  # None when jobs run in this process
    metrics: Metrics
    stopping: threading.Event


async def _components(request: Request) -> Components:
    components: Components = request.app.state.components
    return components


async def _caller(request: Request) -> Key | None:
    return getattr(request.state, "key", None)


Caller = Annotated[Key | None, Depends(_caller)]
Service = Annotated[Components, Depends(_components)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=MAX_INTEGER)]
