import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import IntegrityError

from dlmsvdd.workers.store.errors import ConflictError, NotFoundError
from dlmsvdd.workers.store.leases import LeaseLostError
from tests.workers.store.conftest import LONG, SAVED, expire_leases, lapse_leases

WRITES = {
    "renew": lambda leases, job: leases.renew(job, LONG),
    "report": lambda leases, job: leases.report(job, "solving", 1, 2),
    "succeed": lambda leases, job: leases.succeed(job, SAVED),
    "log": lambda leases, job: leases.log(job, "line"),
    "checkpoint": lambda leases, job: leases.checkpoint(job, "digest"),
    "deliver": lambda leases, job: leases.deliver(job, "digest"),
    "fail": lambda leases, job: leases.fail(job, "bad data"),
    "retry": lambda leases, job: leases.retry(job, "crash"),
    "release": lambda leases, job: leases.release(job),
}


def at_once(work, count=8):
    barrier = threading.Barrier(count)

    def start(_):
        barrier.wait()
        return work()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def test_racing_workers_run_each_job_once_and_number_the_versions_apart(store, submit):
    submitted = [submit().id for _ in range(30)]

    def drain():
        done = []
        while job := store.leases.claim(LONG):
            done.append((job.id, store.leases.succeed(job, SAVED)))
        return done

    ids, versions = zip(*(pair for done in at_once(drain) for pair in done), strict=True)
    assert sorted(ids) == sorted(submitted)
    assert sorted(versions) == list(range(1, 31))


def test_the_oldest_job_is_claimed_first(store, submit):
    submitted = [submit().id for _ in range(5)]
    assert [store.leases.claim(LONG).id for _ in range(5)] == submitted


def test_a_job_is_taken_over_only_once_its_lease_has_run_out(store, submit):
    submit()
    first = store.leases.claim(LONG)
    assert store.leases.claim(LONG) is None
    lapse_leases(store)
    assert store.leases.claim(LONG) is None
    store.leases.renew(first, LONG)
    store.leases.expire()
    assert store.leases.claim(LONG) is None
    expire_leases(store)
    winners = [job for job in at_once(lambda: store.leases.claim(LONG)) if job]
    assert [(job.id, job.attempt) for job in winners] == [(first.id, 2)]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("loss", ["taken over", "cancelled"])
def test_an_attempt_that_lost_its_job_changes_nothing(store, submit, loss, write):
    submit()
    stale = store.leases.claim(LONG)
    if loss == "cancelled":
        store.jobs.cancel(stale.id)
    else:
        expire_leases(store)
        store.leases.claim(LONG)
    before = store.jobs.get(stale.id), store.jobs.events(stale.id)
    with pytest.raises(LeaseLostError):
        WRITES[write](store.leases, stale)
    assert (store.jobs.get(stale.id), store.jobs.events(stale.id)) == before
    assert store.registry.page(10, 0).total == 0


def test_a_version_that_cannot_be_registered_leaves_no_trace(store, submit):
    submit()
    job = store.leases.claim(LONG)
    with pytest.raises(IntegrityError):
        store.leases.succeed(job, dataclasses.replace(SAVED, threshold=None))
    assert store.jobs.get(job.id).state == "running"
    assert store.leases.succeed(job, SAVED) == 1


def test_lost_attempts_stop_at_the_cap(store, submit):
    job = submit(attempts=2)
    for attempt in (1, 2):
        assert store.leases.claim(LONG).attempt == attempt
        expire_leases(store)
    assert store.leases.claim(LONG) is None
    ended = store.jobs.get(job.id)
    assert (ended.state, ended.attempt) == ("failed", 2)
    assert "worker died" in ended.error


def test_a_stopping_worker_costs_the_job_no_attempt(store, submit):
    submit(attempts=1)
    for _ in range(3):
        store.leases.release(store.leases.claim(LONG))
    last = store.leases.claim(LONG)
    store.leases.retry(last, "out of memory")
    ended = store.jobs.get(last.id)
    assert (ended.state, ended.attempt) == ("failed", 4)
    assert "out of memory" in ended.error


def test_cancelling(store, submit):
    queued = submit()
    assert store.jobs.cancel(queued.id).state == "cancelled"
    assert store.jobs.cancel(queued.id).last_event == 2
    assert store.leases.claim(LONG) is None
    done = submit()
    store.leases.succeed(store.leases.claim(LONG), SAVED)
    with pytest.raises(ConflictError, match="already succeeded"):
        store.jobs.cancel(done.id)
    with pytest.raises(NotFoundError):
        store.jobs.cancel("nothing")


def test_one_key_makes_one_job(store, submit):
    assert len({job.id for job in at_once(lambda: submit(key="k", config={"epochs": 1}))}) == 1
    with pytest.raises(ConflictError, match="different request"):
        submit(key="k", config={"epochs": 2})
    assert store.jobs.page(10, 0).total == 1


def test_events_tell_the_whole_story_in_order(store, submit):
    submit()
    job = store.leases.claim(LONG)
    store.leases.report(job, "solving", 1, 2)
    store.leases.succeed(job, SAVED)
    events = store.jobs.events(job.id)
    assert [(event.number, event.type, event.data["state"]) for event in events] == [
        (1, "state", "queued"),
        (2, "state", "running"),
        (3, "progress", "running"),
        (4, "state", "succeeded"),
    ]
    assert events[2].data["progress"] == {"phase": "solving", "done": 1, "total": 2}
    assert store.jobs.events(job.id, after=3) == events[3:]
