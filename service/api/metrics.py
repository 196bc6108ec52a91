"""Prometheus metrics. Labels come from fixed sets, never from a request's text."""

import time
from dataclasses import dataclass
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram(
            "dlmsvdd_http_request_seconds",
            "Time until an answer starts",
            ["method", "route", "status"],
            registry=registry,
        )
        self.images = Counter("dlmsvdd_images_scored", "Images scored, by verdict", ["verdict"], registry=registry)
        self._jobs = Gauge("dlmsvdd_jobs", "Jobs, by state", ["state"], registry=registry)

    def render(self, jobs: dict[str, int]) -> bytes:
        for state, count in jobs.items():
            self._jobs.labels(state).set(count)
        return generate_latest(self._registry)


@dataclass(frozen=True)
class TimeRequests:
    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def observe_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.requests.labels(method, route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self.app(scope, receive, observe_and_send)
