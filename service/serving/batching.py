"""Joining scoring requests that are waiting anyway into one call. An idle service starts each at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class _Ask(Generic[T, R]):
    kind: Hashable
    items: Sequence[T]
    work: Callable[[Sequence[T]], Awaitable[list[R]]]
    answer: "asyncio.Future[list[R]]"


class Batcher(Generic[T, R]):
    def __init__(self, calls: int, items: int) -> None:
        """At most this many `calls` run at once, and requests are joined up to this many `items`."""
        self._most_calls, self._most_items = calls, items
        self._waiting: deque[_Ask[T, R]] = deque()
        self._running: set[asyncio.Task[None]] = set()

    async def run(
        self, kind: Hashable, items: Sequence[T], work: Callable[[Sequence[T]], Awaitable[list[R]]]
    ) -> list[R]:
        """`work` gives a result for each item. Requests of one `kind` must be able to use each other's."""
        ask = _Ask(kind, items, work, asyncio.get_running_loop().create_future())
        self._waiting.append(ask)
        self._start()
        return await ask.answer

    def _start(self, ended: "asyncio.Task[None] | None" = None) -> None:
        self._running -= {ended}
        while self._waiting and len(self._running) < self._most_calls:
            batch = [first := self._waiting.popleft()]
            room = self._most_items - len(first.items)
            for ask in list(self._waiting):
                if ask.kind == first.kind and len(ask.items) <= room:
                    self._waiting.remove(ask)
                    batch.append(ask)
                    room -= len(ask.items)
            self._running.add(task := asyncio.create_task(self._answer(batch)))
            task.add_done_callback(self._start)

    async def _answer(self, asks: list[_Ask[T, R]]) -> None:
        if not (asks := [ask for ask in asks if not ask.answer.done()]):  # their callers have gone
            return
        try:
            results = iter(await asks[0].work([item for ask in asks for item in ask.items]))
        except Exception as error:
            if len(asks) > 1:  # one request's fault must not be the others'
                for ask in asks:
                    await self._answer([ask])
            elif not asks[0].answer.done():
                asks[0].answer.set_exception(error)
            return
        for ask in asks:
            own = [next(results) for _ in ask.items]
            if not ask.answer.done():
                ask.answer.set_result(own)
