"""How long work reports itself."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, int, int], None]
"""Called with (phase, done, total). An exception that it raises cancels the work."""

TimeLeft = Callable[[float], None]
"""Called with an estimate of the seconds that the whole of the work has left."""


def silent(phase: str, done: int, total: int) -> None:
    """Report nothing."""


def track(items: Iterable[T], total: int, phase: str, progress: Progress) -> Iterator[T]:
    """Yield the items, reporting before the first and after each."""
    progress(phase, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(phase, done, total)
