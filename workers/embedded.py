"""The worker inside `dlmsvdd serve`: a thread that polls for jobs and runs them one at a time."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dlmsvdd.workers.claim import claim_and_run, reconcile, sweep_scratch
from dlmsvdd.workers.store import Store

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
PAUSE_AFTER_ERROR_SECONDS = 5


@contextmanager
def embedded_worker(store: Store, *, lease_seconds: float, stop: threading.Event) -> Iterator[None]:
    """Run jobs until `stop` is set or the block ends. A job that is running then goes back to the queue."""
    sweep_scratch(store)
    thread = threading.Thread(target=_poll, args=(store, lease_seconds, stop), name="worker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _poll(store: Store, lease_seconds: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            reconcile(store)
            if not claim_and_run(store, lease_seconds=lease_seconds, stop=stop):
                stop.wait(POLL_SECONDS)
        except Exception:
            # The thread must outlive a full disk. A job that it held comes back when the lease runs out.
            log.exception("the worker failed, and will try again")
            stop.wait(PAUSE_AFTER_ERROR_SECONDS)
