"""PostgreSQL, Redis, Mosquitto and an S3 service of the tests' own, on loopback ports."""

import getpass
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
import psycopg

from tests.service.harness import wait_for

PASSWORD = "9f3b7c1d5e"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    stop_signal = signal.SIGTERM
    user = None

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="dlmsvdd-test-"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command(), cwd=self.folder, user=self.user, **quiet)
        wait_for(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, f"{self.command()} exited"

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Postgres(Daemon):
    stop_signal = signal.SIGQUIT  # as a crash would: it recovers from its log at the next start
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    @staticmethod
    def programs():
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
        return Path(found[-1]).resolve().parent if found else None

    def __init__(self):
        super().__init__()
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [
            self.programs() / "initdb",
            "-D",
            "data",
            "-U",
            "dlmsvdd",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        return [self.programs() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]

    def url(self, name):
        return f"postgresql://dlmsvdd:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Daemon):
    stop_signal = signal.SIGKILL

    def command(self):
        return [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]

    @property
    def url(self):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"


class Mosquitto(Daemon):
    """It keeps its subscribers' sessions when it is stopped. `settings` are lines of its configuration."""

    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")

    def __init__(self, *settings):
        super().__init__()
        lines = f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "set_tcp_nodelay true"
        keeping = "persistence true", f"persistence_location {self.folder}/", "max_queued_messages 0"
        (self.folder / "settings").write_text(
            "\n".join([*lines, *keeping, *(settings or ["allow_anonymous true"]), ""])
        )
        self.url = f"mqtt://127.0.0.1:{self.port}/line"

    def command(self):
        return [self.program, "-c", "settings"]


class S3(Daemon):
    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]

    @property
    def environment(self):
        dummies = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
        return dummies | {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        httpx2.put(f"http://127.0.0.1:{self.port}/{name}", trust_env=False).raise_for_status()
        return f"s3://{name}/blobs"
