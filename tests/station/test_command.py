import json
import socket
import sys

import pytest

from dlmsvdd.station.state import State
from tests.parts import run, write
from tests.servers import free_port
from tests.station.line import BAD, GOOD


def test_once_prints_the_usual_result_and_more(model, hot, call):
    write(hot / "lot7_a.png", GOOD), write(hot / "lot8_b.png", BAD)
    done = run("watch", model, hot, "--once", "--part-id", r"^lot(\d)")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    usual = [json.loads(line) for line in call("score", model, hot, "--json")[1].splitlines()]
    assert done.returncode == 0 and [each["file"] for each in results] == [each["file"] for each in usual]
    added = {"id", "part_id", "time", "model", "version", "latency_ms", "passed", "late", "trigger"}
    assert set(results[0]) == set(usual[0]) | added
    assert [(each["part_id"], each["passed"], each["version"]) for each in results] == [
        ("7", True, None),
        ("8", False, None),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--to", "ftp://127.0.0.1/a"], "ftp:// is not somewhere to send results; give a URL that starts with mqtt://"),
        (["--to", "sorted"], "text with no scheme"),
        (["--to", "mqtt://127.0.0.1"], "needs a topic"),
        (["--to", "mqtt://127.0.0.1/a/#"], "needs a topic"),
        (["--to", "mqtt:///a"], "names no host"),
        (["--to", "mqtt://me:s3cret@127.0.0.1/a"], "come from the environment"),
        (["--to", "http://[::1/a"], "square brackets"),
        (["--to", "modbus://127.0.0.1:70000"], "from 1 to 65535"),
        (["--to", "modbus://127.0..1"], "that is no address"),
        (["--to", "modbus://?triger=off"], "the only option"),
        (["--to", "modbus://?trigger=off", "--to", "opc.tcp://"], "share one handshake"),
        (["--to", "file://sorted"], "three slashes"),
        (["--to", "file://{hot}/sorted"], "inside the watched folder"),
        (["--state", "{hot}"], "inside the watched folder"),
        (["--part-id", "("], "--part-id is not a regular expression"),
        (["--deadline-ms", "0"], "--deadline-ms must be above 0"),
        (["--recipe", "caps"], "such as 2=caps"),
        (["--recipe", "2=caps"], "recipes need a modbus://"),
    ],
)
def test_bad_options_are_refused_by_name(call, model, hot, options, cause):
    code, _, message = call("watch", model, hot, "--once", *(each.format(hot=hot) for each in options))
    assert code == 2 and cause in message and "s3cret" not in message and not list(hot.iterdir())


def test_a_bad_source_or_model_is_refused(call, model, hot, monkeypatch):
    monkeypatch.setenv("DLMSVDD_URL", f"http://me:s3cret@127.0.0.1:{(port := free_port())}")
    for given, cause in (
        ([model, hot / "typo"], "there is no folder, video or camera"),
        ([model, "ftp://127.0.0.1"], "ftp:// is not a stream"),
        ([model, f"rtsp://127.0.0.1:{port}/a"], f"rtsp://127.0.0.1:{port} cannot be read: Connection refused"),
        ([model, "/dev/video987"], "/dev/video987 cannot be read: No such file"),
        (["plates", hot], "there is no model folder 'plates', and the service cannot give that model: cannot reach"),
        ([hot / "typo", hot], "typo"),
    ):
        code, _, message = call("watch", *given, "--once")
        assert code == 2 and cause in message and "s3cret" not in message


@pytest.mark.parametrize("scheme", ["modbus", "opc.tcp"])
def test_a_busy_port_is_refused(call, model, hot, scheme):
    with socket.create_server(("127.0.0.1", 0)) as other:
        code, _, message = call("watch", model, hot, "--to", f"{scheme}://127.0.0.1:{(port := other.getsockname()[1])}")
    assert code == 2 and f"cannot listen on 127.0.0.1, port {port}: Address already in use" in message


def test_a_missing_extra_is_named(call, model, hot, monkeypatch):
    monkeypatch.delitem(sys.modules, "dlmsvdd.connectors.plc.opcua", raising=False)
    monkeypatch.setitem(sys.modules, "asyncua", None)
    assert "install dlmsvdd[opcua]" in call("watch", model, hot, "--to", "opc.tcp://")[2]


def test_two_stations_cannot_share_a_state(call, model, hot, tmp_path):
    State(tmp_path / "state").close()
    state = State(tmp_path / "state")
    assert "another station is using it" in call("watch", model, hot, "--state", tmp_path / "state", "--once")[2]
    state.close()


def test_score_fails_on_a_verdict_or_worse(call, model, detector, hot, tmp_path):
    good, bad, missing = hot / "good.png", hot / "bad.png", hot / "missing.png"
    write(good, GOOD), write(bad, BAD)
    detector.with_rates(review_rate=0.95).save(doubting := tmp_path / "doubting")
    assert call("score", doubting, good)[1].startswith("review")
    for folder, files, codes in (
        (model, [good], (0, 0)),
        (model, [good, missing], (1, 1)),
        (model, [bad, missing], (3, 3)),
        (doubting, [good], (0, 3)),
    ):
        assert tuple(call("score", folder, *files, "--fail-on", each)[0] for each in ("anomalous", "review")) == codes
    assert call("score", model, bad)[0] == 0
