"""Routes for supervisors and monitoring."""

from contextlib import suppress

import anyio
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from dlmsvdd.client.replies import DriftReply, StatusReply
from dlmsvdd.service.api.deps import Service
from dlmsvdd.service.serving.drift import watched_streams
from dlmsvdd.workers.store.errors import StoreError

router = APIRouter(tags=["health"])

DRIFT_TIMEOUT_SECONDS = 5


@router.get("/healthz")
async def health() -> StatusReply:
    """The process answers."""
    return StatusReply(status="ok")


@router.get("/readyz")
async def readiness(service: Service) -> StatusReply:
    """The database answers too."""
    await service.breaker.read(service.store.keys.any_exist)
    return StatusReply(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: Service) -> Response:
    """Counts and timings in Prometheus's text format."""
    jobs = drifts = None
    with suppress(StoreError):
        jobs = await service.breaker.read(service.store.jobs.count_by_state)
        # Not a lookup: with many models it can be slow without the database being down.
        with anyio.move_on_after(DRIFT_TIMEOUT_SECONDS):
            drifts = await anyio.to_thread.run_sync(_drifts, service, abandon_on_cancel=True)
    return Response(service.metrics.render(jobs, drifts), media_type=CONTENT_TYPE_LATEST)


def _drifts(service: Service) -> dict[tuple[str, int], DriftReply]:
    return {(each.version.model, each.version.version): each.drift() for each in watched_streams(service.store)}
