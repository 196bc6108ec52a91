"""Claiming a job and seeing one attempt at it through."""

import logging
import re
import shutil
import threading
import time
from pathlib import Path

from dlmsvdd.store import Store
from dlmsvdd.store.errors import StoreError
from dlmsvdd.store.jobs import Job
from dlmsvdd.store.leases import LeaseLostError
from workers.messages import Crashed, Outcome, Progressed, Refused, Task, Trained
from workers.process import AttemptProcess

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
TICK_SECONDS = 0.1

# A home may be a folder that already had a `scratch` of the user's own, so only such names are ever deleted.
_FOLDER_NAME = re.compile(r"[0-9a-f]{32}-[0-9]+")


def claim_and_run(store: Store, *, lease_seconds: float, stop: threading.Event) -> bool:
    """Run one attempt at the oldest job that waits, and return whether there was one.

    Setting `stop` ends the attempt and queues its job again. Any number of workers may call this at once.
    """
    job = store.leases.claim(lease_seconds)
    if job is None:
        return False
    try:
        match _attempt(store, job, lease_seconds, stop):
            case Trained(saved=saved):
                log.info("job %s: registered %s@%d", job.id, job.model, store.leases.succeed(job, saved))
            case Refused(error=error):
                store.leases.fail(job, error)
                log.warning("job %s: failed: %r", job.id, error)
            case Crashed(cause=cause) if not stop.is_set():
                store.leases.retry(job, cause)
                log.warning("job %s: attempt %d crashed: %r", job.id, job.attempt, cause)
            case _:
                store.leases.release(job)
                log.info("job %s: stopped, and queued again", job.id)
    except LeaseLostError:
        log.info("job %s: attempt %d dropped, as the job was cancelled or taken over", job.id, job.attempt)
    finally:
        sweep_scratch(store)
    return True


def sweep_scratch(store: Store) -> None:
    """Delete the working folders of attempts that are over, including those of workers that were killed."""
    # Listed first, so that the folder of an attempt claimed meanwhile is not taken for a dead one.
    folders = {folder for folder in store.scratch.glob("*") if _FOLDER_NAME.fullmatch(folder.name)}
    for folder in folders - {_folder(store, *attempt) for attempt in store.leases.running()}:
        shutil.rmtree(folder, ignore_errors=True)


def _folder(store: Store, job_id: str, attempt: int) -> Path:
    return store.scratch / f"{job_id}-{attempt}"


def _attempt(store: Store, job: Job, lease_seconds: float, stop: threading.Event) -> Outcome | None:
    """Keep the lease and pass on progress until the process has an outcome, or None if told to stop."""
    task = Task(home=store.home, folder=_folder(store, job.id, job.attempt), dataset=job.dataset, config=job.config)
    try:
        process = AttemptProcess(task)
    except OSError as error:
        return Crashed(cause=f"the training process could not start: {error}")
    with process:
        log.info("job %s: attempt %d started as process %d", job.id, job.attempt, process.pid)
        heartbeat_due = 0.0
        while not stop.is_set():
            message = process.receive(TICK_SECONDS)
            if message is not None and not isinstance(message, Progressed):
                return message
            try:
                if message is not None:
                    store.leases.report(job, message.phase, message.done, message.total)
                if time.monotonic() >= heartbeat_due:
                    heartbeat_due = time.monotonic() + min(HEARTBEAT_SECONDS, lease_seconds / 4)
                    store.leases.renew(job, lease_seconds)
            except StoreError as error:
                # Training goes on: if the job is taken over meanwhile, the fence refuses the next write.
                log.warning("job %s: %s", job.id, error)
    return None
