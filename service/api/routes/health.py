"""Routes for supervisors and monitoring."""

from contextlib import suppress

import anyio
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from dlmsvdd.replies import StatusReply
from dlmsvdd.service.api.auth import OPEN, SCORE, TRAIN
from dlmsvdd.service.api.deps import Service
from dlmsvdd.service.serving.drift import current_drifts
from dlmsvdd.workers.store.errors import StoreError

router = APIRouter(tags=["health"])

DRIFT_TIMEOUT_SECONDS = 5


@router.get("/healthz", dependencies=[OPEN])
async def health() -> StatusReply:
    """Check that the process is running."""
    return StatusReply(status="ok")


@router.get("/readyz", dependencies=[OPEN])
async def readiness(service: Service) -> StatusReply:
    """Check that the database answers, and wait for the serving versions to be loaded and warm.

    The status is `degraded`, with `problems`, while the service scores but cannot record, as on a full disk.
    """
    await service.breaker.read(service.store.keys.any_exist)
    await service.warmer.wait()
    problem = await anyio.to_thread.run_sync(service.store.space.problem) or service.recorder.failure
    return StatusReply(status="degraded", problems=[problem]) if problem else StatusReply(status="ok")


@router.get("/metrics", dependencies=[SCORE, TRAIN], response_class=PlainTextResponse)
async def metrics(service: Service) -> Response:
    """Counts and timings in Prometheus's text format."""
    jobs = drifts = None
    with suppress(StoreError):
        jobs = await service.breaker.read(service.store.jobs.count_by_state)
        # Not through the breaker: with many models it can be slow without the database being down.
        with anyio.move_on_after(DRIFT_TIMEOUT_SECONDS):
            drifts = await anyio.to_thread.run_sync(current_drifts, service.store, abandon_on_cancel=True)
    return Response(service.metrics.render(jobs, drifts), media_type=CONTENT_TYPE_LATEST)
