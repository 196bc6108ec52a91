import asyncio

import pytest

from dlmsvdd.service.serving.batching import Batcher


def run(requests, cancelled=()):
    """The answers to requests that all arrive at once, and the calls that were made."""
    calls = []

    async def work(items):
        calls.append(list(items))
        await asyncio.sleep(0)
        return [1 / item for item in items]

    async def main():
        batcher = Batcher(calls=1, items=4)
        tasks = [asyncio.create_task(batcher.run(kind, items, work)) for kind, items in requests]
        await asyncio.sleep(0)
        for position in cancelled:
            tasks[position].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(main()), calls


def test_the_first_starts_alone_and_those_that_wait_are_joined_by_kind():
    requests = [("a", [1]), ("a", [2]), ("b", [3]), ("a", [4, 5]), ("a", [6, 7]), ("a", [8])]
    answers, calls = run(requests)
    assert calls == [[1], [2, 4, 5, 8], [3], [6, 7]]
    assert answers == [pytest.approx([1 / item for item in items]) for _, items in requests]


def test_a_request_that_fails_or_leaves_does_not_touch_the_others():
    answers, calls = run([("a", [1]), ("a", [2]), ("a", [0]), ("a", [9]), ("a", [4])], cancelled=[3])
    assert [answers[i] for i in (0, 1, 4)] == [[1], [0.5], [0.25]] and isinstance(answers[2], ZeroDivisionError)
    assert not any(9 in call for call in calls)
