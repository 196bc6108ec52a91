"""What routes ask for by type."""

import threading
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from dlmsvdd.store import Store
from dlmsvdd.store.keys import Key
from service.api.auth import Keyring
from service.api.limits import MAX_INTEGER, MAX_PAGE
from service.api.loading import Models
from service.api.lookups import Lookups
from service.api.metrics import Metrics
from service.api.pictures import Pictures
from service.api.recorder import Recorder
from service.api.scoring import Scorer
from service.settings import Settings
from workers.broker import Waker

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
