import base64
import json
import subprocess
import sys

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.parts import defect, encoded, plate, scores
from tests.service.harness import ADMIN_KEY, detail

PICTURES = [plate(900), defect(901)[0]]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://"), network_timeout=300) as client:
        yield client


def key():
    """New for each call, since tritonclient adds its own headers to the ones that it is given."""
    return {"Authorization": f"Bearer {ADMIN_KEY}"}


def tensor(values, kind, binary=True):
    return [triton.InferInput("image", list(values.shape), kind).set_data_from_numpy(values, binary_data=binary)]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("plates", "1", headers=key()) and not client.is_model_ready("none", headers=key())
    assert client.get_server_metadata(headers=key())["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("plates", headers=key())
    assert (metadata["versions"], metadata["inputs"][0]["name"]) == (["1"], "image")


@pytest.mark.parametrize("binary", [True, False])
def test_files_and_pixels_score_as_in_python(client, labelled, binary):
    files = [encoded(picture) if binary else base64.b64encode(encoded(picture)) for picture in PICTURES]
    outputs = [triton.InferRequestedOutput(name, binary_data=binary) for name in ("score", "verdict", "regions")]
    for inputs in (
        tensor(np.array(files, object), "BYTES", binary),
        tensor(np.stack(PICTURES)[..., None], "UINT8", binary),
    ):
        reply = client.infer(
            "plates", inputs, outputs=outputs, request_id="r7", parameters={"part_id": "a"}, headers=key()
        )
        assert reply.as_numpy("score") == pytest.approx(scores(labelled, PICTURES), rel=1e-4, abs=1e-3)
        assert reply.as_numpy("verdict")[1] in ("anomalous", b"anomalous")
        assert json.loads(reply.as_numpy("regions")[1])[0]["box"] == list(labelled.score(PICTURES[1])[0].regions[0].box)
        assert (
            reply.get_response().items() >= {"id": "r7", "model_version": "1", "parameters": {"part_id": "a"}}.items()
        )


def test_an_unreadable_image_gets_its_own_error(client):
    files = tensor(np.array([b"text", encoded(PICTURES[0])], object), "BYTES")
    reply = client.infer("plates", files, model_version="1", headers=key())
    assert (
        np.isnan(reply.as_numpy("score")).tolist()
        == [bool(error) for error in reply.as_numpy("error")]
        == [True, False]
    )
    with pytest.raises(InferenceServerException, match="no model 'none'"):
        client.infer("none", files, headers=key())
    with pytest.raises(InferenceServerException, match="API key"):
        client.infer("plates", files)


@pytest.mark.parametrize(
    ("change", "binary", "cause"),
    [
        ({"datatype": "FP32", "data": [1]}, b"", "datatype"),
        ({}, b"", "either `data`"),
        ({"data": [7]}, b"", "does not hold BYTES"),
        ({"datatype": "UINT8", "shape": [1, 2, 2], "data": [1, 2, 3, 999]}, b"", "does not hold UINT8"),
        (
            {"datatype": "UINT8", "shape": [1, 2**31, 2**31], "parameters": {"binary_data_size": 1}},
            b"x",
            "does not hold",
        ),
        ({"parameters": {"binary_data_size": 5}}, b"\xff\xff\xff\xffx", "lengths"),
        ({"parameters": {"binary_data_size": 2}}, b"xx", "does not hold BYTES"),
    ],
)
def test_a_malformed_tensor_is_refused(server, change, binary, cause):
    head = json.dumps({"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1]} | change]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    assert cause in detail(server.http.post("/v2/models/plates/infer", content=head + binary, headers=headers), 422)


def test_the_client_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['torch'] = None; from dlmsvdd import Client"], check=True
    )
