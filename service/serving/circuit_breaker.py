"""A circuit breaker for database reads on the scoring path. They fail fast, so that cached answers can stand in."""

import time
from collections.abc import Callable
from typing import TypeVar

import anyio

from dlmsvdd.workers.store.errors import StoreError

T = TypeVar("T")

TIMEOUT_SECONDS = 3.0
RETRY_SECONDS = 1.0


class CircuitBreaker:
    """After a failure, one read at a time tests the database, and the others are refused at once."""

    def __init__(self) -> None:
        self._failure: str | None = None
        self._next_try = 0.0
        self._threads = anyio.CapacityLimiter(4)  # apart from those that uploads and lists may be filling

    async def read(self, query: Callable[[], T]) -> T:
        if self._failure is not None:
            if time.monotonic() < self._next_try:
                raise StoreError(self._failure)
            self._next_try = time.monotonic() + TIMEOUT_SECONDS + RETRY_SECONDS
        failure = None
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                return await anyio.to_thread.run_sync(query, abandon_on_cancel=True, limiter=self._threads)
        except (StoreError, TimeoutError) as error:
            failure = str(error) or "the database failed: it does not answer"
            raise StoreError(failure) from None
        finally:
            self._failure, self._next_try = failure, time.monotonic() + RETRY_SECONDS
