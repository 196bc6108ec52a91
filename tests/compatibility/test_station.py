"""A station goes on from a release's state folder: it takes no file twice, and sends the results that waited."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from pymodbus.client import ModbusTcpClient

from dlmsvdd import Client, watch
from tests.compatibility.recorded import differences
from tests.servers import free_port
from tests.service.harness import ADMIN_KEY, Server, wait_for

MODEL_REGISTER = 1  # as docs/line.md lists it


def sink_key(folder):
    """How format 1 names the results that wait for a sorted folder."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


@pytest.fixture
def station(release, tmp_path):
    """A copy of the recorded station. Its state names folders by their whole paths, so those are rewritten."""
    if not (release / "station").exists():
        pytest.skip("this release had no stations")
    recorded = json.loads((release / "station.json").read_text())
    state = shutil.copytree(release / "station", tmp_path / "state")
    hot = shutil.copytree(release / "hot", tmp_path.resolve() / "hot")
    sorted_folder = tmp_path / "sorted"
    with closing(sqlite3.connect(state / "station.db")) as database, database:
        for (path,) in database.execute("SELECT path FROM receipts").fetchall():
            moved = os.fsencode(hot) + path.removeprefix(os.fsencode(recorded["hot"]))
            database.execute("UPDATE receipts SET path = ? WHERE path = ?", [moved, path])
        keys = sink_key(sorted_folder), sink_key(recorded["sorted"])
        database.execute("UPDATE waiting SET sink = ? WHERE sink = ?", keys)
    return SimpleNamespace(state=state, hot=hot, sorted=sorted_folder, key=recorded["key"], waiting=recorded["waiting"])


def test_it_takes_no_old_file_again_and_delivers_what_waited(station, release, tmp_path):
    home = shutil.copytree(release / "home", tmp_path / "home")
    with Server(home, admin_key=ADMIN_KEY) as server, Client(server.url, station.key) as client:
        earlier = {each.id for each in server.client.scores("line")}
        options = {"to": station.sorted.as_uri(), "state": station.state, "name": "press", "client": client}
        assert list(watch("line", station.hot, once=True, **options)) == []

        def arrived():
            return [each for each in server.client.scores("line") if each.id not in earlier][::-1]

        wait_for(arrived)
        found = [(each.metadata["id"], each.part_id, each.version, each.verdict, each.score) for each in arrived()]
    fields = "id", "part_id", "version", "verdict", "score"
    assert found == [tuple(result[field] for field in fields) for result in station.waiting]

    copies = {(file.parent.name, file.name): file.read_bytes() for file in station.sorted.glob("*/*")}
    names = [(result["verdict"], result["file"].rpartition("/")[2]) for result in station.waiting]
    assert copies == {(verdict, name): (station.hot / name).read_bytes() for verdict, name in names}


def test_with_no_service_it_scores_a_new_file_with_the_kept_version_and_recipe(station):
    old = station.waiting[-1]
    shutil.copyfile(station.hot / old["file"].rpartition("/")[2], station.hot / "new.png")
    port = free_port()
    options = {"to": f"modbus://127.0.0.1:{port}?trigger=off", "state": station.state, "recipes": {7: "line"}}
    with (
        Client(f"http://127.0.0.1:{free_port()}", station.key, retries=0) as client,
        closing(watch("line", station.hot, client=client, **options)) as results,
    ):
        result = next(results)
        with ModbusTcpClient("127.0.0.1", port=port) as plc:
            assert plc.read_holding_registers(MODEL_REGISTER).registers == [7]
    assert result.file.endswith("new.png")
    expected = {field: old[field] for field in ("model", "version", "score", "threshold", "verdict", "regions")}
    assert list(differences(expected, result.model_dump(mode="json"))) == []
