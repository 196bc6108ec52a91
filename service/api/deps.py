"""What routes ask for by type."""

import threading
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from dlmsvdd.service.api.auth import Keyring
from dlmsvdd.service.api.limits import MAX_INTEGER, MAX_PAGE
from dlmsvdd.service.api.pictures import Pictures
from dlmsvdd.service.serving.circuit_breaker import Lookups
from dlmsvdd.service.serving.metrics import Metrics
from dlmsvdd.service.serving.model_cache import Models
from dlmsvdd.service.serving.recorder import Recorder
from dlmsvdd.service.serving.scoring import Scorer
from dlmsvdd.service.settings import Settings
from dlmsvdd.workers.broker import Waker
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.keys import Key

DEFAULT_PAGE = 50


@dataclass(frozen=True)
class Parts:
    """The parts of a running service. `stopping` is set when it starts to shut down."""

    settings: Settings
    store: Store
    lookups: Lookups
    keyring: Keyring
    models: Models
    scorer: Scorer
    recorder: Recorder
    pictures: Pictures
    waker: Waker | None  # None when jobs run in this process
    metrics: Metrics
    stopping: threading.Event


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


async def _caller(request: Request) -> Key | None:
    return getattr(request.state, "key", None)


Caller = Annotated[Key | None, Depends(_caller)]
Service = Annotated[Parts, Depends(_parts)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=MAX_INTEGER)]
