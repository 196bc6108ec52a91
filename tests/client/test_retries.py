"""Which requests the client tries again, against a stub on loopback."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dlmsvdd import Client
from dlmsvdd.client import transport
from dlmsvdd.errors import ServiceError

HANG_UP = None  # in place of a status, as in ServiceError
# One of each kind: a read, a write that is safe to repeat, and one that is not.
CALLS = {
    "read": lambda client: client.results("job"),
    "repeatable": lambda client: client.score("plates", b"pixels"),
    "once": lambda client: client.rollback("plates"),
}


class Stub(BaseHTTPRequestHandler):
    """Answers with the server's `statuses` in turn, and notes each request."""

    def answer(self):
        self.server.seen.append((self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
        if (status := self.server.statuses.pop(0)) is not HANG_UP:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b'{"detail": "answer %d"}' % len(self.server.seen))

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def stub(monkeypatch):
    monkeypatch.setattr(transport, "PAUSE_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Stub) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("status", [429, 503, HANG_UP, 404, 500, 502])
def test_only_what_is_safe_is_tried_again_and_the_last_error_is_raised(stub, kind, status):
    stub.statuses = [status] * 9
    with Client(stub.url) as client, pytest.raises(ServiceError) as refusal:
        CALLS[kind](client)
    tries = 4 if status == 429 or (status in (503, HANG_UP) and kind != "once") else 1
    assert (len(stub.seen), refusal.value.status) == (tries, status)
    assert ("cannot reach" if status is HANG_UP else f"answer {tries}") in str(refusal.value)


@pytest.mark.parametrize("retries", [0, 1, 12])
def test_retries_counts_the_tries_after_the_first(stub, retries):
    stub.statuses = [429] * 20
    with Client(stub.url, retries=retries) as client, pytest.raises(ServiceError):
        client.results("job")
    assert len(stub.seen) == retries + 1


def test_a_retry_pauses_and_prints_nothing(stub, monkeypatch, capfd, caplog):
    monkeypatch.setattr(transport, "PAUSE_SECONDS", 0.1)
    stub.statuses, start = [429, HANG_UP, 503, 200], time.monotonic()
    with Client(stub.url) as client:
        assert "answer 4" in client.results("job")
    assert time.monotonic() - start >= 0.3
    assert capfd.readouterr() == ("", "") and caplog.records == []


def test_a_job_is_submitted_again_under_the_same_idempotency_key(stub):
    stub.statuses = [HANG_UP, 409]
    with Client(stub.url) as client, pytest.raises(ServiceError, match="answer 2"):
        client.train("plates", "dataset")
    first, second = ((headers["Idempotency-Key"], body) for headers, body in stub.seen)
    assert first == second and first[0]
