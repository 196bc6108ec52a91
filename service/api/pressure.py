"""A bound on the scoring requests in hand. One more is refused before its body is read."""

from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.auth import SCORING
from service.api.metrics import Metrics
from service.api.problems import problem


class LimitPending:
    def __init__(self, app: ASGIApp, most: int, metrics: Metrics) -> None:
        self._app, self._most, self._pending = app, most, 0
        metrics.pending.set_function(lambda: self._pending)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not SCORING.fullmatch(f"{scope['method']} {scope['path']}"):
            return await self._app(scope, receive, send)
        if self._pending >= self._most:
            return await problem(429, f"{self._most} scoring requests are in hand already; try again")(
                scope, receive, send
            )
        self._pending += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._pending -= 1
