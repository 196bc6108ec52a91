"""Routes for supervisors and monitoring."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST

from dlmsvdd.replies import StatusReply
from dlmsvdd.store.errors import StoreError
from service.api.deps import Service

router = APIRouter(tags=["health"])


@router.get("/", include_in_schema=False)
async def front_page() -> RedirectResponse:
    return RedirectResponse("/docs")


@router.get("/healthz")
async def health() -> StatusReply:
    """The process answers."""
    return StatusReply(status="ok")


@router.get("/readyz")
async def readiness(service: Service) -> StatusReply:
    """The database answers too."""
    await service.lookups.read(service.store.keys.any_exist)
    return StatusReply(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: Service) -> Response:
    """Counts and timings in Prometheus's text format."""
    try:
        jobs = await service.lookups.read(service.store.jobs.count_by_state)
    except StoreError:
        jobs = None
    return Response(service.metrics.render(jobs), media_type=CONTENT_TYPE_LATEST)
