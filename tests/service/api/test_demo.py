import re
import shlex
import socket
import sys
from pathlib import Path

import httpx2
import pytest

from dlmsvdd.errors import DataError, DlmsvddError
from dlmsvdd.service.api.server import PortInUseError
from dlmsvdd.service.demo.cells import Cells, choose_cells
from dlmsvdd.service.demo.tour import MODEL, connect, score_cells, serving_anywhere, summary, train_on
from dlmsvdd.service.settings import Settings
from tests.service.harness import ADMIN_KEY, QUICK


@pytest.fixture
def cells():
    pytest.importorskip("elpv_dataset")
    return choose_cells()


def test_no_held_out_cell_is_trained_on(cells):
    groups = [{path.read_bytes() for path in group} for part in cells for group in (part.good, part.defective)]
    assert [len(group) for group in groups] == [150, 20, 90, 40]
    assert len(set().union(*groups)) == 300


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "elpv_dataset", None)
    with pytest.raises(DataError, match="pip install elpv-dataset"):
        choose_cells()


def test_a_busy_port_is_avoided_unless_it_was_asked_for(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(PortInUseError), serving_anywhere(Settings(home=tmp_path, port=port)):
            pass
        by_default = Settings.model_construct({"home"}, home=tmp_path, port=port)
        with serving_anywhere(by_default) as service:
            assert not service.url.endswith(f":{port}")
            assert httpx2.get(f"{service.url}/readyz", trust_env=False).status_code == 200


def test_a_home_with_keys_needs_an_admin_key_from_either_variable(tmp_path, monkeypatch):
    keyed, plain = Settings(home=tmp_path, port=0, admin_key=ADMIN_KEY), Settings(home=tmp_path)
    with serving_anywhere(keyed) as service, connect(service.url, keyed) as client:
        with pytest.raises(DlmsvddError, match=r"it has API keys\. Set DLMSVDD_API_KEY"):
            connect(service.url, plain)
        monkeypatch.setenv("DLMSVDD_API_KEY", client.create_key("camera", ["score"]).secret)
        with pytest.raises(DlmsvddError, match="lacks the scope admin"):
            connect(service.url, plain)
        monkeypatch.setenv("DLMSVDD_API_KEY", client.create_key("Ana", ["admin"]).secret)
        with connect(service.url, plain) as other:
            assert other.access().key_name == "Ana"


def test_a_small_tour_run_twice_ends_with_a_curl_line_for_the_newer_model(server, cells):
    training, held_out = (Cells(part.good[:24], part.defective[:4]) for part in cells)
    phases = set()

    def progress(phase, done, total):
        phases.add(phase)

    for _ in range(2):
        version = train_on(server.client, training, progress, QUICK)
    report = summary(server.url, version, held_out, score_cells(server.client, version, held_out, progress))

    assert phases > {"uploading", "saving", "scoring held-out cells"}
    assert re.search(r"AUROC +[01]\.\d{3}\n +False alarms +\d+ of 24 .* target of 5\.0%", report)
    assert len(server.client.review_queue(MODEL, 200)) == 24
    *command, file, url = shlex.split(report.splitlines()[-1])
    assert command == ["curl", "--data-binary"]
    reply = server.http.post(url, content=Path(file.removeprefix("@")).read_bytes()).json()
    assert (reply["version"], reply["results"][0]["error"]) == (2, None)
