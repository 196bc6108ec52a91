"""Limits on the requests in progress. One over a limit gets 429 before its body is read."""

import re
from dataclasses import dataclass

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dlmsvdd.service.api.problems import problem
from dlmsvdd.service.api.request_limits import MAX_RESULTS_BODY
from dlmsvdd.service.serving.budget import BusyError, Pool
from dlmsvdd.service.serving.metrics import Metrics
from dlmsvdd.service.settings import Settings

SCORING = re.compile(r"POST (/v1/models/[^/]+/(score|heatmap)|/v2/models/.+/infer)")
PARSED = 4  # bytes of memory for each of a station's: the body, its text, and the images in it


@dataclass(frozen=True)
class BudgetResults:
    """Holds memory for a station's results, which FastAPI reads whole before their route runs."""

    app: ASGIApp
    bodies: Pool
    idle_seconds: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != "/v1/stations/results":
            return await self.app(scope, receive, send)
        try:
            async with self.bodies.hold(PARSED * int(Headers(scope=scope).get("content-length", MAX_RESULTS_BODY))):
                await self.app(scope, with_idle_timeout(receive, self.idle_seconds), send)
        except BusyError as error:
            await problem(429, str(error))(scope, receive, send)


class LimitPending:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._limit, self._idle_seconds = app, settings.max_pending, settings.upload_idle_seconds
        self._pending = 0
        metrics.pending.set_function(lambda: self._pending)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not SCORING.fullmatch(f"{scope['method']} {scope['path']}"):
            return await self._app(scope, receive, send)
        if self._pending >= self._limit:
            refusal = problem(429, f"{self._limit} scoring requests are in hand already; try again")
            return await refusal(scope, receive, send)
        self._pending += 1
        try:
            await self._app(scope, with_idle_timeout(receive, self._idle_seconds), send)
        finally:
            self._pending -= 1


def with_idle_timeout(receive: Receive, seconds: float) -> Receive:
    """Answer 408 to a stalled upload. An unplugged camera would otherwise hold its place for ever."""
    timeout: float | None = seconds

    async def receive_in_time() -> Message:
        nonlocal timeout
        with anyio.move_on_after(timeout):
            message = await receive()
            timeout = timeout if message.get("more_body") else None
            return message
        raise HTTPException(408, f"no more of the body came for {timeout:g} seconds", {"Connection": "close"})

    return receive_in_time
