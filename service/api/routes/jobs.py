"""Submitting, following and cancelling training jobs."""

from collections.abc import AsyncIterable
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Header, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from dlmsvdd.store.jobs import UNFINISHED, Job
from service.api.deps import DEFAULT_PAGE, Limit, Offset, Service
from service.api.job_config import check_job_config
from service.api.limits import MAX_INTEGER, MAX_JSON_BODY
from service.api.schemas import JobReply, JobRequest, PageReply

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], max_body_size=MAX_JSON_BODY)

EVENT_POLL_SECONDS = 0.2


def _job(service: Service, id: str) -> Job:
    return service.store.jobs.get(id)


KnownJob = Annotated[Job, Depends(_job)]


@router.post("", status_code=202)
def submit_job(
    service: Service,
    body: JobRequest,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> JobReply:
    """Queue a training job. Repeating a request with its `Idempotency-Key` returns the same job."""
    config = body.config or {}
    check_job_config(config)
    job = service.store.jobs.submit(
        body.model, body.dataset, config, attempts=service.settings.max_attempts, key=idempotency_key
    )
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return JobReply.model_validate(job)


@router.get("")
def list_jobs(service: Service, limit: Limit = DEFAULT_PAGE, offset: Offset = 0) -> PageReply[JobReply]:
    """Newest first."""
    return PageReply[JobReply].model_validate(service.store.jobs.page(limit, offset))


@router.get("/{id}")
def get_job(job: KnownJob) -> JobReply:
    return JobReply.model_validate(job)


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_job(
    service: Service, job: KnownJob, last_event_id: Annotated[int, Header(ge=0, le=MAX_INTEGER)] = 0
) -> AsyncIterable[ServerSentEvent]:
    """Each change of state or progress, from the first or from after `Last-Event-ID`, until the job ends."""
    jobs, seen = service.store.jobs, last_event_id
    while not service.stopping.is_set():
        if seen < job.last_event:
            for event in await run_in_threadpool(jobs.events, job.id, seen):
                seen = event.number
                yield ServerSentEvent(id=str(event.number), event=event.type, data=event.data)
        elif job.state in UNFINISHED:
            await anyio.sleep(EVENT_POLL_SECONDS)
            job = await run_in_threadpool(jobs.get, job.id)
        else:
            return


@router.post("/{id}/cancel")
def cancel_job(service: Service, id: str) -> JobReply:
    """End a queued or running job. It registers no version."""
    return JobReply.model_validate(service.store.jobs.cancel(id))
