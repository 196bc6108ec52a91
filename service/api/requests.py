"""Middleware that gives each request an id, a log line and a timing."""

import logging
import re
import secrets
import time
from dataclasses import dataclass
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dlmsvdd.service.api.problems import problem
from dlmsvdd.service.logs import request_id
from dlmsvdd.service.serving.metrics import Metrics

log = logging.getLogger("dlmsvdd.service.requests")

_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_PROBES = ("/healthz", "/readyz", "/metrics")


@dataclass(frozen=True)
class ObserveRequests:
    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        given, start = Headers(scope=scope).get("x-request-id", ""), time.perf_counter()
        started = False
        request_id.set(name := given if _ID.fullmatch(given) else secrets.token_hex(8))

        async def observe_and_send(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message)["X-Request-ID"] = name
                self._observe(scope, message["status"], time.perf_counter() - start)
            await send(message)

        try:
            await self.app(scope, receive, observe_and_send)
        except Exception as error:  # answered here, so that it too has an id and is counted
            if started:
                raise
            log.exception("unexpected error")
            detail = f"the service met an unexpected {type(error).__name__}; its log has the traceback"
            await problem(500, detail)(scope, receive, observe_and_send)

    def _observe(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self.metrics.requests.labels(method, getattr(scope.get("route"), "path", "other"), status).observe(seconds)
        path, key = scope["path"][:500], scope.get("state", {}).get("key")
        if path not in _PROBES or status != 200:
            fields = {"method": method, "path": path, "status": status, "seconds": round(seconds, 4)}
            log.info("%s %s %d", method, path, status, extra=fields | {"key": key and key.id})
