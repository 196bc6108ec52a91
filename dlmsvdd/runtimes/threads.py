"""Work on several images at once, a core to each, so that decoding one overlaps with the network's pass over another.

Spreading each operation over every core is quickest for one image, but leaves cores idle between operations.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

MAX_LANES = 32
CALM_SECONDS = 0.25  # under load, a lone item would soon have to share the cores that it took
_ALL_CORES = threading.Lock()  # held by a lone item that has them to itself
_SETTING_THREADS = threading.Lock()
_pending: set[Future] = set()
_last_crowded = -math.inf


def lane_count() -> int:
    """As many as torch has threads, so OMP_NUM_THREADS and `torch.set_num_threads` bound both."""
    with _SETTING_THREADS:
        return min(MAX_LANES, torch.get_num_threads())


def in_lanes(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Each item's result, in order. Only a few are worked ahead, and a caller that stops early stops the rest."""
    global _last_crowded
    if len(items) > 1 or _pending or _ALL_CORES.locked():
        _last_crowded = time.monotonic()
    if (count := lane_count()) == 1:
        yield from map(work, items)
    elif len(items) == 1 and time.monotonic() - _last_crowded > CALM_SECONDS and _ALL_CORES.acquire(blocking=False):
        try:
            result = work(items[0])
        finally:
            _ALL_CORES.release()
        yield result
    else:
        yield from _pooled(_pool(count, os.getpid()), work, items, ahead=2 * count)


def _pooled(pool: ThreadPoolExecutor, work: Callable[[T], R], items: Sequence[T], ahead: int) -> Iterator[R]:
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(future := pool.submit(work, item))
            _pending.add(future)
            future.add_done_callback(_pending.discard)
            if len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """Callers share it, which bounds the threads. A forked process has none of its parent's, and gets its own."""
    return ThreadPoolExecutor(count, "dlmsvdd-lane", _use_one_core)


def _use_one_core() -> None:
    """torch's thread count is each thread's own, but setting it also sets what new threads start with."""
    with _SETTING_THREADS:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        restore = threading.Thread(target=torch.set_num_threads, args=(usual,))
        restore.start()
        restore.join()
