import dataclasses
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from dlmsvdd.detector import Detector
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.registry import SavedModel, register
from tests.parts import encoded
from tests.service.harness import detail, image

pytestmark = pytest.mark.usefixtures("trained")


@pytest.fixture
def store(server):
    with closing(Store(server.home)) as store:
        yield store


def copy_version(store, model, **files):
    """Register the trained model again under another name, with some files' digests replaced."""
    source = store.registry.version("plates", 1)
    saved = SavedModel(source.files, source.config, source.threshold, source.record)
    with store.database.write() as connection:
        return register(connection, model, dataclasses.replace(saved, files=saved.files | files), None)


def score(server, ref, content=None):
    return server.http.post(f"/v1/models/{ref}/score", content=content or image(100))


def test_http_and_python_agree_on_a_file_that_needs_resizing(server, store, tmp_path):
    store.blobs.fetch_folder(store.registry.resolve("plates").files, tmp_path)
    content = image(100, size=(301, 123), defect=True)
    (expected,) = Detector.load(tmp_path).score([content], names=["image"])
    reply = score(server, "plates", content).json()
    (result,) = reply["results"]
    assert (reply["model"], reply["version"]) == ("plates", 1)
    assert result["score"] == pytest.approx(expected.score, rel=1e-5)
    assert result | {"score": None} == expected.model_dump(mode="json") | {"score": None}
    assert result["verdict"] == "anomalous"


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "image/png", "application/json"])
def test_a_raw_image_may_have_any_content_type(server, content_type):
    response = server.http.post("/v1/models/plates/score", content=image(100), headers={"Content-Type": content_type})
    assert response.json() == score(server, "plates").json()
    assert response.json()["results"][0]["error"] is None


def test_an_unreadable_image_gets_its_own_error_and_the_rest_are_scored_in_order(server):
    contents = [image(seed) for seed in range(100, 120)]
    contents[3], contents[17] = contents[3][:100], b""
    names = [f"<{index}> é.png" for index in range(20)]
    files = [("files", pair) for pair in zip(names, contents, strict=True)]
    results = server.http.post("/v1/models/plates/score", files=files).json()["results"]
    assert [result["file"] for result in results] == names
    assert [index for index, result in enumerate(results) if result["error"]] == [3, 17]
    assert [index for index, result in enumerate(results) if result["score"] is None] == [3, 17]
    alone = score(server, "plates", contents[19]).json()["results"][0]
    assert results[19]["score"] == pytest.approx(alone["score"], rel=1e-4)
    assert 'dlmsvdd_images_scored_total{verdict="error"}' in server.http.get("/metrics").text


@pytest.mark.parametrize(
    ("request_options", "status", "cause"),
    [
        ({}, 422, "body is empty"),
        ({"files": {"picture": ("a.png", b"x")}}, 422, "'picture'"),
        ({"files": {"files": (None, b"a.png")}}, 422, "text and not a file"),
        ({"files": [("files", ("a.png", b"x"))] * 1001}, 400, "1000"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": b"x" * 50, "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 400, "multipart"),
    ],
)
def test_a_malformed_request_names_its_fault(server, request_options, status, cause):
    assert cause in detail(server.http.post("/v1/models/plates/score", **request_options), status)


def test_aliases_choose_the_version_that_answers(server, store):
    assert [copy_version(store, "bolts") for _ in range(2)] == [1, 2]

    def put(alias, version):
        return server.http.put(f"/v1/models/bolts/aliases/{alias}", json={"version": version})

    assert score(server, "bolts").json()["version"] == 1
    assert put("production", 2).json() == {"model": "bolts", "alias": "production", "version": 2}
    put("previous", 1)
    # The server keeps one model loaded, so these requests evict each other's.
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda ref: score(server, ref), ["bolts", "bolts@previous", "bolts@2", "bolts@1"])
    assert [reply.json()["version"] for reply in replies] == [2, 1, 2, 1]
    assert "start with a letter" in detail(put("2nd", 1), 422)
    assert "no version 3" in detail(put("production", 3), 404)
    assert "version" in detail(put("production", True), 422)
    assert "no alias 'staging'" in detail(score(server, "bolts@staging"), 404)


@pytest.mark.parametrize("damage", ["changed", "missing", "invalid"])
def test_a_damaged_version_is_a_clear_problem_and_others_still_serve(server, store, damage):
    digest = store.blobs.put(f"not a manifest: {damage}".encode())
    (blob,) = store.home.glob(f"blobs/*/{digest}")
    if damage == "changed":
        blob.write_bytes(b"something else")
    elif damage == "missing":
        blob.unlink()
    copy_version(store, damage, **{"manifest.json": digest})
    message = detail(score(server, damage), 409)
    assert f"{damage}@1 cannot be loaded" in message
    assert "manifest.json" in message
    assert score(server, "plates").status_code == 200


def test_heat_maps_neighbours_and_other_rates_can_be_asked_for(server):
    def ask(content, **options):
        return server.http.post("/v1/models/plates/score", content=content, params=options)

    (result,) = ask(image(100, size=(120, 80), defect=True), heatmaps="true", why=2).json()["results"]
    assert (result["heatmap"]["width"], result["heatmap"]["height"]) == (120, 80)
    assert [each["file"].partition("/")[0] for each in result["nearest"]] == ["good", "good"]

    (usual,), (strict,), (lenient,) = (
        ask(image(100), **options).json()["results"]
        for options in ({}, {"false_alarm_rate": 0.9}, {"false_alarm_rate": 0.01})
    )
    assert usual["heatmap"] is None and usual["nearest"] is None
    assert strict["score"] == usual["score"] and strict["threshold"] < usual["threshold"]
    assert "needs 99 good examples" in lenient["warnings"][-1]
    assert "review_rate" in detail(ask(image(100), review_rate=0.01), 422)
    assert "heatmap" in detail(ask(image(100), heatmap="true"), 422)


def test_an_unlit_frame_has_its_finding_on_every_route(server):
    content = encoded(np.zeros((64, 64), np.uint8))
    (result,) = server.client.score("plates", content, record=False).results
    assert (result.verdict, result.scorer) == ("anomalous", "conditions")
    assert (result.findings[0].code, result.findings[0].severity) == ("wrong_exposure", "blocking")
    findings = [each.model_dump() for each in result.findings]

    headers = server.http.post("/v1/models/plates/heatmap", content=content).headers
    assert [json.loads(headers[f"dlmsvdd-{name}"]) for name in ("findings", "warnings")] == [findings, result.warnings]
    tensor = {"name": "image", "datatype": "UINT8", "shape": [1, 64, 64], "data": [0] * 64**2}
    reply = server.http.post("/v2/models/plates/infer", json={"inputs": [tensor], "outputs": [{"name": "findings"}]})
    assert json.loads(reply.json()["outputs"][0]["data"][0]) == findings


def test_the_heat_map_route_draws_over_the_image(server):
    content = image(100, size=(120, 80), defect=True)
    response = server.http.post("/v1/models/plates/heatmap", content=content)
    picture = Image.open(io.BytesIO(response.content))
    red, _, blue = picture.getpixel((32, 25))
    assert picture.size == (120, 80) and red > blue
    assert float(response.headers["dlmsvdd-score"]) == score(server, "plates", content).json()["results"][0]["score"]
    assert "PNG" in detail(server.http.post("/v1/models/plates/heatmap", content=content[:100]), 422)
    assert "one image" in detail(server.http.post("/v1/models/plates/heatmap", files={"files": content}), 422)
