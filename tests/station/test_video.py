"""Video files, streams and frames from Python."""

import base64
import threading
import time
from contextlib import closing

import av
import numpy as np
import pytest

from dlmsvdd import DataError, Detector, watch
from tests.parts import encoded, plate, scores, spotted
from tests.servers import free_port
from tests.station.line import BAD, GOOD, Watch, http_server, until
from tests.station.test_plc import modbus, when


def film(path, frames, layout="gray"):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", width=96, height=96, pix_fmt={"rgb24": "bgr0"}.get(layout, layout))
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=layout)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("layout", ["gray", "rgb24"])
def test_each_frame_of_a_file_scores_as_its_pixels_do_and_keeps_its_id(detector, tmp_path, layout):
    frames = [plate(seed) for seed in range(900, 905)] + [BAD]
    frames = frames if layout == "gray" else [np.dstack([each, each, each // 2]) for each in frames]
    video = film(tmp_path / "take: 1.mkv", frames, layout)
    first, again = list(watch(detector, video)), list(watch(detector, video))
    assert [each.score for each in first] == pytest.approx(scores(detector, frames), abs=1e-3)
    assert [each.id for each in first] == [each.id for each in again] and len({each.id for each in first}) == 6


def test_a_stream_that_is_cut_is_picked_up_again_and_the_gap_is_reported(model, tmp_path):
    up, logins = threading.Event(), set()

    def camera(request):
        logins.add(login := request.headers["Authorization"])
        request.send_response(401 if not login else 200 if up.is_set() else 503)
        request.send_header("WWW-Authenticate", 'Basic realm="camera"')
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while login and up.is_set():
            request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + encoded(BAD, "jpeg") + b"\r\n")
            time.sleep(0.05)

    environment = {"DLMSVDD_CAMERA_USERNAME": "line", "DLMSVDD_CAMERA_PASSWORD": "s3cr@t/"}
    up.set()
    with (
        http_server(camera) as host,
        Watch(tmp_path, model, f"http://{host}/?k=s3cr", environment=environment) as station,
    ):
        until(lambda: len(station.results) > 3)
        up.clear()
        station.logged(f"http://{host} cannot be read, and is being tried again: Server returned 5")
        up.set()
        after = until(lambda: [each for each in station.results if "gave no frame for" in str(each["warnings"])])
    assert len(after) == 1 and after[0]["verdict"] == "anomalous" and "1 gaps" in station.log
    assert f"Basic {base64.b64encode(b'line:s3cr@t/').decode()}" in logins
    assert "s3cr" not in station.log + str(station.results)


def test_a_frame_that_is_cut_short_is_not_filled_from_the_one_before(detector, tmp_path):
    low = encoded(spotted(GOOD, 62, 30, 30), "jpeg")
    with av.open(path := tmp_path / "cut.avi", "w", metadata_encoding="latin-1") as container:
        container.metadata["title"] = "Caméra"
        stream = container.add_stream("mjpeg", width=96, height=96, pix_fmt="yuvj420p")
        for number, content in enumerate([encoded(GOOD, "jpeg"), low[: len(low) * 6 // 10], low]):
            packet = av.Packet(content)
            packet.stream, packet.pts, packet.dts = stream, number, number
            container.mux(packet)
    results = list(watch(detector, path))
    assert [each.error for each in results] == [None, "the frame was damaged on its way", None]
    assert results[2].verdict == "anomalous"


def test_frames_that_a_stall_held_up_answer_no_trigger(model, tmp_path):
    scene, flowing, port = [GOOD], threading.Event(), free_port()

    def camera(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        while True:
            exposed = encoded(scene[0], "jpeg", quality=100)
            flowing.wait()
            request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + exposed + b"\r\n")
            time.sleep(0.02)

    flowing.set()
    options = "--to", f"modbus://:{port}", "--deadline-ms", 60_000
    with (
        http_server(camera) as host,
        Watch(tmp_path, model, f"http://{host}", *options) as station,
        modbus(port) as plc,
    ):
        when(plc, Ready=1)
        flowing.clear(), time.sleep(0.2)
        scene[0] = BAD
        plc.write("Trigger", 1), time.sleep(1), flowing.set()
        station.logged("so its frames may be old")
        assert not when(plc, Answered=1)["Pass"]


def test_a_live_source_drops_and_counts_what_scoring_misses_and_any_other_waits(detector, caplog):
    for live in True, False:
        with caplog.at_level("INFO"):
            results = [time.sleep(0.02) or each for each in watch(detector, [GOOD] * 30, live=live)]
        assert results[-1].file == "frame 29" and (len(results) < 30) == live
        assert not live or f"{len(results)} normal, {30 - len(results)} dropped" in caplog.text


def test_a_camera_may_reuse_its_buffer(detector):
    def camera(buffer):
        for number in range(200):
            buffer[:] = BAD if number % 2 else GOOD
            yield str(number), buffer
            time.sleep(0.001)

    assert all(each.passed == (int(each.file) % 2 == 0) for each in watch(detector, camera(GOOD.copy()), live=True))


def test_nothing_that_goes_wrong_reads_as_a_pass(detector, monkeypatch):
    def camera():
        yield from [GOOD, None, encoded(GOOD)[:99], np.zeros(3)]
        raise OSError("unplugged")

    results = []
    with pytest.raises(OSError, match="unplugged"):
        results.extend(watch(detector, camera()))
    assert [(each.passed, each.error is None) for each in results] == [(True, True)] + [(False, False)] * 3
    (late,) = watch(detector, [GOOD], deadline_ms=0.001)
    assert (late.verdict, late.late, late.passed) == ("normal", True, False)
    monkeypatch.setattr(Detector, "score", lambda *_, **__: 1 / 0)
    assert [(each.passed, each.error) for each in watch(detector, [GOOD] * 2)] == [
        (False, "scoring failed: division by zero")
    ] * 2


def test_leaving_the_loop_takes_the_station_down(detector, hot, tmp_path):
    (hot / "a.png").write_bytes(encoded(GOOD))
    before = set(threading.enumerate())
    with closing(watch(detector, hot, to=(tmp_path / "sorted").as_uri())) as results:
        next(results)
    until(lambda: set(threading.enumerate()) <= before)
    with pytest.raises(DataError, match="cannot be read as a video"):
        list(watch(detector, __file__))
