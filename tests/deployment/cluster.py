"""An API and workers as real processes, on PostgreSQL, Redis and S3."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.servers import free_port
from tests.service.harness import ADMIN_KEY, PATIENCE_SECONDS, QUICK, Command, Server, wait_for

FROZEN = QUICK | {"views.patch.bank_size": 64, "boundary.tol": 0.05}
TUNED = FROZEN | {"epochs": 3, "training.batch_size": 2}


class Cluster(ExitStack):
    def __init__(self, folder, postgres, redis, s3, **settings):
        super().__init__()
        self.folder, self.postgres, self.redis = folder, postgres, redis
        self.holds = folder / "holds"
        self.holds.mkdir(parents=True)
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent / "hooks"), os.environ.get("PYTHONPATH")]))
        self.settings = {
            "database_url": postgres.new_database(),
            "broker_url": redis.url,
            "blob_url": s3.new_bucket(),
            "lease_seconds": 6,
            "log_format": "json",
            "environment": s3.environment | {"PYTHONPATH": path, "HOLD_FOLDER": str(self.holds)},
            **settings,
        }
        self.port, self.workers = free_port(), []

    def start_api(self):
        self.api = self.enter_context(Server(self.folder / "api", self.port, admin_key=ADMIN_KEY, **self.settings))
        self.client = self.api.client

    def add_worker(self, *options, **settings):
        """Each has a home of its own, as it would on another machine."""
        home = self.folder / f"worker-{len(self.workers)}"
        home.mkdir(exist_ok=True)
        self.workers.append(
            self.enter_context(Command(["worker", "--home", home, *options], home, **self.settings | settings))
        )
        self.workers[-1].logged("(worker started)")
        return self.workers[-1]

    def only_workers(self, count):
        alive = [worker for worker in self.workers if worker.process.poll() is None]
        for worker in alive[count:]:
            worker.stop(signal.SIGTERM)
        return alive[:count] + [self.add_worker() for _ in range(count - len(alive))]

    @contextmanager
    def holding(self, phase):
        (self.holds / phase).touch()
        try:
            yield
        finally:
            (self.holds / phase).unlink()

    def reaches(self, job, phase, attempt=1):
        """Waits for that, and gives the id of the attempt's process."""

        def arrived():
            now = self.client.job(job.id)
            assert now.finished_at is None, now
            return now.attempt == attempt and now.progress and now.progress.phase == phase

        wait_for(arrived)
        return int(re.findall(r"started as process (\d+)", "\n".join(self.lines(job)))[-1])

    def lines(self, job):
        return [each.line for each in self.client.logs(job.id)]

    def ends_once(self, job, state="succeeded"):
        """The ended job, having checked that it ended one time, and has one version exactly if it succeeded."""
        ended = self.client.wait(job.id, timeout=PATIENCE_SECONDS)
        states = [event.json()["state"] for event in self.api.events(job.id) if event.event == "state"]
        assert [each for each in states if each not in ("queued", "running")] == [state], (ended, self.lines(job))
        versions = self.api.http.get(f"/v1/models/{job.model}/versions?limit=200").json().get("items", [])
        assert [each["version"] for each in versions if each["job"] == job.id] == [ended.version] * (
            state == "succeeded"
        )
        assert (ended.error is not None) == (state == "failed")
        return ended

    def phases(self, job, attempt):
        steps = [event.json() for event in self.api.events(job.id) if event.event == "progress"]
        return list(dict.fromkeys(step["progress"]["phase"] for step in steps if step["attempt"] == attempt))
