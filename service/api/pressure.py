"""A bound on the scoring requests in hand. One more is refused before its body is read."""

import anyio
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dlmsvdd.service.api.auth import SCORING
from dlmsvdd.service.api.problems import problem
from dlmsvdd.service.serving.metrics import Metrics


class LimitPending:
    def __init__(self, app: ASGIApp, most: int, idle_seconds: float, metrics: Metrics) -> None:
        self._app, self._most, self._pending = app, most, 0
        self._idle_seconds = idle_seconds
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
            await self._app(scope, self._impatient(receive), send)
        finally:
            self._pending -= 1

    def _impatient(self, receive: Receive) -> Receive:
        """A camera that is unplugged in the middle of an upload would otherwise keep its place for ever."""
        patience: float | None = self._idle_seconds

        async def receive_in_time() -> Message:
            nonlocal patience
            with anyio.move_on_after(patience):
                message = await receive()
                patience = patience if message.get("more_body") else None
                return message
            raise HTTPException(408, f"no more of the body came for {patience:g} seconds", {"Connection": "close"})

        return receive_in_time
