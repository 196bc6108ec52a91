"""Dynamic batching: requests that are waiting anyway are joined into one call. An idle service starts each at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class _Request(Generic[T, R]):
    kind: Hashable
    items: Sequence[T]
    work: Callable[[Sequence[T]], Awaitable[list[R]]]
    answer: "asyncio.Future[list[R]]"


class Batcher(Generic[T, R]):
    def __init__(self, calls: int, items: int) -> None:
        """Run at most `calls` batches at once, and join requests into batches of up to `items` items."""
        self._max_calls, self._max_items = calls, items
        self._waiting: deque[_Request[T, R]] = deque()
        self._running: set[asyncio.Task[None]] = set()

    async def run(
        self, kind: Hashable, items: Sequence[T], work: Callable[[Sequence[T]], Awaitable[list[R]]]
    ) -> list[R]:
        """Return `work`'s result for each item. Requests of one `kind` may be batched, using the first one's `work`."""
        request = _Request(kind, items, work, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._start()
        return await request.answer

    def _start(self, ended: "asyncio.Task[None] | None" = None) -> None:
        self._running -= {ended}
        while self._waiting and len(self._running) < self._max_calls:
            batch = [first := self._waiting.popleft()]
            room = self._max_items - len(first.items)
            for request in list(self._waiting):
                if request.kind == first.kind and len(request.items) <= room:
                    self._waiting.remove(request)
                    batch.append(request)
                    room -= len(request.items)
            self._running.add(task := asyncio.create_task(self._answer(batch)))
            task.add_done_callback(self._start)

    async def _answer(self, requests: list[_Request[T, R]]) -> None:
        if not (requests := [request for request in requests if not request.answer.done()]):  # their callers have gone
            return
        try:
            results = iter(await requests[0].work([item for request in requests for item in request.items]))
        except Exception as error:
            if len(requests) > 1:  # one request's fault must not be the others'
                for request in requests:
                    await self._answer([request])
            elif not requests[0].answer.done():
                requests[0].answer.set_exception(error)
            return
        for request in requests:
            own = [next(results) for _ in request.items]
            if not request.answer.done():
                request.answer.set_result(own)
