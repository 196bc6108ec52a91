import json
import signal
import ssl
import subprocess
import threading

import numpy as np
import pytest

from dlmsvdd import DlmsvddError, watch
from dlmsvdd.images.decode import decode
from dlmsvdd.station import state, watching
from tests.parts import encoded, plate, write
from tests.station.line import BAD, GOOD, Watch, drop, http_server, subscribed, until


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watching, "PATIENCE_SECONDS", 0)


class Hook:
    def __init__(self, status=200):
        self.status, self.bodies, self.headers, self.open = status, [], None, threading.Event()
        self.open.set()

    def handler(self):
        def handle(request):
            body, status = json.loads(request.rfile.read(int(request.headers["Content-Length"]))), self.status
            self.open.wait()
            self.headers = request.headers
            self.bodies.extend([body] * (status == 200))
            request.send_response(status)
            request.end_headers()

        return handle


def test_a_stuck_sink_holds_up_nothing_and_then_gets_all_in_order(detector, monkeypatch):
    monkeypatch.setenv("DLMSVDD_WEBHOOK_TOKEN", "t0ken")
    stuck, quick, ids = Hook(), Hook(), []
    stuck.open.clear()
    with http_server(stuck.handler()) as one, http_server(quick.handler()) as other:
        for result in watch(detector, [GOOD, BAD] * 5, to=[f"http://{one}/", f"http://{other}/"]):
            ids.append(result.id)
            until(lambda: len(quick.bodies) == len(ids))
            assert not stuck.bodies
            if len(ids) == 10:
                stuck.open.set()
    assert [each["id"] for each in stuck.bodies] == ids and stuck.bodies[-1] == result.model_dump(mode="json")
    assert (stuck.headers["Authorization"], stuck.headers["Idempotency-Key"]) == ("Bearer t0ken", ids[-1])


def test_an_unlit_frame_does_not_pass_and_the_sinks_get_its_finding(detector, broker):
    with http_server((hook := Hook()).handler()) as host, subscribed(broker) as messages:
        (result,) = watch(detector, [GOOD // 9], to=[f"http://{host}/", broker.url])
        until(lambda: messages)
    assert (result.passed, result.scorer) == (False, "conditions")
    assert (result.findings[0].code, result.findings[0].severity) == ("wrong_exposure", "blocking")
    assert hook.bodies == messages == [result.model_dump(mode="json")]


def test_a_dead_sinks_results_wait_on_disk_within_a_bound(detector, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(state, "MAX_WAITING", 4)
    with http_server((hook := Hook(500)).handler()) as host:
        options = {"to": f"http://{host}/s3cret", "state": tmp_path}
        with pytest.raises(DlmsvddError, match=f"4 results did not reach http://{host}. They go out when"):
            list(watch(detector, [GOOD] * 6, **options))
        assert "answered 500" in caplog.text and "was full" in caplog.text and "s3cret" not in caplog.text
        assert list(watch(detector, [], state=tmp_path)) == [] and "4 results wait" in caplog.text
        hook.status = 200
        assert list(watch(detector, [], **options)) == []
    assert [each["file"] for each in hook.bodies] == [f"frame {number}" for number in range(2, 6)]
    assert b"s3cret" not in (tmp_path / "station.db").read_bytes()


def test_images_are_sorted_by_verdict_and_none_is_overwritten(detector, tmp_path):
    deep, out = np.dstack([BAD] * 3).astype(np.uint16), tmp_path / "a b%20"
    frames = [
        ("a.png", encoded(GOOD)),
        ("../../a", GOOD),
        ("b", BAD),
        ("b", BAD[::-1]),
        ("c", deep),
        ("d", b"x"),
        ("e", None),
    ]
    results = list(watch(detector, frames, to=out.as_uri()))
    list(watch(detector, [("late", GOOD)], to=out.as_uri(), deadline_ms=0.001))
    found = {str(file.relative_to(out)): file for file in out.glob("*/*")}
    renamed = f"normal/a_{results[1].id}.png", f"anomalous/b_{results[3].id}.png"
    errors = "error/d.bin", "error/e.json", "error/late.png"
    assert set(found) == {"normal/a.png", "anomalous/b.png", "anomalous/c.tif", *renamed, *errors}
    assert found["normal/a.png"].read_bytes() == encoded(GOOD) and (decode(found["anomalous/c.tif"]) == deep).all()


def test_images_past_their_bound_leave_the_result(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MAX_IMAGE_BYTES", 10)
    (result,) = watch(detector, [BAD], to=tmp_path.as_uri())
    assert json.loads((tmp_path / "anomalous/frame 0.json").read_text())["id"] == result.id


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_status_is_retained_and_says_when_the_station_has_gone(model, broker, hot, tmp_path, how):
    drop(hot / "a.png", BAD)
    with Watch(tmp_path, model, hot, "--to", broker.url) as station, subscribed(broker, "line/status") as statuses:
        until(lambda: statuses and statuses[-1]["counts"]["anomalous"] == 1)
        assert statuses[-1]["online"] and statuses[-1]["model"] == "plates"
        station.stop(how)
        until(lambda: statuses[-1] == {"online": False})
    with subscribed(broker, "+/status") as later:
        assert until(lambda: later) == [{"online": False}]


@pytest.fixture
def certificate(tmp_path):
    files = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    command = (
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-out",
        files[0],
        "-keyout",
        files[1],
    )
    subprocess.run(command, check=True, capture_output=True)
    return files


def test_a_broker_is_verified_and_takes_its_password_from_the_environment(
    detector, mosquitto, certificate, tmp_path, monkeypatch, caplog
):
    write(users := tmp_path / "users", b"line:s3cret\n")
    subprocess.run(["mosquitto_passwd", "-U", users], check=True)
    with mosquitto(f"certfile {certificate[0]}", f"keyfile {certificate[1]}", f"password_file {users}") as broker:
        to = broker.url.replace("mqtt", "mqtts")
        for cause, variables in (
            ("certificate verify failed", {"DLMSVDD_MQTT_USERNAME": "line", "DLMSVDD_MQTT_PASSWORD": "s3cret?"}),
            ("Not authorized", {"SSL_CERT_FILE": str(certificate[0])}),
        ):
            for variable in variables.items():
                monkeypatch.setenv(*variable)
            with pytest.raises(DlmsvddError, match=r"1 results did not reach mqtts://.* They are lost"):
                list(watch(detector, [GOOD], to=to))
            assert cause in caplog.text and "s3cret" not in caplog.text
        monkeypatch.setenv("DLMSVDD_MQTT_PASSWORD", "s3cret")
        assert len(list(watch(detector, [GOOD], to=to))) == 1


def test_a_topic_that_the_broker_refuses_loses_nothing(detector, mosquitto, tmp_path, caplog):
    write(rules := tmp_path / "rules", b"topic readwrite line/status\ntopic readwrite other/#\n")
    with mosquitto("allow_anonymous true", f"acl_file {rules}") as broker:
        with pytest.raises(DlmsvddError, match="2 results did not reach"):
            list(watch(detector, [GOOD] * 2, to=broker.url))
        assert "Not authorized" in caplog.text
        assert len(list(watch(detector, [GOOD], to=broker.url.replace("line", "other?version=3")))) == 1


def test_a_full_disk_stops_the_station_with_its_cause(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "_TABLES", f"{state._TABLES} PRAGMA max_page_count = 1;")
    with pytest.raises(DlmsvddError, match="cannot be written: database or disk is full"):
        list(watch(detector, [plate(seed, (300, 300)) for seed in range(3)], to=tmp_path.as_uri()))


def test_a_webhook_is_verified(detector, certificate, monkeypatch, caplog):
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
    with http_server((hook := Hook()).handler(), tls) as host:
        with pytest.raises(DlmsvddError, match="did not reach"):
            list(watch(detector, [GOOD], to=f"https://{host}"))
        assert "certificate verify failed" in caplog.text and not hook.bodies
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        assert [each.id for each in watch(detector, [GOOD], to=f"https://{host}")] == [hook.bodies[0]["id"]]
