"""Jobs as their owners see them: submitting, following and cancelling. Workers use `leases`."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from dlmsvdd.store.database import Database, Now, Page, new_id, read_page, upsert
from dlmsvdd.store.errors import ConflictError, NotFoundError
from dlmsvdd.store.schema import datasets, job_events, jobs

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
EventType = Literal["state", "progress"]

UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class Job:
    id: str
    model: str
    dataset: str
    config: dict[str, Any]
    state: State
    attempt: int
    last_event: int
    progress: dict[str, Any] | None
    version: int | None
    error: str | None
    created_at: float
    finished_at: float | None


@dataclass(frozen=True)
class Event:
    """One change to a job. `number` counts from 1 within the job, and `data` is its status after the change."""

    number: int
    type: EventType
    data: dict[str, Any]


_COLUMNS = [jobs.c[field.name] for field in fields(Job)]


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, model: str, dataset: str, config: dict[str, Any], *, attempts: int, key: str | None = None) -> Job:
        """Queue a job. The same request under the same idempotency `key` returns the job that it made before."""
        with self._database.write() as connection:
            if connection.scalar(select(datasets.c.id).where(datasets.c.id == dataset)) is None:
                raise NotFoundError(f"there is no dataset {dataset!r}")
            values = {"id": new_id(), "model": model, "dataset": dataset, "config": config, "idempotency_key": key}
            added = connection.execute(
                upsert(connection, jobs)
                .values(**values, state="queued", attempt=0, attempts_left=attempts, last_event=1, created_at=Now())
                .on_conflict_do_nothing(index_elements=["idempotency_key"])
                .returning(*_COLUMNS)
            ).first()
            if added is not None:
                return _log(connection, Job(*added), "state")
            job = Job(*connection.execute(select(*_COLUMNS).where(jobs.c.idempotency_key == key)).one())
        if (job.model, job.dataset, job.config) != (model, dataset, config):
            raise ConflictError(f"the idempotency key {key!r} was used for a different request, which is job {job.id}")
        return job

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            row = connection.execute(select(*_COLUMNS).where(jobs.c.id == job_id)).first()
        if row is None:
            raise NotFoundError(f"there is no job {job_id!r}")
        return Job(*row)

    def page(self, limit: int, offset: int) -> Page[Job]:
        """Newest first."""
        with self._database.read() as connection:
            query = select(*_COLUMNS).order_by(jobs.c.created_at.desc(), jobs.c.id.desc())
            return read_page(connection, query, Job, limit, offset)

    def count_by_state(self) -> dict[str, int]:
        with self._database.read() as connection:
            rows = connection.execute(select(jobs.c.state, func.count()).group_by(jobs.c.state))
            return dict.fromkeys(get_args(State), 0) | dict(rows.all())

    def events(self, job_id: str, after: int = 0, limit: int = 500) -> list[Event]:
        query = (
            select(job_events.c.number, job_events.c.type, job_events.c.data)
            .where(job_events.c.job == job_id, job_events.c.number > after)
            .order_by(job_events.c.number)
            .limit(limit)
        )
        with self._database.read() as connection:
            return [Event(*row) for row in connection.execute(query)]

    def cancel(self, job_id: str) -> Job:
        """End a job now. Its attempt can write nothing more, and stops at its next heartbeat."""
        with self._database.write() as connection:
            unfinished = (jobs.c.id == job_id) & jobs.c.state.in_(UNFINISHED)
            change(connection, unfinished, "state", state="cancelled", lease_expires_at=None, finished_at=Now())
        job = self.get(job_id)
        if job.state != "cancelled":
            raise ConflictError(f"job {job_id} has already {job.state}, so it cannot be cancelled")
        return job


def change(connection: Connection, where: ColumnElement[bool], event: EventType, **values: Any) -> list[Job]:
    """Update the jobs that match in one statement, log an event for each, and return them as they now are."""
    statement = update(jobs).where(where).values(**values, last_event=jobs.c.last_event + 1).returning(*_COLUMNS)
    return [_log(connection, Job(*row), event) for row in connection.execute(statement).all()]


def _log(connection: Connection, job: Job, event: EventType) -> Job:
    data = {key: getattr(job, key) for key in ("state", "attempt", "progress", "version", "error")}
    connection.execute(
        insert(job_events).values(job=job.id, number=job.last_event, type=event, data=data, created_at=Now())
    )
    return job
