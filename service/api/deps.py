"""What routes ask for by type."""

import threading
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from dlmsvdd.store import Store
from service.api.limits import MAX_INTEGER, MAX_PAGE
from service.api.metrics import Metrics
from service.api.scoring import Scorer
from service.settings import Settings

DEFAULT_PAGE = 50


@dataclass(frozen=True)
class Parts:
    """The parts of a running service. `stopping` is set when it starts to shut down."""

    settings: Settings
    store: Store
    scorer: Scorer
    metrics: Metrics
    stopping: threading.Event


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Service = Annotated[Parts, Depends(_parts)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=MAX_INTEGER)]
