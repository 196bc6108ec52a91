"""Whatever dies, an accepted job ends once, with one version or a stated failure."""

import os
import signal
import subprocess
import time

import pytest

from dlmsvdd import ServiceError
from dlmsvdd.workers.broker import WorkerNotifier
from tests.deployment.cluster import FROZEN, TUNED
from tests.service.harness import has_ended, wait_for


@pytest.fixture
def submit(cluster, request):
    return lambda config=FROZEN, **options: cluster.client.train(
        request.node.originalname[5:60], cluster.dataset, config, **options
    )


def test_a_worker_and_then_its_subprocess_are_killed_mid_epoch(cluster, submit):
    (worker,) = cluster.only_workers(1)
    with cluster.holding("epoch 3: training"):
        with cluster.holding("epoch 2: training"):
            job = submit(TUNED)
            orphan = cluster.reaches(job, "epoch 2: training")
            worker.stop(signal.SIGKILL)
            wait_for(lambda: has_ended(orphan))
        cluster.add_worker()
        os.kill(cluster.reaches(job, "epoch 3: training", attempt=2), signal.SIGKILL)
    ended = cluster.ends_once(job)
    trained = [[phase for phase in cluster.phases(job, attempt) if "training" in phase] for attempt in (2, 3)]
    assert trained == [["epoch 2: training", "epoch 3: training"], ["epoch 3: training"]]
    assert [epoch.epoch for epoch in cluster.client.version(job.model, ended.version).epochs] == [0, 1, 2, 3]
    assert any("killed by signal 9" in line for line in cluster.lines(job))


def test_the_api_is_killed(cluster, submit):
    cluster.only_workers(1)
    job = submit(idempotency_key="before the kill")
    cluster.api.stop(signal.SIGKILL)
    cluster.start_api()
    assert submit(idempotency_key="before the kill").id == job.id
    assert cluster.ends_once(job).attempt == 1


def test_a_worker_paused_past_its_lease_cannot_register_when_it_resumes(cluster, submit):
    (paused,) = cluster.only_workers(1)
    with cluster.holding("saving"):
        job = submit()
        cluster.reaches(job, "saving")
        paused.process.send_signal(signal.SIGSTOP)
    try:  # its subprocess finishes, and the outcome waits in the pipe
        cluster.add_worker()
        assert cluster.ends_once(job).attempt == 2
    finally:
        paused.process.send_signal(signal.SIGCONT)
    paused.logged(f"({job.id}: attempt 1 dropped)")
    cluster.ends_once(job)


def test_redis_is_down_at_submit(cluster, submit):
    cluster.only_workers(1)
    cluster.redis.stop()
    try:
        job = submit()
        wait_for(lambda: "dlmsvdd_broker_failures_total 1" in cluster.api.http.get("/metrics").text)
        assert cluster.client.job(job.id).state == "queued"
    finally:
        cluster.redis.start()
    assert cluster.ends_once(job).attempt == 1


def test_redis_restarts_empty_and_then_delivers_duplicates(cluster, submit):
    cluster.only_workers(0)
    job = submit()
    queue_length = [
        "redis-cli",
        "-u",
        cluster.redis.url.replace("//:", "//default:"),
        "--no-auth-warning",
        "llen",
        "dlmsvdd.cpu",
    ]
    wait_for(lambda: int(subprocess.check_output(queue_length)))
    cluster.redis.stop()
    cluster.redis.start()
    assert int(subprocess.check_output(queue_length)) == 0
    with cluster.holding("fetching images"):
        cluster.only_workers(2)
        cluster.reaches(job, "fetching images")
        assert WorkerNotifier(cluster.redis.url).notify("cpu", 5)
        wait_for(lambda: int(subprocess.check_output(queue_length)) == 0)
    assert cluster.ends_once(job).attempt == 1


def test_postgresql_is_down_past_the_lease_when_the_job_finishes(cluster, submit):
    (worker,) = cluster.only_workers(1)
    with cluster.holding("saving"):
        job = submit()
        process = cluster.reaches(job, "saving")
        cluster.postgres.stop()
    try:
        wait_for(lambda: has_ended(process))
        worker.logged(f"({job.id}: the database failed)")
        with pytest.raises(ServiceError, match="the database failed") as refusal:
            submit()
        assert refusal.value.status == 503
        time.sleep(cluster.settings["lease_seconds"])
    finally:
        cluster.postgres.start()
    assert cluster.ends_once(job).attempt == 1


def test_the_disk_fills_during_the_save(cluster, submit):
    cluster.only_workers(0)
    home = cluster.folder / f"worker-{len(cluster.workers)}"
    prefix, cause = (
        ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', home],
        "No space left",
    )
    home.mkdir()
    if subprocess.run(["sh", "-c", '"$@"', "sh", *prefix, "true"], capture_output=True).returncode:
        # Where a small disk cannot be mounted, a limit on file size makes the same write fail.
        prefix, cause = ["sh", "-c", 'ulimit -f 16000 && exec "$@"', "sh"], "File too large"
    worker = cluster.add_worker(prefix=prefix)
    assert cause in cluster.ends_once(submit(), "failed").error
    assert worker.stop() == 0


def test_a_job_that_always_crashes_stops_at_the_cap(cluster, submit):
    cluster.only_workers(1)
    with cluster.holding("fetching images"):
        job = submit()
        for attempt in (1, 2, 3):
            os.kill(cluster.reaches(job, "fetching images", attempt), signal.SIGKILL)
        assert "gave up after attempt 3" in cluster.ends_once(job, "failed").error


def test_a_job_past_its_time_limit_fails(cluster, submit):
    cluster.only_workers(1)
    with cluster.holding("fetching images"):
        assert "time limit of 1 seconds" in cluster.ends_once(submit(time_limit=1), "failed").error


def test_a_worker_that_is_told_to_stop_puts_its_job_back(cluster, submit):
    (worker,) = cluster.only_workers(1)
    with cluster.holding("fetching images"):
        job = submit()
        process = cluster.reaches(job, "fetching images")
        assert worker.stop(signal.SIGTERM) == 0
    assert has_ended(process) and cluster.client.job(job.id).state == "queued"
    cluster.client.cancel(job.id)
    cluster.ends_once(job, "cancelled")
