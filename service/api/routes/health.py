"""Routes for supervisors and monitoring."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST

from service.api.deps import Service
from service.api.schemas import StatusReply

router = APIRouter(tags=["health"])


@router.get("/", include_in_schema=False)
async def front_page() -> RedirectResponse:
    return RedirectResponse("/docs")


@router.get("/healthz")
async def health() -> StatusReply:
    """The process answers."""
    return StatusReply(status="ok")


@router.get("/readyz")
def readiness(service: Service) -> StatusReply:
    """The database answers too."""
    service.store.jobs.count_by_state()
    return StatusReply(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Service) -> Response:
    """Counts and timings in Prometheus's text format."""
    return Response(service.metrics.render(service.store.jobs.count_by_state()), media_type=CONTENT_TYPE_LATEST)
