"""A release's service home opens whole, and its public surface is still there."""

import csv
import io
import json
import shutil

import pytest

from dlmsvdd import Client
from tests.compatibility.recorded import differences
from tests.compatibility.surface import breaks, surface
from tests.service.harness import ADMIN_KEY, Server


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    home = shutil.copytree(release / "home", tmp_path_factory.mktemp("upgraded") / "home")
    with Server(home, admin_key=ADMIN_KEY) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def recorded(release):
    return json.loads((release / "home.json").read_text())


def test_the_home_gives_its_recorded_datasets_labels_jobs_versions_and_history(server, recorded):
    found = {path: server.http.get(path).json() for path in recorded["answers"]}
    assert list(differences(recorded["answers"], found)) == []
    assert server.client.results(recorded["batch"]["id"]) == recorded["batch"]["csv"]
    assert (
        server.client.score_picture("plates", next(server.client.scores("plates")).id, heatmap=True)[:2] == b"\xff\xd8"
    )


def test_an_old_key_scores_with_the_old_production_version(server, recorded, release):
    images = [release / "images" / result["file"].rpartition("/")[2] for result in recorded["scored"]["results"]]
    with Client(server.url, recorded["key"]) as station:
        reply = station.score(
            "plates", images, part_id=[f"part {i}" for i in range(4)], metadata={"line": 3}, record=False
        )
    found = reply.model_dump(mode="json")
    for result, old in zip(found["results"], recorded["scored"]["results"], strict=True):
        result["file"] = old["file"]
    assert list(differences(recorded["scored"], found)) == []


def test_a_worker_scores_the_old_dataset_as_before(server, recorded):
    old = server.client.job(recorded["batch"]["id"])
    job = server.client.wait(server.client.score_dataset("plates", old.dataset).id)

    def rows(text):
        return [[row["file"], float(row["score"]), row["verdict"]] for row in csv.DictReader(io.StringIO(text))]

    assert list(differences(rows(recorded["batch"]["csv"]), rows(server.client.results(job.id)))) == []


def test_the_public_surface_keeps_every_name_argument_key_flag_route_and_field(server, release):
    released, today = (
        set((release / "surface.txt").read_text().splitlines()),
        surface(server.http.get("/openapi.json").json()),
    )
    assert breaks(released, today) == []

    lost, demand = "command dlmsvdd score takes --json alone", "route POST /v1/jobs body field line is required"
    assert breaks(released, today - {lost} | {demand, "command dlmsvdd new option --out is required"}) == [lost, demand]
